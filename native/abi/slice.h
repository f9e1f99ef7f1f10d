/* A thread that sleeps between short bursts asks Linux for a short time slice. From 6.12 on, that
 * lets it preempt a spinning thread when it wakes. It needs no privilege and gains no CPU share. */
#ifndef VERBWAY_ABI_SLICE_H
#define VERBWAY_ABI_SLICE_H

#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

struct vw_sched_attr { /* the kernel's first sched_attr, which older C libraries lack */
    uint32_t size;
    uint32_t policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime;
    uint64_t deadline;
    uint64_t period;
};

/* For the calling thread, if it has the ordinary policy. Failure only costs latency. */
static inline void vw_request_short_slice(void) {
    struct vw_sched_attr attr;
    attr.size = sizeof(attr); /* Valgrind does not see the kernel fill in the size */
    if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) == 0 && attr.policy == 0) {
        attr.runtime = 100000; /* ns, the least allowed */
        syscall(SYS_sched_setattr, 0, &attr, 0);
    }
}

#endif
