#include "verbs/mw.h"

#include <stdlib.h>

#include "session/traffic.h"
#include "verbs/keys.h"

struct vw_mw {
    struct ibv_mw verbs;
    struct vw_key key;
    struct vw_owned owned;
};

static void abandon_window(struct vw_owned *owned) {
    struct vw_mw *mw = VW_CONTAINER(owned, struct vw_mw, owned);
    vw_keys_remove(&vw_session_of(mw->verbs.context)->transport.keys, &mw->key);
}

struct ibv_mw *vw_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type) {
    struct vw_mw *mw = calloc(1, sizeof *mw);
    const struct vw_alloc_mw_request request = {.pd = pd->handle, .type = type};
    struct vw_alloc_mw_reply reply;
    const int error = mw == NULL ? ENOMEM : VW_COMMAND(pd->context, "ibv_alloc_mw", VW_CMD_ALLOC_MW, &request, &reply);
    if (error != 0) {
        free(mw);
        return vw_fail_null(error);
    }
    struct vw_session *session = vw_session_of(pd->context);
    vw_enter(session);
    mw->key = (struct vw_key){.key = vw_new_key(session), .pd = pd->handle, .window_type = type};
    mw->verbs =
        (struct ibv_mw){.context = pd->context, .pd = pd, .rkey = mw->key.key, .handle = reply.mw, .type = type};
    vw_keys_add(&session->transport.keys, &mw->key);
    vw_own(pd->context, &mw->owned, abandon_window);
    vw_leave(session);
    return &mw->verbs;
}

int vw_dealloc_mw(struct ibv_mw *mw) {
    const struct vw_dealloc_mw_request request = {.mw = mw->handle};
    const int error = VW_DESTROY(mw->context, "ibv_dealloc_mw", VW_CMD_DEALLOC_MW, &request);
    if (error == 0) {
        vw_disown(mw->context, &((struct vw_mw *)mw)->owned);
        free(mw);
    }
    return error;
}
