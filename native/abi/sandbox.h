/* Under gVisor a system call is slow: some 40 us on its ptrace platform. */
#ifndef VERBWAY_ABI_SANDBOX_H
#define VERBWAY_ABI_SANDBOX_H

#include <linux/magic.h>
#include <stdbool.h>
#include <sys/vfs.h>

/* gVisor shows every directory of the host as 9p, whichever protocol and platform it uses. Linux cannot reach a socket
 * through 9p, so an attachment is on it nowhere else. */
static inline bool vw_runs_in_sandbox(void) {
    struct statfs attachment;
    return statfs("/dev/verbway", &attachment) == 0 && attachment.f_type == V9FS_MAGIC;
}

#endif
