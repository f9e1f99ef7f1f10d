#include "verbs/xrc_target.h"

#include <stdlib.h>

#include "session/traffic.h"
#include "transport/states.h"
#include "transport/transitions.h"
#include "verbs/qp_attributes.h"
#include "verbs/xrcd.h"

struct target {
    struct vw_verbs_qp qp;         // It stays in RESET, and so refuses every work request.
    struct vw_shared_queue events; // They come by handle, as an SRQ's do.
};

static void abandon_target(struct vw_owned *owned) {
    struct target *target = VW_CONTAINER(owned, struct target, qp.owned);
    vw_table_remove(&target->qp.hosted.session->srqs, &target->events.entry);
}

// With `qp_num` 0 it makes a new one.
static struct ibv_qp *open_target(struct ibv_context *context, const char *verb, struct ibv_xrcd *xrcd, uint32_t qp_num,
                                  void *qp_context) {
    if (xrcd == NULL || xrcd->context != context) {
        return vw_fail_null(EINVAL);
    }
    struct target *target = calloc(1, sizeof *target);
    const struct vw_open_xrc_target_request request = {.xrcd = vw_xrcd_of(xrcd)->handle, .qp_num = qp_num};
    struct vw_open_xrc_target_reply reply;
    const int error = target == NULL ? ENOMEM : VW_COMMAND(context, verb, VW_CMD_OPEN_XRC_TARGET, &request, &reply);
    if (error != 0) {
        free(target);
        return vw_fail_null(error);
    }
    struct ibv_qp *verbs = &target->qp.verbs.qp_base;
    *verbs = (struct ibv_qp){.context = context,
                             .qp_context = qp_context,
                             .handle = reply.qp,
                             .qp_num = reply.qp_num,
                             .state = qp_num == 0 ? IBV_QPS_RESET : IBV_QPS_UNKNOWN,
                             .qp_type = IBV_QPT_XRC_RECV};
    pthread_mutex_init(&verbs->mutex, NULL);
    pthread_cond_init(&verbs->cond, NULL);
    struct vw_session *session = vw_session_of(context);
    struct vw_hosted_qp *hosted = &target->qp.hosted;
    hosted->session = session;
    hosted->path = &session->to_switch;
    hosted->core.qpn = reply.qp_num;
    vw_node_init(&hosted->requester.node);
    target->qp.handle = reply.qp;
    target->events.subject = vw_subject_in(context, verbs);
    vw_enter(session);
    vw_table_insert(&session->srqs, &target->events.entry, reply.qp);
    vw_own(context, &target->qp.owned, abandon_target);
    vw_leave(session);
    return verbs;
}

struct ibv_qp *vw_create_target(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr) {
    struct ibv_xrcd *xrcd = attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL;
    struct ibv_qp *verbs = open_target(context, "ibv_create_qp", xrcd, 0, attr->qp_context);
    if (verbs != NULL) {
        attr->cap = (struct ibv_qp_cap){0};
    }
    return verbs;
}

struct ibv_qp *vw_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr) {
    const uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED) {
        return vw_fail_null(EOPNOTSUPP);
    }
    if ((attr->comp_mask & needed) != needed || attr->qp_type != IBV_QPT_XRC_RECV || attr->qp_num == 0) {
        return vw_fail_null(EINVAL);
    }
    return open_target(context, "ibv_open_qp", attr->xrcd, attr->qp_num,
                       attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
}

static int ask_router(struct ibv_qp *verbs, const char *verb, struct ibv_qp_attr *attr) {
    const struct vw_query_xrc_target_request request = {.qp = verbs->handle};
    struct vw_query_xrc_target_reply reply;
    const int error = VW_COMMAND(verbs->context, verb, VW_CMD_QUERY_XRC_TARGET, &request, &reply);
    if (error == 0) {
        *attr = vw_decode_attributes(&reply.attr);
    }
    return error;
}

int vw_query_target(struct ibv_qp *verbs, struct ibv_qp_attr *attr) {
    return ask_router(verbs, "ibv_query_qp", attr);
}

// The legs in this process follow the change before the call returns.
static void catch_up(struct vw_session *session) {
    vw_enter(session);
    vw_move_traffic(session, VW_EVERYTHING);
    vw_leave(session);
}

int vw_modify_target(struct ibv_qp *verbs, const struct ibv_qp_attr *attr, int mask) {
    struct vw_qp shared = {.type = IBV_QPT_RC, .xrc = VW_XRC_LEG};
    struct vw_refusal refusal;
    int error = ask_router(verbs, "ibv_modify_qp", &shared.attributes);
    if (error != 0) {
        return error;
    }
    shared.state = shared.attributes.qp_state;
    mask &= ~vw_ignored_attributes(&shared);
    error = vw_check_change(&shared, attr, mask, vw_context_of(verbs->context)->limits.max_qp_rd_atom, &refusal);
    if (error != 0) {
        if (refusal.text[0] != '\0') {
            vw_explain("ibv_modify_qp: %s", refusal.text);
        }
        return error;
    }
    vw_take_attributes(&shared.attributes, attr, mask);
    const struct vw_modify_xrc_target_request request = {
        .qp = verbs->handle,
        .from = shared.state,
        .mask = (uint32_t)mask,
        .attr = vw_encode_attributes(&shared.attributes, mask & IBV_QP_STATE ? attr->qp_state : shared.state)};
    struct vw_modify_xrc_target_reply reply;
    vw_finish_answers(vw_session_of(verbs->context));
    error = VW_COMMAND(verbs->context, "ibv_modify_qp", VW_CMD_MODIFY_XRC_TARGET, &request, &reply);
    catch_up(vw_session_of(verbs->context));
    return error;
}

int vw_close_target(struct ibv_qp *verbs) {
    struct target *target = (struct target *)verbs;
    const struct vw_close_xrc_target_request request = {.qp = verbs->handle};
    vw_finish_answers(vw_session_of(verbs->context));
    const int error = VW_DESTROY(verbs->context, "ibv_destroy_qp", VW_CMD_CLOSE_XRC_TARGET, &request);
    if (error != 0) {
        return error;
    }
    catch_up(vw_session_of(verbs->context));
    vw_disown(verbs->context, &target->qp.owned);
    vw_event_queue_forget(target->events.subject.events, verbs);
    vw_await_acknowledgements(&verbs->mutex, &verbs->cond, &verbs->events_completed, target->events.subject.delivered);
    free(target);
    return 0;
}
