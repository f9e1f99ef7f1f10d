// A set of address ranges, which may overlap and live inside the objects that they stand for. The caller locks.
#ifndef VERBWAY_MEMORY_UNMAPPING_SPANS_H
#define VERBWAY_MEMORY_UNMAPPING_SPANS_H

#include <stdbool.h>
#include <stdint.h>

struct vw_addresses {
    uintptr_t start;
    uintptr_t end;
};

// A node of a treap, ordered by start.
struct vw_span {
    struct vw_addresses addresses; // Not empty.
    uint32_t priority;             // Random.
    uintptr_t highest_end;         // In its subtree.
    struct vw_span *children[2];
};

void vw_spans_insert(struct vw_span **root, struct vw_span *span);
// Does nothing if it is not in the set.
void vw_spans_remove(struct vw_span **root, struct vw_span *span);

// Visits the spans that overlap `addresses`, and returns whether there are any. With no visitor it stops at the first.
bool vw_spans_visit(struct vw_span *root, struct vw_addresses addresses,
                    void (*visit)(struct vw_span *, struct vw_addresses));

#endif
