#include "verbs/async.h"

#include "verbs/context.h"
#include "verbs/cq.h"
#include "verbs/qp.h"
#include "verbs/srq.h"
#include "verbs/work.h"

enum subject { OF_PORT, OF_CQ, OF_QP, OF_SRQ };

static enum subject subject_of(enum ibv_event_type type) {
    switch (type) {
    case IBV_EVENT_CQ_ERR:
        return OF_CQ;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return OF_QP;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return OF_SRQ;
    default:
        return OF_PORT;
    }
}

static void tell_every_context(struct vw_session *session, enum ibv_event_type type) {
    const struct vw_table *contexts = &session->contexts;
    for (struct vw_entry *at = vw_table_next(contexts, NULL); at != NULL; at = vw_table_next(contexts, at)) {
        vw_event_queue_push(&VW_CONTAINER(at, struct vw_context, entry)->events, (struct vw_notice){.type = type});
    }
}

void vw_async_deliver(struct vw_session *session, const struct vw_event *event) {
    const enum subject subject = subject_of(event->type);
    if (subject == OF_PORT) {
        tell_every_context(session, event->type);
        return;
    }
    struct vw_entry *entry = vw_table_find(subject == OF_QP ? &session->qps : &session->srqs, event->object);
    if (entry != NULL && subject == OF_QP) {
        struct vw_qp *qp = vw_qp_at(entry);
        vw_event_queue_push(&vw_context_of(qp->verbs.qp_base.context)->events,
                            (struct vw_notice){&qp->verbs.qp_base, &qp->events_delivered, event->type});
    } else if (entry != NULL && subject == OF_SRQ) {
        struct vw_srq *srq = vw_srq_at(entry);
        vw_event_queue_push(&vw_context_of(srq->verbs.context)->events,
                            (struct vw_notice){&srq->verbs, &srq->events_delivered, event->type});
    }
}

static void end_waits(struct vw_context *context) {
    vw_event_queue_end(&context->events);
    const struct vw_table *channels = &context->channels;
    for (struct vw_entry *at = vw_table_next(channels, NULL); at != NULL; at = vw_table_next(channels, at)) {
        vw_event_queue_end(&VW_CONTAINER(at, struct vw_channel, entry)->events);
    }
}

void vw_async_fail_device(struct vw_session *session) {
    pthread_mutex_lock(&session->work_mutex);
    if (!vw_session_failed(session)) {
        vw_work_serve(session); // The router's last completions still count.
        session->health = VW_ROUTER_LOST;
        tell_every_context(session, IBV_EVENT_DEVICE_FATAL);
        const struct vw_table *contexts = &session->contexts;
        for (struct vw_entry *at = vw_table_next(contexts, NULL); at != NULL; at = vw_table_next(contexts, at)) {
            end_waits(VW_CONTAINER(at, struct vw_context, entry));
        }
    }
    pthread_mutex_unlock(&session->work_mutex);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    if (vw_session_inherited(vw_session_of(context))) {
        vw_context_check(context, "ibv_get_async_event");
        return -1;
    }
    struct vw_notice notice;
    if (vw_event_queue_take(&vw_context_of(context)->events, &notice) != 0) {
        return -1;
    }
    event->event_type = notice.type;
    event->element.qp = notice.subject; // The union's pointers all look alike.
    if (notice.subject == NULL && notice.type != IBV_EVENT_DEVICE_FATAL) {
        event->element.port_num = VW_PORT;
    }
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    struct ibv_cq *cq = event->element.cq;
    struct ibv_qp *qp = event->element.qp;
    struct ibv_srq *srq = event->element.srq;
    switch (subject_of(event->event_type)) {
    case OF_CQ:
        vw_acknowledge(&cq->mutex, &cq->cond, &cq->async_events_completed, 1);
        break;
    case OF_QP:
        vw_acknowledge(&qp->mutex, &qp->cond, &qp->events_completed, 1);
        break;
    case OF_SRQ:
        vw_acknowledge(&srq->mutex, &srq->cond, &srq->events_completed, 1);
        break;
    case OF_PORT:
        break;
    }
}
