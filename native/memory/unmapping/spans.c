#include "memory/unmapping/spans.h"

#include <stddef.h>

static bool follows(const struct vw_span *span, const struct vw_span *other) {
    return span->addresses.start != other->addresses.start ? span->addresses.start > other->addresses.start
                                                           : (uintptr_t)span > (uintptr_t)other;
}

static void refresh(struct vw_span *span) {
    span->highest_end = span->addresses.end;
    for (int side = 0; side < 2; side++) {
        if (span->children[side] != NULL && span->children[side]->highest_end > span->highest_end) {
            span->highest_end = span->children[side]->highest_end;
        }
    }
}

// The child on `side` takes its parent's place.
static struct vw_span *raised(struct vw_span *parent, int side, struct vw_span *child) {
    parent->children[side] = child->children[!side];
    child->children[!side] = parent;
    refresh(parent);
    return child;
}

// Returns the tree's new root.
static struct vw_span *with_span(struct vw_span *root, struct vw_span *span) {
    if (root == NULL) {
        span->children[0] = span->children[1] = NULL;
        root = span;
    } else {
        const int side = follows(span, root);
        struct vw_span *child = root->children[side] = with_span(root->children[side], span);
        root = child->priority > root->priority ? raised(root, side, child) : root;
    }
    refresh(root);
    return root;
}

void vw_spans_insert(struct vw_span **root, struct vw_span *span) {
    *root = with_span(*root, span);
}

void vw_spans_remove(struct vw_span **root, struct vw_span *span) {
    if (*root == NULL) {
        return;
    }
    if (*root == span) {
        struct vw_span *lower = span->children[0];
        struct vw_span *higher = span->children[1];
        if (lower == NULL || higher == NULL) {
            *root = lower != NULL ? lower : higher;
            return;
        }
        *root = higher->priority > lower->priority ? raised(span, 1, higher) : raised(span, 0, lower);
    }
    vw_spans_remove(&(*root)->children[follows(span, *root)], span);
    refresh(*root);
}

bool vw_spans_visit(struct vw_span *root, struct vw_addresses addresses,
                    void (*visit)(struct vw_span *, struct vw_addresses)) {
    bool found = false;
    for (struct vw_span *span = root; span != NULL && span->highest_end > addresses.start; span = span->children[1]) {
        found |= vw_spans_visit(span->children[0], addresses, visit);
        if (addresses.start >= addresses.end || span->addresses.start >= addresses.end || (found && visit == NULL)) {
            break;
        }
        if (span->addresses.end > addresses.start) {
            found = true;
            if (visit != NULL) {
                visit(span, addresses);
            }
        }
    }
    return found;
}
