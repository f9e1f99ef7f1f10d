#include "transport/states.h"

#include <string.h>

#include "transport/kept.h"
#include "transport/queues.h"

enum {
    PSN_MASK = 0xffffff,
    QP_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

static void start_sending_at(struct vw_requester *requester, uint32_t psn) {
    requester->acked = requester->sent = requester->highest_sent = requester->posted_psn = psn;
    requester->retry_at = requester->paused_until = 0;
    requester->retries = requester->rnr_retries = 0;
    requester->credit = UINT32_MAX;
    requester->is_kept = requester->owes_reminder = false;
    requester->notify_drained = false;
    requester->restarting = true;
}

// A real QP may still be using the buffers.
static bool may_flush(const struct vw_qp *qp) {
    return qp->carriage != VW_ON_DEVICE || qp->halted;
}

static void flush_queues(struct vw_qp *qp) {
    while (vw_oldest_request(qp) != NULL) {
        vw_retire_request(qp, IBV_WC_WR_FLUSH_ERR);
    }
    start_sending_at(&qp->requester, qp->requester.posted_psn);
    while (qp->responder.has_receive || (!qp->has_srq && vw_claim_receive(qp))) {
        vw_fail_receive(qp, IBV_WC_WR_FLUSH_ERR);
    }
}

static void finish_failing(struct vw_qp *qp) {
    flush_queues(qp);
    if (qp->has_srq) {
        vw_host_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
}

void vw_qp_fail(struct vw_qp *qp, enum vw_failure failure, int event) {
    struct vw_responder *responder = &qp->responder;
    if (qp->state == IBV_QPS_ERR) {
        return;
    }
    qp->state = IBV_QPS_ERR;
    vw_drop_kept(qp);
    vw_host_changed(qp, failure);
    if (event != VW_NO_EVENT) {
        vw_host_raise(qp, (enum ibv_event_type)event);
    }
    // What was carried out is still acknowledged. What was not is lost, as the peer would learn from silence.
    if (responder->responses != 0) {
        responder->ack_psn = responder->response_queue[responder->first_response].psn;
        responder->responses = 0;
        responder->ack_due = true;
        responder->nak_due = VW_NAK_LOST;
        vw_host_wake_responder(qp);
    }
    if (may_flush(qp)) {
        finish_failing(qp);
    }
}

void vw_qp_flush(struct vw_qp *qp) {
    if (qp->state == IBV_QPS_ERR && may_flush(qp)) {
        flush_queues(qp);
    }
    // UC never learns that its peer has gone, and RC learns it from its first request.
    while (qp->halted && qp->state == IBV_QPS_RTS && vw_oldest_request(qp) != NULL) {
        vw_retire_request(qp, qp->type == IBV_QPT_RC ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
        if (qp->type == IBV_QPT_RC) {
            vw_qp_fail(qp, VW_FAILURE_RETRIES, VW_NO_EVENT);
        }
    }
}

void vw_qp_halt(struct vw_qp *qp) {
    const bool was_halted = qp->halted;
    qp->halted = true;
    if (qp->state == IBV_QPS_ERR && !was_halted) {
        finish_failing(qp);
    }
    vw_qp_flush(qp);
}

static void empty_queue(struct vw_queue *queue) {
    queue->posted = queue->head = 0;
    __atomic_store_n(&queue->retired, 0, __ATOMIC_RELAXED);
}

static void reset_qp(struct vw_qp *qp) {
    struct vw_requester *requester = &qp->requester;
    struct vw_receive_queue *receives = qp->responder.receives;
    if (qp->responder.has_receive && qp->has_srq) {
        __atomic_fetch_add(&receives->queue.retired, 1, __ATOMIC_RELAXED); // The SRQ needs its slot back.
    }
    qp->transport->sending_qps -= vw_oldest_request(qp) != NULL;
    empty_queue(&requester->queue);
    empty_queue(&qp->own_receives.queue);
    if (qp->transport->last_writes[qp->qpn % VW_LAST_WRITES] >> 32 == qp->qpn) {
        qp->transport->last_writes[qp->qpn % VW_LAST_WRITES] = 0;
    }
    *requester = (struct vw_requester){.queue = requester->queue, .credit = UINT32_MAX};
    vw_drop_kept(qp);
    memset(&qp->responder, 0, offsetof(struct vw_responder, receive));
    memset(qp->responder.atomic_results, 0, sizeof qp->responder.atomic_results);
    qp->responder.receives = receives;
    qp->attributes = (struct ibv_qp_attr){.path_mtu = IBV_MTU_4096};
    qp->run = (struct vw_run){0};
    qp->halted = false;
    qp->state = IBV_QPS_RESET;
    vw_keys_unbind_from(&qp->transport->keys, qp->qpn);
}

void vw_take_attributes(struct ibv_qp_attr *kept, const struct ibv_qp_attr *attr, int mask) {
#define TAKE(bit, field, value) (kept->field = mask & IBV_QP_##bit ? (value) : kept->field)
    TAKE(ACCESS_FLAGS, qp_access_flags, attr->qp_access_flags & QP_ACCESS);
    TAKE(PKEY_INDEX, pkey_index, attr->pkey_index);
    TAKE(PORT, port_num, attr->port_num);
    TAKE(QKEY, qkey, attr->qkey);
    TAKE(AV, ah_attr, attr->ah_attr);
    TAKE(PATH_MTU, path_mtu, attr->path_mtu);
    TAKE(TIMEOUT, timeout, attr->timeout);
    TAKE(RETRY_CNT, retry_cnt, attr->retry_cnt);
    TAKE(RNR_RETRY, rnr_retry, attr->rnr_retry);
    TAKE(RQ_PSN, rq_psn, attr->rq_psn & PSN_MASK);
    TAKE(SQ_PSN, sq_psn, attr->sq_psn & PSN_MASK);
    TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic, attr->max_rd_atomic);
    TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, attr->max_dest_rd_atomic);
    TAKE(MIN_RNR_TIMER, min_rnr_timer, attr->min_rnr_timer);
    TAKE(DEST_QPN, dest_qp_num, attr->dest_qp_num);
#undef TAKE
}

void vw_qp_change(struct vw_qp *qp, const struct ibv_qp_attr *attr, int mask) {
    const enum ibv_qp_state from = qp->state;
    const enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
    if (to == IBV_QPS_ERR) {
        vw_qp_fail(qp, VW_NO_FAILURE, VW_NO_EVENT);
        return;
    }
    if (to == IBV_QPS_RESET) {
        reset_qp(qp);
    }
    vw_take_attributes(&qp->attributes, attr, mask);
    if ((mask & IBV_QP_DEST_QPN) || to == IBV_QPS_RESET) {
        qp->peer_qpn = qp->attributes.dest_qp_num;
    }
    if (mask & IBV_QP_RQ_PSN) {
        qp->responder.expected = qp->attributes.rq_psn;
    }
    if (mask & IBV_QP_SQ_PSN) {
        start_sending_at(&qp->requester, qp->attributes.sq_psn);
    }
    qp->state = to;
    vw_host_changed(qp, VW_NO_FAILURE);
    if (to == IBV_QPS_SQD && from != to && (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && attr->en_sqd_async_notify) {
        qp->requester.notify_drained = vw_qp_is_busy(qp);
        if (!qp->requester.notify_drained) {
            vw_host_raise(qp, IBV_EVENT_SQ_DRAINED);
        }
    } else if (to == IBV_QPS_RTS && from == IBV_QPS_SQD) {
        qp->requester.notify_drained = false;
        vw_qp_flush(qp);
        vw_host_wake_requester(qp);
    }
}
