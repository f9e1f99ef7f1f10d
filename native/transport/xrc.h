// What XRC adds to RC: see abi/xrc.h.
//
// An initiator's requests for one leg form a *run*, and it turns to another leg only when all are complete. So requests
// take effect in order, whichever processes they reach. There is one sequence for all legs, and a leg skips ahead to
// the first packet of each run. Sequence numbers can wrap while a leg is idle, so runs are also counted in *eras*,
// within which a later run starts at a higher number, and less than 2^30 later. A request's `served` is twice its era,
// plus one if it starts a run.
#ifndef VERBWAY_TRANSPORT_XRC_H
#define VERBWAY_TRANSPORT_XRC_H

#include "transport/queues.h"

// An SRQ's number takes a field that the request's opcode leaves free.
static inline void vw_set_request_srq(struct vw_request *request, uint32_t srq_number) {
    if (vw_opcode_is_atomic(request->opcode)) {
        request->immediate = srq_number;
    } else {
        request->operands.swap = srq_number;
    }
}

static inline uint32_t vw_request_leg(const struct vw_qp *qp, const struct vw_request *request) {
    const uint32_t srq_number =
        vw_opcode_is_atomic(request->opcode) ? request->immediate : (uint32_t)request->operands.swap;
    return vw_leg_number(qp->attributes.dest_qp_num, srq_number & VW_MULTICAST_QPN);
}

// Aims an initiator at the leg of its next request. False while earlier requests are not complete.
VW_APART bool vw_xrc_turn(struct vw_qp *qp, const struct vw_request *request);

// The `served` of an initiator's packet. Its first run is in era 0, and must start where the leg expects.
static inline uint32_t vw_xrc_mark(const struct vw_qp *qp, uint32_t psn) {
    return qp->run.era << 1 | (qp->run.era != 0 && psn == qp->run.first_psn);
}

VW_APART bool vw_xrc_join_run(struct vw_qp *qp, const struct vw_packet *request);

// Whether the responder may look at a request.
static inline bool vw_xrc_admits(struct vw_qp *qp, const struct vw_packet *request) {
    return qp->xrc == VW_XRC_LEG && (request->served == qp->run.era << 1 || vw_xrc_join_run(qp, request));
}

#endif
