// Protection domains and memory windows, which are no more than handles here.
#include "verbs/mr.h"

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
    return &pd->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    const struct vw_dealloc_pd_request request = {.pd = pd->handle};
    const int error = VW_DESTROY(pd->context, "ibv_dealloc_pd", VW_CMD_DEALLOC_PD, &request);
    if (error == 0) {
        free(pd);
    }
    return error;
}

struct ibv_mw *vw_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type) {
    struct ibv_mw *mw = malloc(sizeof *mw);
    const struct vw_alloc_mw_request request = {.pd = pd->handle, .type = type};
    struct vw_alloc_mw_reply reply;
    const int error = mw == NULL ? ENOMEM : VW_COMMAND(pd->context, "ibv_alloc_mw", VW_CMD_ALLOC_MW, &request, &reply);
    if (error != 0) {
        free(mw);
        return vw_fail_null(error);
    }
    *mw = (struct ibv_mw){.context = pd->context, .pd = pd, .rkey = reply.rkey, .handle = reply.mw, .type = type};
    return mw;
}

int vw_dealloc_mw(struct ibv_mw *mw) {
    const struct vw_dealloc_mw_request request = {.mw = mw->handle};
    const int error = VW_DESTROY(mw->context, "ibv_dealloc_mw", VW_CMD_DEALLOC_MW, &request);
    if (error == 0) {
        free(mw);
    }
    return error;
}
