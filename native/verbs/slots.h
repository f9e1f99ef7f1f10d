// The occupancy of a work queue. As on hardware, a request keeps its slot until its completion, or
// a later one of the same send queue, has been polled.
#ifndef VERBWAY_VERBS_SLOTS_H
#define VERBWAY_VERBS_SLOTS_H

#include <stdatomic.h>
#include <stdint.h>

// The counts wrap.
struct vw_slots {
    uint32_t depth;
    uint32_t max_sge;
    uint32_t posted;          // Guarded by the submit lock.
    _Atomic uint32_t retired; // Written by pollers.
};

static inline uint32_t vw_slots_retired(const struct vw_slots *slots) {
    return atomic_load_explicit(&slots->retired, memory_order_relaxed);
}

static inline uint32_t vw_slots_free(const struct vw_slots *slots) {
    const uint32_t used = slots->posted - vw_slots_retired(slots);
    return used < slots->depth ? slots->depth - used : 0;
}

#endif
