// Completion channels, and arming a CQ for them.
#include <fcntl.h>
#include <stdlib.h>

#include "session/session.h"
#include "session/traffic.h"
#include "session/waiting.h"
#include "verbs/channel.h"

static void abandon_channel(struct vw_owned *owned) {
    vw_node_unlink(&VW_CONTAINER(owned, struct vw_channel, owned)->listener.node);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    if (vw_context_check(context, "ibv_create_comp_channel") != 0) {
        return NULL;
    }
    struct vw_channel *channel = calloc(1, sizeof *channel);
    const int error = channel == NULL ? ENOMEM : vw_event_queue_open(&channel->listener.events);
    if (error != 0) {
        free(channel);
        return vw_fail_null(error);
    }
    channel->verbs = (struct ibv_comp_channel){.context = context, .fd = channel->listener.events.fd};
    struct vw_session *session = vw_session_of(context);
    vw_session_listen(session, &channel->listener);
    vw_enter(session);
    vw_own(context, &channel->owned, abandon_channel);
    vw_leave(session);
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *verbs) {
    struct vw_channel *channel = vw_channel_of(verbs);
    if (vw_session_inherited(vw_session_of(verbs->context))) {
        return vw_context_check(verbs->context, "ibv_destroy_comp_channel");
    }
    if (__atomic_load_n(&verbs->refcnt, __ATOMIC_RELAXED) != 0) {
        return vw_fail(EBUSY);
    }
    vw_disown(verbs->context, &channel->owned);
    vw_event_queue_close(&channel->listener.events);
    free(channel);
    return 0;
}

int vw_req_notify_cq(struct ibv_cq *verbs, int solicited_only) {
    struct vw_cq *cq = &vw_cq_of(verbs)->queue;
    struct vw_session *session = cq->session;
    if (vw_session_failed(session)) {
        return vw_context_check(verbs->context, "ibv_req_notify_cq");
    }
    if (verbs->channel == NULL) {
        return 0;
    }
    vw_enter(session);
    vw_cq_set_arming(cq, solicited_only && cq->arming != VW_ARMED ? VW_ARMED_SOLICITED : VW_ARMED);
    vw_hurry_peers(session);
    vw_leave(session);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context) {
    struct vw_session *session = vw_session_of(channel->context);
    struct vw_event_queue *events = &vw_channel_of(channel)->listener.events;
    if (vw_session_inherited(session)) {
        vw_context_check(channel->context, "ibv_get_cq_event");
        return -1;
    }
    vw_poll_traffic(session);
    if (vw_event_queue_is_empty(events) && !(fcntl(channel->fd, F_GETFL) & O_NONBLOCK)) {
        vw_spin_for_event(session, events);
    }
    struct vw_notice notice;
    if (vw_event_queue_take(events, &notice) != 0) {
        return -1;
    }
    *cq = notice.subject;
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents) {
    vw_acknowledge(&cq->mutex, &cq->cond, &cq->comp_events_completed, nevents);
}
