#include "verbs/spinlock.h"

#include "verbs/syscalls.h"

#include <sched.h>

enum { SPINS = 64, YIELDS = 64, NAP_NS = 50000 };

void vw_spin_lock_contended(struct vw_spinlock *lock) {
    // The holder may have been preempted, and by a higher priority: in the end, sleep.
    for (unsigned attempt = 0; atomic_load_explicit(&lock->held, memory_order_relaxed) ||
                               atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
         attempt++) {
        if (attempt < SPINS) {
            vw_cpu_relax();
        } else if (attempt < SPINS + YIELDS) {
            sched_yield();
        } else {
            vw_poll_briefly(NULL, NAP_NS);
        }
    }
}
