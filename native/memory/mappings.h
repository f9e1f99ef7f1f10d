// Asks the kernel what is mapped where. It takes no lock and allocates nothing, so it works inside the allocator and
// while other threads are parked.
#ifndef VERBWAY_MEMORY_MAPPINGS_H
#define VERBWAY_MEMORY_MAPPINGS_H

#include <stdbool.h>
#include <stdint.h>

struct vw_file_identity {
    uint64_t device;
    uint64_t inode; // Zero for anonymous memory.
};

struct vw_mapping {
    uintptr_t start;
    uintptr_t end;
    uint64_t offset;
    struct vw_file_identity file;
    int protection;
    bool shared;
};

// Returns 0 to go on.
typedef int vw_mapping_visitor(const struct vw_mapping *mapping, void *argument);

// Visits the mappings between two addresses, in order and cut to fit. Returns 0, an errno or what the visitor did.
int vw_visit_mappings(uintptr_t start, uintptr_t end, vw_mapping_visitor *visit, void *argument);

// Whether that has had to read the whole map: before Linux 6.11, and under gVisor.
bool vw_mappings_come_as_text(void);

static inline bool vw_same_file(struct vw_file_identity a, struct vw_file_identity b) {
    return a.inode == b.inode && a.device == b.device;
}

#endif
