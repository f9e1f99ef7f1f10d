// System calls that pass libc by: they leave errno alone, and no memory monitor hears of them, ours included.
#ifndef VERBWAY_MEMORY_RAW_H
#define VERBWAY_MEMORY_RAW_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define VW_INLINE static inline __attribute__((always_inline))

// Returns a negative errno on failure.
VW_INLINE long vw_raw6(long number, long a, long b, long c, long d, long e, long f) {
#ifdef __x86_64__
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#endif
}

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
