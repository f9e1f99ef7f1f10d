// Completion channels, and arming a CQ for them.
#include "verbs/context.h"
#include "verbs/cq.h"
#include "verbs/work.h"

#include <stdlib.h>

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    if (vw_context_check(context, "ibv_create_comp_channel") != 0) {
        return NULL;
    }
    struct vw_channel *channel = malloc(sizeof *channel);
    const int error = channel == NULL ? ENOMEM : vw_event_queue_open(&channel->events);
    if (error != 0) {
        free(channel);
        return vw_fail_null(error);
    }
    channel->verbs = (struct ibv_comp_channel){.context = context, .fd = channel->events.read_fd};
    struct vw_session *session = vw_session_of(context);
    pthread_mutex_lock(&session->work_mutex);
    vw_table_insert(&vw_context_of(context)->channels, &channel->entry, (uint32_t)channel->verbs.fd);
    if (vw_session_failed(session)) {
        vw_event_queue_end(&channel->events);
    }
    pthread_mutex_unlock(&session->work_mutex);
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *verbs) {
    struct vw_channel *channel = VW_CONTAINER(verbs, struct vw_channel, verbs);
    struct vw_session *session = vw_session_of(verbs->context);
    if (vw_session_inherited(session)) {
        return vw_context_check(verbs->context, "ibv_destroy_comp_channel");
    }
    if (__atomic_load_n(&verbs->refcnt, __ATOMIC_RELAXED) != 0) {
        return vw_fail(EBUSY);
    }
    pthread_mutex_lock(&session->work_mutex);
    vw_table_remove(&vw_context_of(verbs->context)->channels, &channel->entry);
    pthread_mutex_unlock(&session->work_mutex);
    vw_event_queue_close(&channel->events);
    free(channel);
    return 0;
}

void vw_cq_set_arming(struct vw_cq *cq, enum vw_arming arming) {
    const unsigned change = (unsigned)(arming != VW_UNARMED) - (unsigned)(cq->arming != VW_UNARMED);
    cq->arming = arming;
    vw_context_of(cq->verbs.context)->armed_cqs += change;
    cq->session->armed_cqs += change;
    vw_hint_set(&cq->session->shared->armed, cq->session->armed_cqs != 0);
}

int vw_req_notify_cq(struct ibv_cq *verbs, int solicited_only) {
    struct vw_cq *cq = vw_cq_of(verbs);
    struct vw_session *session = cq->session;
    if (vw_session_failed(session)) {
        return vw_context_check(verbs->context, "ibv_req_notify_cq");
    }
    if (verbs->channel == NULL) {
        return 0;
    }
    pthread_mutex_lock(&session->work_mutex);
    vw_work_serve(session); // Earlier completions raise no event.
    vw_cq_set_arming(cq, solicited_only && cq->arming != VW_ARMED ? VW_ARMED_SOLICITED : VW_ARMED);
    vw_hint_set(&session->shared->polling, 0);
    vw_full_fence(); // Either the engine sees the hints, or we see what it published without them.
    vw_work_serve(session);
    pthread_mutex_unlock(&session->work_mutex);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context) {
    struct vw_session *session = vw_session_of(channel->context);
    if (vw_session_inherited(session)) {
        vw_context_check(channel->context, "ibv_get_cq_event");
        return -1;
    }
    vw_work_try_serve(session);
    struct vw_notice notice;
    if (vw_event_queue_take(&VW_CONTAINER(channel, struct vw_channel, verbs)->events, &notice) != 0) {
        return -1;
    }
    *cq = notice.subject;
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents) {
    vw_acknowledge(&cq->mutex, &cq->cond, &cq->comp_events_completed, nevents);
}
