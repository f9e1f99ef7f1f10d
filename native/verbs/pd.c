#include "verbs/pd.h"

#include <stdlib.h>

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct vw_pd *pd = calloc(1, sizeof *pd);
    const struct vw_alloc_pd_request request = {0};
    struct vw_alloc_pd_reply reply;
    const int error = pd == NULL ? ENOMEM : VW_COMMAND(context, "ibv_alloc_pd", VW_CMD_ALLOC_PD, &request, &reply);
    if (error != 0) {
        free(pd);
        return vw_fail_null(error);
    }
    pd->verbs = (struct ibv_pd){.context = context, .handle = reply.pd};
    pd->protection = pd;
    return &pd->verbs;
}

// Every object locks for itself, so a thread domain changes nothing.
struct ibv_td *vw_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr) {
    struct ibv_td *td = attr->comp_mask == 0 ? malloc(sizeof *td) : vw_fail_null(EINVAL);
    if (td != NULL) {
        td->context = context;
    }
    return td;
}

int vw_dealloc_td(struct ibv_td *td) {
    free(td);
    return 0;
}

struct ibv_pd *vw_alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr) {
    const bool has_allocator = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
    if (attr->comp_mask &
        ~(uint32_t)(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)) {
        return vw_fail_null(EOPNOTSUPP);
    }
    if (attr->pd == NULL || attr->pd->context != context ||
        (has_allocator && (attr->alloc == NULL || attr->free == NULL))) {
        return vw_fail_null(EINVAL);
    }
    struct vw_pd *domain = vw_context_check(context, "ibv_alloc_parent_domain") == 0 ? calloc(1, sizeof *domain) : NULL;
    if (domain == NULL) {
        return NULL;
    }
    domain->verbs = *attr->pd;
    domain->protection = vw_pd_of(attr->pd)->protection;
    domain->protection->users++;
    if (has_allocator) {
        domain->parent.alloc = attr->alloc;
        domain->parent.free = attr->free;
    }
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) {
        domain->parent.pd_context = attr->pd_context;
    }
    return &domain->verbs;
}

struct vw_storage vw_storage_allocate(struct vw_pd *domain, size_t size) {
    if (domain != NULL && domain->parent.alloc != NULL) {
        void *bytes = domain->parent.alloc(&domain->verbs, domain->parent.pd_context, size, VW_LINE_BYTES, 0);
        if (bytes != IBV_ALLOCATOR_USE_DEFAULT) {
            return (struct vw_storage){bytes, bytes != NULL};
        }
    }
    return (struct vw_storage){malloc(size), false};
}

void vw_storage_free(struct vw_pd *domain, struct vw_storage storage) {
    if (storage.is_the_programs) {
        domain->parent.free(&domain->verbs, domain->parent.pd_context, storage.bytes, 0);
    } else {
        free(storage.bytes);
    }
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    struct vw_pd *domain = vw_pd_of(pd);
    if (domain->users != 0) {
        return vw_refuse_busy("ibv_dealloc_pd", "PD", domain->users);
    }
    if (domain->protection != domain) {
        domain->protection->users--;
        free(domain);
        return 0;
    }
    const struct vw_dealloc_pd_request request = {.pd = pd->handle};
    const int error = VW_DESTROY(pd->context, "ibv_dealloc_pd", VW_CMD_DEALLOC_PD, &request);
    if (error == 0) {
        free(pd);
    }
    return error;
}
