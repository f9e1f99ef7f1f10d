// An intrusive circular list. A head is a node too, and a node that is on no list points to itself.
#ifndef VERBWAY_SESSION_LIST_H
#define VERBWAY_SESSION_LIST_H

#include <stdbool.h>

struct vw_node {
    struct vw_node *previous;
    struct vw_node *next;
};

static inline void vw_node_init(struct vw_node *node) {
    node->previous = node->next = node;
}

// For a head: whether the list has items.
static inline bool vw_node_is_linked(const struct vw_node *node) {
    return node->next != node;
}

static inline void vw_node_unlink(struct vw_node *node) {
    node->previous->next = node->next;
    node->next->previous = node->previous;
    vw_node_init(node);
}

// For a node that is on no list. Before a head is the end of its list.
static inline void vw_node_insert_before(struct vw_node *place, struct vw_node *node) {
    node->previous = place->previous;
    node->next = place;
    place->previous->next = node;
    place->previous = node;
}

#endif
