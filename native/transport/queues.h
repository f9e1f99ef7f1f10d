// Taking requests off a QP's queues, and moving their bytes. The soft path and the NIC path both end requests here.
#ifndef VERBWAY_TRANSPORT_QUEUES_H
#define VERBWAY_TRANSPORT_QUEUES_H

#include "transport/host.h"

static inline struct vw_request *vw_request_at(const struct vw_qp *qp, uint32_t index) {
    return (struct vw_request *)vw_queue_at(&qp->requester.queue, index);
}

// NULL if the send queue is empty.
static inline struct vw_request *vw_oldest_request(const struct vw_qp *qp) {
    const struct vw_queue *queue = &qp->requester.queue;
    return queue->head != queue->posted ? vw_request_at(qp, queue->head) : NULL;
}

static inline const struct vw_sge *vw_request_sges(const struct vw_request *request) {
    return (const struct vw_sge *)(request + 1);
}

static inline bool vw_opcode_is_atomic(uint32_t opcode) {
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool vw_opcode_reads(uint32_t opcode) {
    return opcode == IBV_WR_RDMA_READ || vw_opcode_is_atomic(opcode);
}

// Whether a request has started and not completed.
static inline bool vw_qp_is_busy(const struct vw_qp *qp) {
    const struct vw_request *oldest = vw_oldest_request(qp);
    return oldest != NULL && oldest->started;
}

// Ends the oldest send request.
void vw_retire_request(struct vw_qp *qp, enum ibv_wc_status status);

// The receive that the next message would use, or NULL.
static inline const struct vw_receive *vw_next_receive(const struct vw_qp *qp) {
    const struct vw_queue *queue = &qp->responder.receives->queue;
    return qp->responder.has_receive      ? &qp->responder.receive
           : queue->head != queue->posted ? (const struct vw_receive *)vw_queue_at(queue, queue->head)
                                          : NULL;
}

// Makes that the responder's `receive`. False if there is none.
bool vw_claim_receive(struct vw_qp *qp);
// Ends the claimed receive, and fills in what the completion says of it.
void vw_finish_receive(struct vw_qp *qp, struct vw_completion *completion);
void vw_fail_receive(struct vw_qp *qp, enum ibv_wc_status status);

// A list of a program's buffers, in a PD.
struct vw_buffers {
    const struct vw_sge *list;
    uint32_t count;
    uint32_t pd;
};

// These move `length` bytes at `offset` of the list, which holds them. False if a key or the memory refuses.
bool vw_gather(struct vw_qp *qp, struct vw_buffers from, uint32_t offset, uint32_t length, uint8_t *to);
bool vw_scatter(struct vw_qp *qp, struct vw_buffers to, uint32_t offset, uint32_t length, const uint8_t *from);

#endif
