// Guarded accesses for processors without routines of their own: a fault jumps back to the call.
#include "memory/guard.h"

#include <setjmp.h>
#include <stdatomic.h>

// Initial-exec, because a signal handler reads it and the other models may allocate.
static _Thread_local sigjmp_buf *volatile recovery __attribute__((tls_model("initial-exec")));

#define GUARDED(access)                                                                                                \
    sigjmp_buf here;                                                                                                   \
    if (sigsetjmp(here, 0) != 0) {                                                                                     \
        return false;                                                                                                  \
    }                                                                                                                  \
    recovery = &here;                                                                                                  \
    atomic_signal_fence(memory_order_seq_cst);                                                                         \
    access;                                                                                                            \
    atomic_signal_fence(memory_order_seq_cst);                                                                         \
    recovery = NULL;                                                                                                   \
    return true

typedef uint64_t __attribute__((aligned(1), may_alias)) unaligned_u64;
typedef uint32_t __attribute__((aligned(1), may_alias)) unaligned_u32;

// Volatile keeps the compiler from turning the loops into memcpy.
__attribute__((noinline)) static void copy_in_order(volatile char *to, const volatile char *from, size_t length) {
    for (; length > 8; length -= 8, to += 8, from += 8) {
        *(volatile unaligned_u64 *)to = *(const volatile unaligned_u64 *)from;
    }
    if (length != 8 && length != 4) {
        for (; length > 1; length--) {
            *to++ = *from++;
        }
    }
    atomic_thread_fence(memory_order_release);
    if (length == 8) {
        *(volatile unaligned_u64 *)to = *(const volatile unaligned_u64 *)from;
    } else if (length == 4) {
        *(volatile unaligned_u32 *)to = *(const volatile unaligned_u32 *)from;
    } else if (length == 1) {
        *to = *from;
    }
}

bool vw_guarded_copy(void *to, const void *from, size_t length) {
    GUARDED(copy_in_order(to, from, length));
}

bool vw_guarded_fetch_add(void *target, uint64_t addend, uint64_t *original) {
    GUARDED(*original = __atomic_fetch_add((uint64_t *)target, addend, __ATOMIC_SEQ_CST));
}

bool vw_guarded_compare_swap(void *target, uint64_t expected, uint64_t desired, uint64_t *original) {
    GUARDED(*original = __sync_val_compare_and_swap((uint64_t *)target, expected, desired));
}

bool vw_guarded_touch(void *byte) {
    // Volatile, or the compiler may reduce the operation to a load.
    GUARDED(__atomic_fetch_or((volatile char *)byte, 0, __ATOMIC_SEQ_CST));
}

bool vw_guard_recover(void *signal_context) {
    (void)signal_context;
    sigjmp_buf *target = recovery;
    if (target == NULL) {
        return false;
    }
    recovery = NULL;
    siglongjmp(*target, 1);
}
