// What ends send requests: acknowledgements, responses, refusals and timeouts.
//
// Whoever drops a packet says so (VW_NAK_LOST), and only then does the retry timer run. So a cap, a slow link or a
// stopped peer ends no connection, and a healthy one reads no clock.
#ifndef VERBWAY_TRANSPORT_ANSWERS_H
#define VERBWAY_TRANSPORT_ANSWERS_H

#include "transport/queues.h"

// Takes a VW_ACK, VW_RESPONSE or VW_NAK. The host has checked who sent it, and has refused what only a switch may say.
void vw_requester_take(struct vw_qp *qp, const struct vw_packet *answer, const uint8_t *payload);
void vw_requester_on_timer(struct vw_qp *qp);

// Ends the oldest request with `status`, and the QP with it.
VW_APART void vw_requester_fail(struct vw_qp *qp, enum ibv_wc_status status, enum vw_failure failure);
// After each UC or UD packet.
VW_APART void vw_requester_sent_unreliably(struct vw_qp *qp);

static inline uint32_t vw_chunk_offset(const struct vw_request *request, uint32_t psn) {
    return (psn - request->first_psn) << request->chunk_shift;
}

static inline uint32_t vw_chunk_length(const struct vw_request *request, uint32_t psn) {
    const uint32_t left = request->length - vw_chunk_offset(request, psn);
    return left >> request->chunk_shift != 0 ? 1U << request->chunk_shift : left;
}

#endif
