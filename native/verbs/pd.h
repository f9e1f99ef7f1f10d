// Protection, parent and thread domains.
#ifndef VERBWAY_VERBS_PD_H
#define VERBWAY_VERBS_PD_H

#include "verbs/context.h"

// A parent domain is another name for a protection domain, with the program's allocator for CQs.
struct vw_pd {
    struct ibv_pd verbs;
    struct vw_pd *protection; // Itself, unless this is a parent domain.
    struct ibv_parent_domain_init_attr parent;
    _Atomic unsigned users; // Those that the router may not know of: regions, parent domains and CQs.
};

static inline struct vw_pd *vw_pd_of(struct ibv_pd *pd) {
    return (struct vw_pd *)pd;
}

struct ibv_td *vw_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int vw_dealloc_td(struct ibv_td *td);
struct ibv_pd *vw_alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr);

// Memory from the allocator of `domain` if there is one and it wants to, else from malloc.
struct vw_storage {
    void *bytes;
    bool is_the_programs;
};
struct vw_storage vw_storage_allocate(struct vw_pd *domain, size_t size);
void vw_storage_free(struct vw_pd *domain, struct vw_storage storage);

#endif
