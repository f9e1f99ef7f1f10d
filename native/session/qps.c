#include "session/qps.h"

#include "session/completions.h"
#include "session/paths.h"
#include "session/turns.h"
#include "transport/states.h"

void vw_host_qp(struct vw_session *session, struct vw_hosted_qp *qp) {
    qp->session = session;
    qp->core.shown_qpn = qp->core.qpn;
    qp->core.transport = &session->transport;
    qp->responder.is_responder = true;
    vw_node_init(&qp->requester.node);
    vw_node_init(&qp->responder.node);
    vw_node_init(&qp->timer);
    vw_table_init(&qp->shortcuts);
    if (qp->core.type != IBV_QPT_UD) {
        vw_cq_serve_connections(qp->send_cq);
        vw_cq_serve_connections(qp->receive_cq);
    }
    vw_table_insert(&session->qps, &qp->entry, qp->core.qpn);
    vw_reset_hosted_qp(qp);
}

void vw_reset_hosted_qp(struct vw_hosted_qp *qp) {
    vw_answer(qp->session);
    vw_forget_paths(qp);
    vw_qp_change(&qp->core, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
    vw_node_unlink(&qp->requester.node);
    vw_node_unlink(&qp->responder.node);
    vw_node_unlink(&qp->timer);
    qp->session->unsent_qps -= qp->has_unsent;
    qp->has_unsent = qp->has_overrun = qp->acked_by_switch = false;
    qp->unreported = VW_NO_FAILURE;
}

void vw_evict_qp(struct vw_hosted_qp *qp) {
    uint8_t status;
    qp->status = &status; // The router may have given its slot on the board to another QP already.
    vw_reset_hosted_qp(qp);
    qp->status = NULL;
    vw_table_remove(&qp->session->qps, &qp->entry);
}
