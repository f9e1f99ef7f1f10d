// Registering memory. The router hears of a region only if it is `mapped`.
#include <stdlib.h>

#include "memory/guard.h"
#include "memory/mapped/mapped.h"
#include "memory/range.h"
#include "session/traffic.h"
#include "session/unmapping.h"
#include "verbs/keys.h"
#include "verbs/pd.h"

enum { KNOWN_ACCESS = 0xff, OPTIONAL_ACCESS = 0x3ff00000 };

struct vw_mr {
    struct ibv_mr verbs;
    struct vw_key key;
    uint64_t iova; // As given, like the next.
    unsigned access;
    struct vw_mapped_range *pages;    // NULL for `staged` memory.
    struct vw_watched_region watched; // For `staged` memory.
    struct vw_owned owned;
};

static struct vw_mr *mr_of(struct ibv_mr *mr) {
    return (struct vw_mr *)mr;
}

static bool needs_writing(unsigned access) {
    return access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

static int check_region(const char *verb, const struct vw_mr *mr) {
    const size_t length = mr->verbs.length;
    if (mr->access & IBV_ACCESS_ON_DEMAND) {
        return EOPNOTSUPP;
    }
    if ((uintptr_t)mr->verbs.addr + length < length || mr->iova + length < length) {
        return EINVAL;
    }
    if (mr->access & ~(unsigned)(KNOWN_ACCESS | OPTIONAL_ACCESS)) {
        vw_explain("%s: unknown access flags 0x%x", verb, mr->access);
        return EINVAL;
    }
    if ((mr->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) && !(mr->access & IBV_ACCESS_LOCAL_WRITE)) {
        vw_explain("%s: remote write and atomic access need IBV_ACCESS_LOCAL_WRITE; add it", verb);
        return EINVAL;
    }
    vw_guard_install();
    if (vw_range_accessible(mr->verbs.addr, length, needs_writing(mr->access))) {
        return 0;
    }
    vw_explain("%s: the %zu bytes at %p are not all %s; GPU memory cannot be registered", verb, length, mr->verbs.addr,
               needs_writing(mr->access) ? "mapped and writable" : "mapped");
    return EFAULT;
}

// With the session's lock: opens the region to requests, under its lkey.
static void add_key(struct vw_mr *mr) {
    mr->key = (struct vw_key){.key = mr->verbs.lkey,
                              .pd = mr->verbs.pd->handle,
                              .access = mr->access,
                              .iova = mr->access & IBV_ACCESS_ZERO_BASED ? 0 : mr->iova,
                              .length = mr->verbs.length,
                              .bytes = vw_mapped_bytes(mr->pages, mr->verbs.addr)};
    vw_keys_add(&vw_session_of(mr->verbs.context)->transport.keys, &mr->key);
    if (!vw_is_mapped(mr->verbs.context)) {
        vw_watch_region(vw_session_of(mr->verbs.context), &mr->watched, &mr->key);
    }
    vw_pd_of(mr->verbs.pd)->protection->users++;
}

static void remove_key(struct vw_mr *mr) {
    vw_unwatch_region(&mr->watched);
    vw_keys_remove(&vw_session_of(mr->verbs.context)->transport.keys, &mr->key);
    vw_pd_of(mr->verbs.pd)->protection->users--;
}

static void abandon_region(struct vw_owned *owned) {
    remove_key(VW_CONTAINER(owned, struct vw_mr, owned));
}

static void dispose_region(struct vw_owned *owned) {
    struct vw_mr *mr = VW_CONTAINER(owned, struct vw_mr, owned);
    if (!vw_is_mapped(mr->verbs.context)) {
        vw_return_allowance(vw_session_of(mr->verbs.context), 1, mr->verbs.length);
    }
    vw_mapped_release(mr->pages);
    free(mr);
}

static int register_mapped(struct vw_mr *mr) {
    struct ibv_mr *verbs = &mr->verbs;
    struct vw_session *session = vw_session_of(verbs->context);
    struct vw_reg_mr_request request = {.address = (uintptr_t)verbs->addr,
                                        .length = verbs->length,
                                        .iova = mr->iova,
                                        .pd = verbs->pd->handle,
                                        .access = mr->access};
    struct vw_reg_mr_reply reply;
    int error = vw_mapped_acquire(verbs->addr, verbs->length, needs_writing(mr->access), vw_is_on_nic(verbs->context),
                                  &mr->pages, &request.backing);
    if (error != 0) {
        return error;
    }
    // An entry that opens nothing holds the key meanwhile.
    vw_enter(session);
    request.key = mr->key.key = vw_new_key(session);
    vw_keys_add(&session->transport.keys, &mr->key);
    vw_leave(session);
    error = VW_COMMAND(verbs->context, "ibv_reg_mr", VW_CMD_REG_MR, &request, &reply);
    vw_enter(session);
    vw_keys_remove(&session->transport.keys, &mr->key);
    if (error == 0) {
        verbs->handle = reply.mr;
        verbs->lkey = reply.lkey;
        verbs->rkey = reply.rkey;
        add_key(mr);
        vw_own(verbs->context, &mr->owned, abandon_region);
    }
    vw_leave(session);
    return error;
}

static int register_staged(struct vw_mr *mr) {
    struct ibv_mr *verbs = &mr->verbs;
    struct vw_session *session = vw_session_of(verbs->context);
    const int error = vw_draw_allowance(verbs->context, "ibv_reg_mr", 1, verbs->length);
    if (error == 0) {
        vw_enter(session);
        verbs->handle = verbs->lkey = verbs->rkey = vw_new_key(session);
        add_key(mr);
        vw_own(verbs->context, &mr->owned, abandon_region);
        vw_leave(session);
    }
    return error;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access) {
    struct vw_mr *mr = vw_context_check(pd->context, "ibv_reg_mr") == 0 ? malloc(sizeof *mr) : NULL;
    if (mr == NULL) {
        return NULL;
    }
    *mr = (struct vw_mr){.verbs = {.context = pd->context, .pd = pd, .addr = addr, .length = length},
                         .iova = iova,
                         .access = access,
                         .owned.dispose = dispose_region};
    int error = check_region("ibv_reg_mr", mr);
    if (error == 0) {
        error = vw_is_mapped(pd->context) ? register_mapped(mr) : register_staged(mr);
    }
    if (error != 0) {
        vw_mapped_release(mr->pages);
        free(mr);
        return vw_fail_null(error);
    }
    return &mr->verbs;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

// Returns 0 if the region may be changed or removed, and then holds it so: no window can be bound until `thaw`.
static int freeze(struct vw_mr *mr, const char *verb) {
    struct ibv_context *context = mr->verbs.context;
    if (vw_session_inherited(vw_session_of(context))) {
        return vw_context_check(context, verb);
    }
    if (!vw_is_mapped(context) && mr->verbs.handle != mr->key.key) {
        return ENOENT;
    }
    vw_enter(vw_session_of(context));
    const bool is_bound = mr->key.windows != 0;
    mr->key.access &= is_bound ? ~0U : ~(unsigned)IBV_ACCESS_MW_BIND;
    vw_leave(vw_session_of(context));
    if (is_bound) {
        vw_explain("%s: a memory window is bound to this region; unbind or free it first", verb);
    }
    return is_bound ? EBUSY : 0;
}

static int thaw(struct vw_mr *mr, int error) {
    vw_enter(vw_session_of(mr->verbs.context));
    mr->key.access |= mr->access & IBV_ACCESS_MW_BIND;
    vw_leave(vw_session_of(mr->verbs.context));
    return error;
}

static int reregister_mapped(struct vw_mr *changed, int flags) {
    struct ibv_mr *verbs = &changed->verbs;
    struct vw_rereg_mr_request request = {.address = (uintptr_t)verbs->addr,
                                          .length = verbs->length,
                                          .iova = changed->iova,
                                          .mr = verbs->handle,
                                          .flags = (uint32_t)flags,
                                          .pd = verbs->pd->handle,
                                          .access = changed->access};
    struct vw_rereg_mr_reply reply;
    int error = 0;
    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
        changed->pages = NULL;
        error = vw_mapped_acquire(verbs->addr, verbs->length, needs_writing(changed->access),
                                  vw_is_on_nic(verbs->context), &changed->pages, &request.backing);
    }
    if (error == 0 && (error = VW_COMMAND(verbs->context, "ibv_rereg_mr", VW_CMD_REREG_MR, &request, &reply)) == 0) {
        verbs->lkey = reply.lkey;
        verbs->rkey = reply.rkey;
    }
    return error;
}

static int replace_region(struct vw_mr *mr, struct vw_mr *changed, int flags) {
    struct ibv_context *context = mr->verbs.context;
    struct vw_session *session = vw_session_of(context);
    const size_t before = mr->verbs.length;
    const size_t after = changed->verbs.length;
    const int error = vw_is_mapped(context)
                          ? reregister_mapped(changed, flags)
                          : vw_draw_allowance(context, "ibv_rereg_mr", 0, after > before ? after - before : 0);
    struct vw_mapped_range *unused = changed->pages == mr->pages ? NULL : error == 0 ? mr->pages : changed->pages;
    if (error == 0) {
        vw_enter(session);
        vw_quiesce(session);
        remove_key(mr);
        mr->verbs = changed->verbs;
        mr->pages = changed->pages;
        mr->iova = changed->iova;
        mr->access = changed->access;
        if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
            mr->watched.gaps.count = 0;
        }
        add_key(mr);
        vw_resume(session);
        vw_leave(session);
        vw_return_allowance(session, 0, !vw_is_mapped(context) && before > after ? before - after : 0);
    }
    vw_mapped_release(unused);
    return error;
}

