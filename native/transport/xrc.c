#include "transport/xrc.h"

enum { ERA_SHIFT = 30 };

bool vw_xrc_turn(struct vw_qp *qp, const struct vw_request *request) {
    struct vw_requester *requester = &qp->requester;
    if (requester->next != requester->queue.head) {
        return false;
    }
    const uint32_t psn = requester->sent;
    if (qp->peer_qpn & VW_LEG_BIT) {
        qp->run.era += qp->run.era == 0 || psn <= qp->run.first_psn || (psn ^ qp->run.first_psn) >> ERA_SHIFT != 0;
    }
    qp->run.first_psn = psn;
    qp->peer_qpn = vw_request_leg(qp, request);
    requester->restarting = true;
    vw_host_changed(qp, VW_NO_FAILURE);
    return true;
}

bool vw_xrc_join_run(struct vw_qp *qp, const struct vw_packet *request) {
    struct vw_responder *responder = &qp->responder;
    const uint32_t era = request->served >> 1;
    if (!(request->served & 1) || era < qp->run.era) {
        return false; // The run's first packet was lost, or this is left over from an earlier run.
    }
    if (era > qp->run.era || request->psn > qp->run.first_psn) {
        qp->run = (struct vw_run){era, request->psn};
        responder->expected = request->psn;
        responder->accepted = responder->responses = 0; // Any responses are to duplicates.
        responder->reported = responder->nak_due = 0;
    }
    return true;
}
