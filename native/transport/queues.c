#include "transport/queues.h"

size_t vw_queue_shape(struct vw_queue *queue, uint32_t depth, uint32_t max_sge, size_t entry_bytes) {
    queue->depth = depth;
    queue->max_sge = max_sge;
    queue->stride = (uint32_t)(entry_bytes + 15) & ~15U;
    queue->mask = depth > 1 ? UINT32_MAX >> __builtin_clz(depth - 1) : 0;
    return ((size_t)queue->mask + 1) * queue->stride;
}

static uint8_t completion_opcode(uint8_t opcode) {
    static const uint8_t opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_SEND] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
        [IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
        [IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
        [VW_WR_ATOMIC_WRITE] = VW_WC_ATOMIC_WRITE,
    };
    return opcodes[opcode];
}

void vw_retire_request(struct vw_qp *qp, enum ibv_wc_status status) {
    struct vw_requester *requester = &qp->requester;
    struct vw_queue *queue = &requester->queue;
    const struct vw_request *request = vw_request_at(qp, queue->head);
    requester->next += requester->next == queue->head;
    qp->transport->sending_qps -= ++queue->head == queue->posted;
    if (request->opcode == IBV_WR_RDMA_READ && request->started) {
        requester->reading -= request->length;
    }
    if (status != IBV_WC_SUCCESS || (request->flags & IBV_SEND_SIGNALED)) {
        vw_host_complete(qp,
                         &(struct vw_completion){.wr_id = request->wr_id,
                                                 .byte_length = status == IBV_WC_SUCCESS ? request->length : 0,
                                                 .immediate = status == IBV_WC_SUCCESS || status == IBV_WC_WR_FLUSH_ERR
                                                                  ? 0
                                                                  : requester->vendor_error,
                                                 .sends_retired = queue->head,
                                                 .status = status,
                                                 .opcode = completion_opcode(request->opcode)});
    }
    if (requester->notify_drained && status == IBV_WC_SUCCESS && !vw_qp_is_busy(qp)) {
        requester->notify_drained = false;
        vw_host_raise(qp, IBV_EVENT_SQ_DRAINED);
    }
}

bool vw_claim_receive(struct vw_qp *qp) {
    struct vw_responder *responder = &qp->responder;
    const struct vw_receive *receive = vw_next_receive(qp);
    if (receive == NULL || responder->has_receive) {
        return receive != NULL;
    }
    // A copy, since an SRQ's slots are freed in any order.
    responder->receive = *receive;
    for (uint32_t i = 0; i < receive->sge_count; i++) {
        responder->receive_sges[i] = ((const struct vw_sge *)(receive + 1))[i];
    }
    responder->has_receive = true;
    struct vw_receive_queue *receives = responder->receives;
    if (receives->queue.posted - ++receives->queue.head < receives->limit) {
        receives->limit = 0;
        vw_host_raise(qp, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return true;
}

void vw_finish_receive(struct vw_qp *qp, struct vw_completion *completion) {
    completion->wr_id = qp->responder.receive.wr_id;
    completion->is_receive = true;
    qp->responder.has_receive = false;
    vw_host_complete(qp, completion);
}

void vw_fail_receive(struct vw_qp *qp, enum ibv_wc_status status) {
    vw_finish_receive(qp, &(struct vw_completion){.status = status, .opcode = IBV_WC_RECV});
}

// Each key is looked up just before its copy, since the one before may have let it go.
static inline bool transfer(struct vw_qp *qp, struct vw_buffers buffers, uint32_t offset, uint32_t length,
                            uint8_t *packet, bool inward) {
    for (const struct vw_sge *sge = buffers.list; length != 0; sge++) {
        if (offset >= sge->length) {
            offset -= sge->length;
            continue;
        }
        uint8_t *bytes = vw_keys_local(&qp->transport->keys, sge, buffers.pd, inward ? IBV_ACCESS_LOCAL_WRITE : 0);
        const uint32_t taken = sge->length - offset < length ? sge->length - offset : length;
        if (bytes == NULL ||
            !vw_host_copy(qp, inward ? bytes + offset : packet, inward ? packet : bytes + offset, taken)) {
            return false;
        }
        packet += taken;
        length -= taken;
        offset = 0;
    }
    return true;
}

bool vw_gather(struct vw_qp *qp, struct vw_buffers from, uint32_t offset, uint32_t length, uint8_t *to) {
    return transfer(qp, from, offset, length, to, false);
}

bool vw_scatter(struct vw_qp *qp, struct vw_buffers to, uint32_t offset, uint32_t length, const uint8_t *from) {
    return transfer(qp, to, offset, length, (uint8_t *)from, true);
}
