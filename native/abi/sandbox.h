/* Under gVisor a system call costs from ten to several hundred times what it does on Linux. */
#ifndef VERBWAY_ABI_SANDBOX_H
#define VERBWAY_ABI_SANDBOX_H

#include <stdbool.h>
#include <string.h>
#include <sys/utsname.h>

/* gVisor reports this fixed build date, whatever its release. */
static inline bool vw_runs_in_sandbox(void) {
    struct utsname kernel;
    return uname(&kernel) == 0 && strstr(kernel.version, "Sun Jan 10 15:06:54 PST 2016") != NULL;
}

#endif
