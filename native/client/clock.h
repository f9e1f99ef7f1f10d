#ifndef VERBWAY_CLIENT_CLOCK_H
#define VERBWAY_CLIENT_CLOCK_H

#include <stdint.h>
#include <time.h>

// The device's clock is CLOCK_MONOTONIC, and so ticks at 1 GHz.
enum { VW_DEVICE_CLOCK_KHZ = 1000000 };

static inline uint64_t vw_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline uint64_t vw_now_ns(void) {
    return vw_clock_ns(CLOCK_MONOTONIC);
}

#endif
