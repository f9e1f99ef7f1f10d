// A lock for the few instructions of a post or a poll. It costs one atomic operation, where a
// mutex costs two.
#ifndef VERBWAY_CLIENT_SPINLOCK_H
#define VERBWAY_CLIENT_SPINLOCK_H

#include <stdatomic.h>
#include <stdbool.h>

struct vw_spinlock {
    _Atomic bool held;
};

void vw_spin_lock_contended(struct vw_spinlock *lock);

static inline void vw_spin_lock(struct vw_spinlock *lock) {
    if (__builtin_expect(atomic_exchange_explicit(&lock->held, true, memory_order_acquire), 0)) {
        vw_spin_lock_contended(lock);
    }
}

static inline bool vw_spin_try_lock(struct vw_spinlock *lock) {
    return !atomic_load_explicit(&lock->held, memory_order_relaxed) &&
           !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

// One turn of a wait for another thread, more patient as `attempt` grows.
void vw_back_off(unsigned attempt);

static inline void vw_spin_unlock(struct vw_spinlock *lock) {
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

static inline void vw_cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
