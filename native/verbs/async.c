// Handing asynchronous events to the program.
#include "verbs/context.h"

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

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    if (vw_session_inherited(vw_session_of(context))) {
        vw_context_check(context, "ibv_get_async_event");
        return -1;
    }
    struct vw_notice notice;
    if (vw_event_queue_take(&vw_context_of(context)->listener.events, &notice) != 0) {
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
