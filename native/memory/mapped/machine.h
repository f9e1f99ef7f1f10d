// The few operations that page replacement cannot take from libc. While pages are being swapped no
// code may write to the heap, to TLS or to a stack in the range, and UCX, Open MPI and the
// sanitizers all hook libc's mmap and memcpy.
#ifndef VERBWAY_MEMORY_MAPPED_MACHINE_H
#define VERBWAY_MEMORY_MAPPED_MACHINE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define VW_INLINE static inline __attribute__((always_inline))
#define VW_MAPPED_PAGE ((size_t)4096)

#ifdef __x86_64__
enum { VW_MAPPED_SUPPORTED = 1 };

// Returns a negative errno on failure, and leaves errno alone.
VW_INLINE long vw_raw6(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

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
#define vw_raw6(number, a, b, c, d, e, f) ((void)((number) + (a) + (b) + (c) + (d) + (e) + (f)), (long)-ENOSYS)
#define vw_raw_copy(to, from, length) ((void)(to), (void)(from), (void)(length))
#define vw_call_on_stack(argument, function, top) ((void)(top), (function)(argument))
#define vw_park_here(parked, current, round) ((void)(parked), (void)(current), (void)(round))
#define vw_signal_return NULL
#endif

#define VW_RAW(number, a, b, c, d) vw_raw6(number, (long)(a), (long)(b), (long)(c), (long)(d), 0, 0)

// Returns the address, or 0.
VW_INLINE uintptr_t vw_raw_map(uintptr_t address, size_t length, int protection, int flags, int fd, size_t offset) {
    long result = vw_raw6(SYS_mmap, (long)address, (long)length, protection, flags, fd, (long)offset);
    return result < 0 ? 0 : (uintptr_t)result;
}

VW_INLINE void *vw_raw_allocate(size_t length) {
    return (void *)vw_raw_map(0, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

VW_INLINE void vw_raw_unmap(uintptr_t address, size_t length) {
    VW_RAW(SYS_munmap, address, length, 0, 0);
}

#endif
