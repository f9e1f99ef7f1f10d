// The system calls that change a process's mappings, and which pages each takes away. Nothing here allocates or locks.
#ifndef VERBWAY_MEMORY_UNMAPPING_CALLS_H
#define VERBWAY_MEMORY_UNMAPPING_CALLS_H

#include "memory/unmapping/spans.h"

struct vw_system_call {
    long number;
    uintptr_t arguments[6];
};

// Either may be empty.
struct vw_threat {
    struct vw_addresses removed;
    struct vw_addresses replaced;
};

bool vw_changes_mappings(long number);

// Returns a negative errno on failure.
long vw_make_call(const struct vw_system_call *call);

// Before the call: the most that it can take.
struct vw_threat vw_threat_of(const struct vw_system_call *call);

// After it: reports what it took.
void vw_report_losses(const struct vw_system_call *call, struct vw_threat threat, long result,
                      void (*lose)(struct vw_addresses));

// Makes the call and returns its result. It runs wherever glibc may: in the allocator, or in a signal handler.
typedef long vw_call_handler(const struct vw_system_call *call);

#endif
