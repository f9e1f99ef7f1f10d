// usage: open-far-from-libc MODULE ARGUMENT...
// Runs a module's main, having loaded it and its libraries beyond the reach of a jump from glibc.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

int main(int argc, char **argv) {
    const size_t far = (size_t)8 << 30;
    const uintptr_t libc = (uintptr_t)dlsym(RTLD_NEXT, "puts");
    // Small mappings use up the gaps between the first libraries.
    for (size_t length = far; length >= 4096; length = length == far ? 1 << 16 : 0) {
        uintptr_t mapped;
        do {
            mapped = (uintptr_t)mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        } while (mapped != (uintptr_t)MAP_FAILED && mapped > libc - far);
    }
    void *module = dlopen(argv[1], RTLD_NOW);
    if (!module || (uintptr_t)dlsym(module, "ibv_open_device") > libc - far) {
        fprintf(stderr, "%s\n", module ? "libibverbs is too near" : dlerror());
        return 1;
    }
    return ((int (*)(int, char **))dlsym(module, "main"))(argc - 1, argv + 1);
}
