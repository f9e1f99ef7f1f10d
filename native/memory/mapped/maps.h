// The process's mappings as a list. It is the only record of which addresses hold arena pages,
// since a program may unmap, reuse or move them without telling the library.
#ifndef VERBWAY_MEMORY_MAPPED_MAPS_H
#define VERBWAY_MEMORY_MAPPED_MAPS_H

#include <stddef.h>

#include "memory/mappings.h"

struct vw_mappings {
    struct vw_mapping *items; // In address order.
    size_t count;
};

// Lists the mappings between two addresses, cut to fit. Returns 0 or an errno. The list is valid
// until the next call; callers hold the arena lock. It takes no lock of libc's, so it works while
// other threads are parked.
int vw_read_mappings(uintptr_t start, uintptr_t end, struct vw_mappings *mappings);

// Gives the list's memory back.
void vw_release_mappings(void);

#endif
