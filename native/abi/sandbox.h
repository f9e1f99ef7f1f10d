/* Under gVisor a system call is slow: some 40 us on its ptrace platform. */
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
