// Asks the kernel what is mapped where. It is the only record of which addresses hold arena pages,
// since a program may unmap, reuse or move them without telling the library.
#ifndef VERBWAY_MEMORY_MAPPED_MAPS_H
#define VERBWAY_MEMORY_MAPPED_MAPS_H

#include <stdbool.h>
#include <stddef.h>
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

struct vw_mappings {
    struct vw_mapping *items; // In address order.
    size_t count;
};

// Lists the mappings between two addresses, cut to fit. Returns 0 or an errno. The list is valid
// until the next call; callers hold the arena lock. It takes no lock of libc's, so it works while
// other threads are parked.
int vw_read_mappings(uintptr_t start, uintptr_t end, struct vw_mappings *mappings);

static inline bool vw_same_file(struct vw_file_identity a, struct vw_file_identity b) {
    return a.inode == b.inode && a.device == b.device;
}

#endif
