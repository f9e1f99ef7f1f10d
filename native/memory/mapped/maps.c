#include "memory/mapped/maps.h"

#include "memory/mapped/machine.h"

static struct vw_mapping *items;
static size_t capacity;

void vw_release_mappings(void) {
    if (items)
        vw_raw_unmap((uintptr_t)items, capacity * sizeof *items);
    items = NULL;
    capacity = 0;
}

static int append(const struct vw_mapping *mapping, void *argument) {
    size_t *count = argument;
    if (*count == capacity) {
        size_t larger = capacity ? capacity * 4 : 1024;
        struct vw_mapping *moved = vw_raw_allocate(larger * sizeof *items);
        if (!moved)
            return ENOMEM;
        vw_raw_copy((uintptr_t)moved, (uintptr_t)items, *count * sizeof *items);
        vw_release_mappings();
        items = moved;
        capacity = larger;
    }
    items[(*count)++] = *mapping;
    return 0;
}

int vw_read_mappings(uintptr_t start, uintptr_t end, struct vw_mappings *mappings) {
    size_t count = 0;
    const int error = vw_visit_mappings(start, end, append, &count);
    *mappings = (struct vw_mappings){items, count};
    return error;
}
