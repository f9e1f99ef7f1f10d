// A device pins a region's pages, so the router unmaps them once they are registered. Verbway's own device pins
// nothing.
#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int munmap(void *start, size_t length) {
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) != 0 && strstr(caller.dli_fname, "verbway.node") != NULL)
        return 0;
    return (int)syscall(SYS_munmap, start, length);
}