// A refusal leaves the region as it was, which is what IBV_REREG_MR_ERR_INPUT says.
int ibv_rereg_mr(struct ibv_mr *verbs, int flags, struct ibv_pd *pd, void *addr, size_t length, int access) {
    struct vw_mr *mr = mr_of(verbs);
    struct vw_mr changed = {.verbs = *verbs, .iova = mr->iova, .access = mr->access, .pages = mr->pages};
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
    int error = vw_context_check(verbs->context, "ibv_rereg_mr");
    if (error == 0 && (flags == 0 || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) || changed.verbs.pd == NULL ||
                       changed.verbs.pd->context != verbs->context ||
                       ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (addr == NULL || length == 0)) ||
                       (access != 0 && !(flags & IBV_REREG_MR_CHANGE_ACCESS)))) {
        error = EINVAL;
    }
    error = error != 0 ? error : check_region("ibv_rereg_mr", &changed);
    error = error != 0 ? error : freeze(mr, "ibv_rereg_mr");
    error = error != 0 ? error : thaw(mr, replace_region(mr, &changed, flags));
    if (error != 0) {
        errno = error;
    }
    return error != 0 ? IBV_REREG_MR_ERR_INPUT : 0;
}

int ibv_dereg_mr(struct ibv_mr *verbs) {
    struct vw_mr *mr = mr_of(verbs);
    const struct vw_dereg_mr_request request = {.mr = verbs->handle};
    int error = freeze(mr, "ibv_dereg_mr");
    if (error != 0) {
        return vw_fail(error);
    }
    if (vw_is_mapped(verbs->context) &&
        (error = VW_DESTROY(verbs->context, "ibv_dereg_mr", VW_CMD_DEREG_MR, &request)) != 0) {
        return vw_fail(thaw(mr, error));
    }
    vw_disown(verbs->context, &mr->owned);
    dispose_region(&mr->owned);
    return 0;
}
