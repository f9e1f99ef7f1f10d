#include "verbs/request.h"

int vw_refuse_send(const struct vw_verbs_qp *qp, const struct ibv_send_wr *wr) {
    const uint32_t qpn = qp->verbs.qp_base.qp_num;
    if (qp->verbs.qp_base.qp_type == IBV_QPT_XRC_RECV) {
        vw_explain("ibv_post_send: QP %u only receives; send on one of type IBV_QPT_XRC_SEND", qpn);
    } else if (wr == NULL) {
        vw_explain("ibv_post_send: QP %u is not ready to send; move it to RTS first", qpn);
    } else if ((uint32_t)wr->opcode >= 32 || !(qp->opcodes >> wr->opcode & 1)) {
        vw_explain("ibv_post_send: the type of QP %u does not have opcode %d", qpn, wr->opcode);
    } else if (qp->verbs.qp_base.qp_type == IBV_QPT_UD && wr->wr.ud.ah == NULL) {
        vw_explain("ibv_post_send: a datagram needs an address handle");
    } else if (wr->opcode == IBV_WR_BIND_MW) {
        vw_explain("ibv_post_send: a posted bind needs a window of type 2; ibv_bind_mw binds type 1");
    } else if (wr->opcode == VW_WR_ATOMIC_WRITE) {
        vw_explain("ibv_post_send: an atomic write is 8 bytes long");
    } else {
        vw_explain(
            "ibv_post_send: a request of QP %u has at most %u SGEs or %u inline bytes; ask for more in ibv_create_qp",
            qpn, qp->hosted.core.requester.queue.max_sge, qp->hosted.core.max_inline);
    }
    return vw_fail(EINVAL);
}

void vw_write_particulars(const struct vw_verbs_qp *qp, const struct ibv_send_wr *wr, struct vw_request *request) {
    if (qp->hosted.core.type == IBV_QPT_UD) {
        const struct ibv_ah *ah = wr->wr.ud.ah;
        request->remote_address = (uint64_t)wr->wr.ud.remote_qpn << 32 | ah->handle;
        request->key = wr->wr.ud.remote_qkey;
        request->status = ah->context == qp->verbs.qp_base.context && ah->pd->handle == qp->hosted.core.pd
                              ? IBV_WC_SUCCESS
                              : IBV_WC_LOC_QP_OP_ERR;
    } else if (vw_opcode_is_atomic(wr->opcode)) {
        request->key = wr->wr.atomic.rkey;
        request->operands = (struct vw_operands){wr->wr.atomic.compare_add, wr->wr.atomic.swap};
    } else if (wr->opcode == IBV_WR_BIND_MW) {
        const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
        request->key = wr->bind_mw.mw->rkey;
        *(struct vw_bind *)(request + 1) = (struct vw_bind){.address = info->addr,
                                                            .length = info->length,
                                                            .region_key = info->mr != NULL ? info->mr->lkey : 0,
                                                            .new_key = wr->bind_mw.rkey,
                                                            .access = info->mw_access_flags,
                                                            .window_type = wr->bind_mw.mw->type};
    }
    if (qp->hosted.core.xrc) {
        vw_set_request_srq(request, wr->qp_type.xrc.remote_srqn);
    }
}
