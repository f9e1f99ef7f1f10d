// ibv_post_send, ibv_post_recv, ibv_post_srq_recv and ibv_bind_mw.
#include "verbs/send_record.h"
#include "verbs/srq.h"
#include "verbs/submit.h"

static int submit_send(struct vw_qp *qp, const struct ibv_send_wr *wr, enum ibv_mw_type bindable) {
    if (VW_UNLIKELY(vw_slots_free(&qp->sends) == 0)) {
        return ENOMEM;
    }
    struct vw_send_plan plan = {0};
    int error = vw_plan_send(qp, wr, qp->sends.posted, &plan);
    if (VW_UNLIKELY(error != 0 || (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw->type != bindable))) {
        return error != 0 ? error : vw_refuse_send(qp, wr);
    }
    struct vw_send *record = vw_submit_reserve(qp->session, plan.size);
    error = VW_UNLIKELY(record == NULL) ? EIO : vw_encode_send(qp, wr, &plan, record);
    if (error == 0) {
        vw_ring_commit(&qp->session->submit, VW_SUBMIT_SEND, record->header.flags, record->header.size);
        qp->sends.posted++;
        qp->signaled_sends += (plan.flags & IBV_SEND_SIGNALED) != 0;
    }
    return error;
}

static int post_sends(struct vw_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
                      enum ibv_mw_type bindable) {
    int error = vw_check_sendable(qp);
    if (error == 0) {
        vw_spin_lock(&qp->session->submit_lock);
        while (wr != NULL && (error = submit_send(qp, wr, bindable)) == 0) {
            wr = wr->next;
        }
        vw_submit_finish(qp->session, VW_WAKE_PRODUCED);
    }
    if (VW_UNLIKELY(error != 0)) {
        errno = error;
        if (bad_wr != NULL) {
            *bad_wr = wr;
        }
    }
    return error;
}

int vw_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr) {
    return post_sends(vw_qp_of(verbs), wr, bad_wr, IBV_MW_TYPE_2);
}

int vw_bind_mw(struct ibv_qp *verbs, struct ibv_mw *mw, struct ibv_mw_bind *bind) {
    if (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) {
        return vw_fail(EINVAL); // Only type 2 windows can be.
    }
    struct ibv_send_wr wr = {.wr_id = bind->wr_id,
                             .opcode = IBV_WR_BIND_MW,
                             .send_flags = bind->send_flags,
                             .bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info}};
    const int error = post_sends(vw_qp_of(verbs), &wr, NULL, IBV_MW_TYPE_1);
    if (error == 0) {
        mw->rkey = wr.bind_mw.rkey;
    }
    return error;
}

struct receive_queue {
    struct ibv_context *context;
    struct vw_slots *slots; // NULL if the queue takes no requests.
    uint32_t number;
    uint16_t record_type;
    bool awaited;
};

static int submit_receive(struct vw_session *session, const struct receive_queue *queue, const struct ibv_recv_wr *wr) {
    const uint32_t sge_count = (uint32_t)wr->num_sge;
    if (VW_UNLIKELY(sge_count > queue->slots->max_sge)) {
        vw_explain("ibv_post_recv: the queue was created for %u SGEs a request, not %d", queue->slots->max_sge,
                   wr->num_sge);
        return EINVAL;
    }
    if (VW_UNLIKELY(vw_slots_free(queue->slots) == 0)) {
        return ENOMEM;
    }
    const uint32_t size = sizeof(struct vw_recv) + sge_count * sizeof(struct vw_sge);
    struct vw_recv *record = vw_submit_reserve(session, size);
    if (VW_UNLIKELY(record == NULL)) {
        return EIO;
    }
    *record = (struct vw_recv){.wr_id = wr->wr_id, .queue = queue->number, .sge_count = sge_count};
    vw_copy_sges((struct vw_sge *)(record + 1), wr->sg_list, sge_count);
    vw_ring_commit(&session->submit, queue->record_type, 0, size);
    queue->slots->posted++;
    return 0;
}

// A NIC knows a receive only once the engine has passed it on. A message that comes first is lost on UC, and uses up
// RNR retries on RC; so unless those are endless (the peer's are taken to be like ours) the call waits for the engine.
static void await_engine(struct vw_session *session, uint64_t position) {
    const uint64_t *taken = &session->submit.cursors->consumed.position;
    for (unsigned attempt = 0; __atomic_load_n(taken, __ATOMIC_ACQUIRE) < position; attempt++) {
        if (!vw_session_await_engine(session, attempt)) {
            return;
        }
    }
}

static int post_receives(const struct receive_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr) {
    struct vw_session *session = vw_session_of(queue->context);
    int error = 0;
    if (vw_session_failed(session)) {
        error = vw_context_check(queue->context, "ibv_post_recv");
    } else if (VW_UNLIKELY(queue->slots == NULL)) {
        vw_explain("ibv_post_recv: QP %u is in RESET or receives through an SRQ", queue->number);
        error = EINVAL;
    } else {
        vw_spin_lock(&session->submit_lock);
        while (wr != NULL && (error = submit_receive(session, queue, wr)) == 0) {
            wr = wr->next;
        }
        const uint64_t end = session->submit.position;
        vw_submit_finish(session, VW_WAKE_RECEIVES);
        if (VW_UNLIKELY(queue->awaited)) {
            await_engine(session, end);
        }
    }
    if (VW_UNLIKELY(error != 0)) {
        errno = error;
        if (bad_wr != NULL) {
            *bad_wr = wr;
        }
    }
    return error;
}

int vw_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr) {
    const bool open = verbs->srq == NULL && verbs->state != IBV_QPS_RESET;
    const struct receive_queue queue = {verbs->context, open ? &vw_qp_of(verbs)->own_receives : NULL, verbs->qp_num,
                                        VW_SUBMIT_RECV, vw_qp_of(verbs)->awaits_receives};
    return post_receives(&queue, wr, bad_wr);
}

int vw_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr) {
    const struct receive_queue queue = {verbs->context, &vw_srq_of(verbs)->receives, verbs->handle, VW_SUBMIT_SRQ_RECV,
                                        false};
    return post_receives(&queue, wr, bad_wr);
}
