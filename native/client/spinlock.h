// A lock for the few instructions of a post or a poll. It costs one atomic operation, where a
// mutex costs two.
#ifndef VERBWAY_CLIENT_SPINLOCK_H
#define VERBWAY_CLIENT_SPINLOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct vw_spinlock {
    _Atomic uintptr_t holder; // vw_this_thread(), or 0.
};

static inline uintptr_t vw_this_thread(void) {
#ifdef __x86_64__
    uintptr_t self;
    __asm__("mov %%fs:0, %0" : "=r"(self));
    return self;
#else
    return (uintptr_t)__builtin_thread_pointer();
#endif
}

static inline bool vw_spin_claim(struct vw_spinlock *lock) {
    uintptr_t nobody = 0;
    return atomic_compare_exchange_strong_explicit(&lock->holder, &nobody, vw_this_thread(), memory_order_acquire,
                                                   memory_order_relaxed);
}

void vw_spin_lock_contended(struct vw_spinlock *lock);

static inline void vw_spin_lock(struct vw_spinlock *lock) {
    if (__builtin_expect(!vw_spin_claim(lock), 0)) {
        vw_spin_lock_contended(lock);
    }
}

static inline bool vw_spin_try_lock(struct vw_spinlock *lock) {
    return atomic_load_explicit(&lock->holder, memory_order_relaxed) == 0 && vw_spin_claim(lock);
}

static inline bool vw_spin_is_mine(const struct vw_spinlock *lock) {
    return atomic_load_explicit(&lock->holder, memory_order_relaxed) == vw_this_thread();
}

// One turn of a wait for another thread, more patient as `attempt` grows.
void vw_back_off(unsigned attempt);

static inline void vw_spin_unlock(struct vw_spinlock *lock) {
    atomic_store_explicit(&lock->holder, 0, memory_order_release);
}

static inline void vw_cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
