#include "verbs/post.h"

#include "session/traffic.h"
#include "session/turns.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "verbs/request.h"

static inline int queue_send(struct vw_verbs_qp *qp, const struct ibv_send_wr *wr, enum ibv_mw_type bindable) {
    struct vw_qp *core = &qp->hosted.core;
    if (VW_UNLIKELY(vw_queue_free(&core->requester.queue) == 0)) {
        return ENOMEM;
    }
    const int error = vw_write_request(qp, wr, vw_requester_slot(core));
    if (VW_UNLIKELY(error != 0 || (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw->type != bindable))) {
        return error != 0 ? error : vw_refuse_send(qp, wr);
    }
    vw_requester_post(core);
    return 0;
}

static inline int post_sends(struct vw_verbs_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
                             enum ibv_mw_type bindable) {
    int error;
    if (vw_session_failed(qp->hosted.session)) {
        error = vw_context_check(qp->verbs.qp_base.context, "ibv_post_send");
    } else {
        vw_enter_qp(&qp->hosted);
        error = vw_check_sendable(qp);
        while (error == 0 && wr != NULL && (error = queue_send(qp, wr, bindable)) == 0) {
            wr = wr->next;
        }
        vw_send_posted(&qp->hosted);
        vw_leave(qp->hosted.session);
    }
    if (VW_UNLIKELY(error != 0)) {
        errno = error;
        if (bad_wr != NULL) {
            *bad_wr = wr;
        }
    }
    return error;
}

VW_PER_MESSAGE int vw_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr) {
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

// `to_device`, if the receive is for a real queue, names that to the engine. Returns EAGAIN while its ring is full.
static inline int queue_receive(struct vw_session *session, struct vw_queue *queue, const struct ibv_recv_wr *wr,
                                struct vw_packet *to_device) {
    const uint32_t sge_count = (uint32_t)wr->num_sge;
    if (VW_UNLIKELY(sge_count > queue->max_sge)) {
        vw_explain("ibv_post_recv: the queue was created for %u SGEs a request, not %d", queue->max_sge, wr->num_sge);
        return EINVAL;
    }
    if (VW_UNLIKELY(vw_queue_free(queue) == 0)) {
        return ENOMEM;
    }
    struct vw_receive *receive = vw_queue_at(queue, queue->posted);
    *receive = (struct vw_receive){wr->wr_id, sge_count};
    vw_copy_sges((struct vw_sge *)(receive + 1), wr->sg_list, sge_count);
    if (to_device != NULL) {
        to_device->address = wr->wr_id;
        to_device->payload_bytes = sge_count * sizeof(struct vw_sge);
        if (!vw_tell_engine(session, to_device, (const struct vw_sge *)(receive + 1))) {
            return vw_session_failed(session) ? EIO : EAGAIN;
        }
    }
    queue->posted++;
    return 0;
}

static inline int queue_receives(struct vw_session *session, struct vw_queue *queue, struct ibv_recv_wr **wr,
                                 struct vw_packet *to_device) {
    int error = 0;
    for (unsigned attempt = 0; *wr != NULL && (error == 0 || error == EAGAIN);) {
        if ((error = queue_receive(session, queue, *wr, to_device)) == 0) {
            *wr = (*wr)->next;
        } else if (error == EAGAIN) {
            vw_let_others_in(session, attempt++);
        }
    }
    return error;
}

static int finish_receives(int error, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr) {
    if (VW_UNLIKELY(error != 0)) {
        errno = error;
        if (bad_wr != NULL) {
            *bad_wr = wr;
        }
    }
    return error;
}

// A NIC knows a receive only once the engine has passed it on. A message that comes first is lost on UC, and uses up
// RNR retries on RC; so unless those are endless (the peer's are taken to be like ours) the call waits for the engine.
static void await_engine(struct vw_hosted_qp *qp) {
    struct vw_ring *ring = &qp->session->lanes[VW_LANE_ANSWERS].ring;
    const uint64_t end = ring->position;
    if (!vw_state_receives(qp->core.state) || qp->core.attributes.rnr_retry == 7) {
        return;
    }
    for (unsigned attempt = 0; ring->position - vw_ring_unread(ring) < end && !vw_session_failed(qp->session);
         attempt++) {
        vw_let_others_in(qp->session, attempt);
    }
}

VW_PER_MESSAGE int vw_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr) {
    struct vw_hosted_qp *qp = &vw_qp_of(verbs)->hosted;
    struct vw_qp *core = &qp->core;
    if (vw_session_failed(qp->session)) {
        return finish_receives(vw_context_check(verbs->context, "ibv_post_recv"), wr, bad_wr);
    }
    int error = EINVAL;
    vw_enter_qp(qp);
    if (VW_UNLIKELY(core->has_srq || core->xrc || core->state == IBV_QPS_RESET)) {
        vw_explain("ibv_post_recv: QP %u is in RESET, is for XRC, or receives through an SRQ", core->qpn);
    } else if (core->carriage != VW_ON_DEVICE) {
        error = queue_receives(qp->session, &core->own_receives.queue, &wr, NULL);
    } else {
        struct vw_packet to_device = {.type = VW_POST_RECEIVE, .epoch = qp->epoch, .source_qpn = core->qpn};
        error = queue_receives(qp->session, &core->own_receives.queue, &wr, &to_device);
        await_engine(qp);
    }
    vw_responder_posted(core);
    vw_leave(qp->session);
    return finish_receives(error, wr, bad_wr);
}

int vw_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr) {
    struct vw_session *session = vw_session_of(verbs->context);
    if (vw_session_failed(session)) {
        return finish_receives(vw_context_check(verbs->context, "ibv_post_srq_recv"), wr, bad_wr);
    }
    struct vw_packet to_device = {.type = VW_POST_RECEIVE, .key = verbs->handle};
    vw_enter(session);
    const int error = queue_receives(session, &vw_srq_of(verbs)->shared.receives.queue, &wr,
                                     vw_is_on_nic(verbs->context) ? &to_device : NULL);
    vw_leave(session);
    return finish_receives(error, wr, bad_wr);
}
