#include "client/spinlock.h"

#include "client/syscalls.h"

#include <sched.h>

enum { SPINS = 64, YIELDS = 64, NAP_NS = 50000 };

// The other thread may have been preempted, and by a higher priority: in the end, sleep.
void vw_back_off(unsigned attempt) {
    if (attempt < SPINS) {
        vw_cpu_relax();
    } else if (attempt < SPINS + YIELDS) {
        sched_yield();
    } else {
        vw_poll_briefly(NULL, NAP_NS);
    }
}

void vw_spin_lock_contended(struct vw_spinlock *lock) {
    for (unsigned attempt = 0; !vw_spin_try_lock(lock); attempt++) {
        vw_back_off(attempt);
    }
}
