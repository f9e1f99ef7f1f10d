// Protection domains, memory regions and windows.
#ifndef VERBWAY_VERBS_MR_H
#define VERBWAY_VERBS_MR_H

#include "verbs/context.h"

struct vw_pd {
    struct ibv_pd verbs;
    // Regions whose iova is not their address. While there are none, an SGE holds a plain pointer.
    _Atomic unsigned translated_regions;
};

static inline struct vw_pd *vw_pd_of(struct ibv_pd *pd) {
    return (struct vw_pd *)pd;
}

// For a context that the router has closed.
void vw_free_regions(struct vw_context *context);

struct ibv_mw *vw_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int vw_dealloc_mw(struct ibv_mw *mw);

#endif
