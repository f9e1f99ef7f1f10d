// The few operations that page replacement cannot take from libc. While pages are being swapped no
// code may write to the heap, to TLS or to a stack in the range, and UCX, Open MPI and the
// sanitizers all hook libc's mmap and memcpy.
#ifndef VERBWAY_MEMORY_MAPPED_MACHINE_H
#define VERBWAY_MEMORY_MAPPED_MACHINE_H

#include "memory/raw.h"

#define VW_MAPPED_PAGE ((size_t)4096)

#ifdef __x86_64__
enum { VW_MAPPED_SUPPORTED = 1 };

// `length` is a multiple of 8.
VW_INLINE void vw_raw_copy(uintptr_t to, uintptr_t from, size_t length) {
    size_t words = length / sizeof(uint64_t);
    __asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(words) : : "memory");
}

// Calls `function(argument)` with the stack pointer at `top`, which is 16-byte aligned.
int vw_call_on_stack(void *argument, int (*function)(void *), uintptr_t top);

// Stores `round` in `*parked`, wakes its waiter and sleeps while `*current` equals `round`. It uses
// registers only, because the stack under it may be replaced meanwhile.
void vw_park_here(uint32_t *parked, const uint32_t *current, uint32_t round);

// The signal trampoline that the kernel wants from whoever calls rt_sigaction itself.
void vw_signal_return(void);
#else
enum { VW_MAPPED_SUPPORTED = 0 };

// Never reached: registration refuses first.
#define vw_raw_copy(to, from, length) ((void)(to), (void)(from), (void)(length))
#define vw_call_on_stack(argument, function, top) ((void)(top), (function)(argument))
#define vw_park_here(parked, current, round) ((void)(parked), (void)(current), (void)(round))
#define vw_signal_return NULL
#endif

#endif
