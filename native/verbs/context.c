#include "verbs/context.h"

#include "client/connection.h"
#include "session/progress.h"
#include "session/traffic.h"

void vw_disown(struct ibv_context *context, struct vw_owned *owned) {
    struct vw_session *session = vw_session_of(context);
    vw_enter(session);
    vw_quiesce(session);
    vw_node_unlink(&owned->node);
    owned->abandon(owned);
    vw_resume(session);
    vw_leave(session);
}

int vw_refuse_busy(const char *verb, const char *kind, unsigned users) {
    vw_explain("%s: this %s still has %u user(s); destroy those first", verb, kind, users);
    return vw_fail(EBUSY);
}

int vw_context_check(struct ibv_context *context, const char *verb) {
    const struct vw_session *session = vw_session_of(context);
    if (vw_session_inherited(session)) {
        vw_explain("%s: this object belongs to the parent process; after fork, open the device again", verb);
    }
    return vw_session_failed(session) ? vw_fail(EIO) : 0;
}

int vw_context_call(struct ibv_context *context, struct vw_call *call, bool in_context) {
    const int error = vw_context_check(context, call->verb);
    return error != 0 ? error : vw_connection_call(call, in_context ? vw_context_of(context)->handle : 0);
}

int vw_context_call_destroy(struct ibv_context *context, struct vw_call *call) {
    struct vw_session *session = vw_session_of(context);
    const int error = vw_context_call(context, call, true);
    if (error != EIO || vw_session_inherited(session)) {
        return error;
    }
    if (vw_connection_is_lost()) {
        vw_fail_device(session); // Here and now: no copy may follow the destruction.
    }
    return vw_session_failed(session) ? 0 : vw_fail(error);
}
