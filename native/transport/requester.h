// The sending half of a queue pair: it starts requests, sends them again, and completes them in order.
#ifndef VERBWAY_TRANSPORT_REQUESTER_H
#define VERBWAY_TRANSPORT_REQUESTER_H

#include "transport/queues.h"

// The free slot in which to write the next request. Its caller sets `length`, and `status` if it has found a fault.
static inline struct vw_request *vw_requester_slot(const struct vw_qp *qp) {
    return vw_request_at(qp, qp->requester.queue.posted);
}

// Takes the request in that slot. The QP is in RTS, SQD or ERR.
void vw_requester_post(struct vw_qp *qp);

enum vw_step vw_requester_step(struct vw_qp *qp);

// Whether it has requests that it would send if it could.
static inline bool vw_requester_has_unsent(const struct vw_qp *qp) {
    return qp->requester.next != qp->requester.queue.posted && vw_qp_sends(qp);
}

// Whether no packet is out, so that the next may take another path without overtaking any.
static inline bool vw_requester_is_answered(const struct vw_qp *qp) {
    return qp->requester.sent == qp->requester.acked;
}

#endif
