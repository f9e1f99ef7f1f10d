// Registering memory.
#include "verbs/mr.h"

#include "verbs/guard.h"
#include "verbs/mapped/mapped.h"
#include "verbs/range.h"

#include <stdlib.h>

struct vw_mr {
    struct ibv_mr verbs;
    struct vw_entry entry; // In the context's regions.
    struct vw_pd *protection;
    uint64_t iova;
    unsigned access;
    struct vw_mapped_range *pages; // NULL for `staged` memory.
};

static struct vw_mr *mr_of(struct ibv_mr *mr) {
    return (struct vw_mr *)mr;
}

static void count_translation(const struct vw_mr *mr, int change) {
    if (mr->iova != (uintptr_t)mr->verbs.addr || (mr->access & IBV_ACCESS_ZERO_BASED)) {
        mr->protection->translated_regions += (unsigned)change;
    }
}

static bool needs_writing(unsigned access) {
    return access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

static int acquire_pages(struct vw_mr *mr, uint32_t *backing) {
    mr->pages = NULL;
    if (vw_endpoint_of(mr->verbs.context)->memory_mode != VW_MEMORY_MODE_MAPPED) {
        return 0;
    }
    return vw_mapped_acquire(mr->verbs.addr, mr->verbs.length, needs_writing(mr->access), &mr->pages, backing);
}

static int check_range(const char *verb, void *address, size_t length, unsigned access) {
    if (access & IBV_ACCESS_ON_DEMAND) {
        return EOPNOTSUPP;
    }
    if ((uintptr_t)address + length < length) {
        return EINVAL;
    }
    // Remote write access without local write access is the router's to refuse.
    const bool writable = needs_writing(access);
    vw_guard_install();
    if (vw_range_accessible(address, length, writable)) {
        return 0;
    }
    vw_explain("%s: the %zu bytes at %p are not all %s; GPU memory cannot be registered", verb, length, address,
               writable ? "mapped and writable" : "mapped");
    return EFAULT;
}

static int register_in_router(struct vw_mr *mr) {
    struct ibv_mr *verbs = &mr->verbs;
    struct vw_reg_mr_request request = {.address = (uintptr_t)verbs->addr,
                                        .length = verbs->length,
                                        .iova = mr->iova,
                                        .pd = verbs->pd->handle,
                                        .access = mr->access};
    struct vw_reg_mr_reply reply;
    int error = acquire_pages(mr, &request.backing);
    if (error == 0) {
        error = VW_COMMAND(verbs->context, "ibv_reg_mr", VW_CMD_REG_MR, &request, &reply);
    }
    if (error == 0) {
        verbs->handle = reply.mr;
        verbs->lkey = reply.lkey;
        verbs->rkey = reply.rkey;
    }
    return error;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access) {
    struct ibv_context *context = pd->context;
    int error = vw_context_check(context, "ibv_reg_mr");
    if (error == 0) {
        error = check_range("ibv_reg_mr", addr, length, access);
    }
    if (error != 0) {
        return vw_fail_null(error);
    }
    struct vw_mr *mr = malloc(sizeof *mr);
    if (mr == NULL) {
        return NULL;
    }
    *mr = (struct vw_mr){.verbs = {.context = context, .pd = pd, .addr = addr, .length = length},
                         .protection = vw_pd_of(pd)->protection,
                         .iova = iova,
                         .access = access};
    error = register_in_router(mr);
    if (error != 0) {
        vw_mapped_release(mr->pages);
        free(mr);
        return vw_fail_null(error);
    }
    count_translation(mr, 1);
    pthread_mutex_lock(&context->mutex);
    vw_table_insert(&vw_context_of(context)->regions, &mr->entry, mr->verbs.handle);
    pthread_mutex_unlock(&context->mutex);
    return &mr->verbs;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

// A refusal leaves the region as it was, which is what IBV_REREG_MR_ERR_INPUT says.
int ibv_rereg_mr(struct ibv_mr *verbs, int flags, struct ibv_pd *pd, void *addr, size_t length, int access) {
    struct vw_mr *mr = mr_of(verbs);
    if (vw_context_check(verbs->context, "ibv_rereg_mr") != 0) {
        return IBV_REREG_MR_ERR_INPUT;
    }
    struct vw_mr changed = *mr;
    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
        changed.verbs.addr = addr;
        changed.verbs.length = length;
        changed.iova = (uintptr_t)addr;
    }
    if (flags & IBV_REREG_MR_CHANGE_PD) {
        changed.verbs.pd = pd;
    }
    if (flags & IBV_REREG_MR_CHANGE_ACCESS) {
        changed.access = (unsigned)access;
    }
    if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) || changed.verbs.pd == NULL ||
        ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (addr == NULL || length == 0)) ||
        (access != 0 && !(flags & IBV_REREG_MR_CHANGE_ACCESS))) {
        errno = EINVAL;
        return IBV_REREG_MR_ERR_INPUT;
    }
    struct vw_rereg_mr_request request = {.address = (uintptr_t)changed.verbs.addr,
                                          .length = changed.verbs.length,
                                          .iova = changed.iova,
                                          .mr = verbs->handle,
                                          .flags = (uint32_t)flags,
                                          .pd = changed.verbs.pd->handle,
                                          .access = changed.access};
    struct vw_rereg_mr_reply reply;
    int error = check_range("ibv_rereg_mr", changed.verbs.addr, changed.verbs.length, changed.access);
    if (error == 0 && (flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
        error = vw_context_check(verbs->context, "ibv_rereg_mr");
        error = error != 0 ? error : acquire_pages(&changed, &request.backing);
    }
    if (error == 0) {
        error = VW_COMMAND(verbs->context, "ibv_rereg_mr", VW_CMD_REREG_MR, &request, &reply);
    }
    if (changed.pages != mr->pages) {
        vw_mapped_release(error == 0 ? mr->pages : changed.pages);
    }
    if (error != 0) {
        errno = error;
        return IBV_REREG_MR_ERR_INPUT;
    }
    changed.protection = vw_pd_of(changed.verbs.pd)->protection;
    count_translation(&changed, 1);
    count_translation(mr, -1);
    mr->verbs = changed.verbs;
    mr->verbs.lkey = reply.lkey;
    mr->verbs.rkey = reply.rkey;
    mr->protection = changed.protection;
    mr->pages = changed.pages;
    mr->iova = changed.iova;
    mr->access = changed.access;
    return 0;
}

int ibv_dereg_mr(struct ibv_mr *verbs) {
    struct vw_mr *mr = mr_of(verbs);
    struct ibv_context *context = verbs->context;
    const struct vw_dereg_mr_request request = {.mr = verbs->handle};
    const int error = VW_DESTROY(context, "ibv_dereg_mr", VW_CMD_DEREG_MR, &request);
    if (error != 0) {
        return error;
    }
    if (!vw_session_failed(vw_session_of(context))) {
        count_translation(mr, -1); // Without a router, nothing kept the PD from being freed first.
    }
    pthread_mutex_lock(&context->mutex);
    vw_table_remove(&vw_context_of(context)->regions, &mr->entry);
    pthread_mutex_unlock(&context->mutex);
    vw_mapped_release(mr->pages);
    free(mr);
    return 0;
}

void vw_free_regions(struct vw_context *context) {
    for (struct vw_entry *at = vw_table_next(&context->regions, NULL); at != NULL;) {
        struct vw_mr *mr = VW_CONTAINER(at, struct vw_mr, entry);
        at = vw_table_next(&context->regions, at);
        vw_mapped_release(mr->pages);
        free(mr);
    }
}
