#include "transport/requester.h"

#include "transport/answers.h"
#include "transport/states.h"
#include "transport/xrc.h"

enum {
    PACKET_OVERHEAD_BYTES = 128, // What an empty packet takes of a window.
    CHUNK_SHIFT = 16,
    // A real QP gets plain WRITEs and READs in pieces, so that a cap or a weight can act between them.
    PIECE_SHIFT = 20,
    WHOLE_SHIFT = 31,
    LEAST_REFERENCED_BYTES = 1024,
    // A responder turns other requests away while responses wait for room, so they do not follow this much.
    MOST_READ_BYTES_AHEAD = 2 * VW_CHUNK_BYTES,
};

_Static_assert(1U << CHUNK_SHIFT == VW_CHUNK_BYTES, "one chunk");

static enum ibv_wc_status classify(const struct vw_qp *qp, const struct vw_request *request) {
    const bool atomic = vw_opcode_is_atomic(request->opcode);
    if (request->length > (qp->type == IBV_QPT_UD ? VW_MTU_BYTES : VW_MAX_MESSAGE_BYTES) ||
        (atomic && request->length != sizeof(uint64_t))) {
        return IBV_WC_LOC_LEN_ERR;
    }
    if (qp->carriage != VW_ON_DEVICE) {
        return IBV_WC_SUCCESS;
    }
    // Devices differ in what they say to these.
    return request->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD               ? IBV_WC_LOC_QP_OP_ERR
           : atomic && request->remote_address % sizeof(uint64_t) != 0 ? IBV_WC_REM_INV_REQ_ERR
                                                                       : IBV_WC_SUCCESS;
}

void vw_requester_post(struct vw_qp *qp) {
    struct vw_requester *requester = &qp->requester;
    struct vw_request *request = vw_requester_slot(qp);
    const bool divisible = request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_READ;
    const bool is_local = request->opcode == IBV_WR_BIND_MW || request->opcode == IBV_WR_LOCAL_INV;
    request->status = request->status != IBV_WC_SUCCESS ? request->status : classify(qp, request);
    request->chunk_shift = qp->carriage != VW_ON_DEVICE                 ? CHUNK_SHIFT
                           : !divisible                                 ? WHOLE_SHIFT
                           : requester->credit < VW_DEVICE_WINDOW_BYTES ? CHUNK_SHIFT
                                                                        : PIECE_SHIFT;
    request->packets = is_local || request->status != IBV_WC_SUCCESS ? 0
                       : request->length == 0                        ? 1
                                              : ((request->length - 1) >> request->chunk_shift) + 1;
    request->started = request->unanswered = false;
    request->first_psn = requester->posted_psn;
    request->window_offset = requester->posted_bytes;
    requester->posted_psn += request->packets;
    requester->posted_bytes += request->length + PACKET_OVERHEAD_BYTES;
    qp->transport->sending_qps += requester->queue.posted++ == requester->queue.head;
    if (qp->state == IBV_QPS_ERR || qp->halted) {
        vw_qp_flush(qp);
    }
}

// For the oldest request, when it sends nothing.
VW_APART static void run_locally(struct vw_qp *qp, const struct vw_request *request) {
    struct vw_keys *keys = &qp->transport->keys;
    if (request->status != IBV_WC_SUCCESS) {
        vw_requester_fail(qp, request->status,
                          request->status == IBV_WC_LOC_LEN_ERR    ? VW_FAILURE_LENGTH
                          : request->status == IBV_WC_LOC_PROT_ERR ? VW_FAILURE_LOCAL_KEY
                                                                   : VW_FAILURE_REQUEST);
    } else if (request->opcode == IBV_WR_BIND_MW
                   ? vw_keys_bind(keys, request->key, (const struct vw_bind *)(request + 1), vw_qp_key_user(qp))
                   : vw_keys_invalidate(keys, request->immediate, vw_qp_key_user(qp))) {
        qp->transport->counters->operations_posted++;
        vw_retire_request(qp, IBV_WC_SUCCESS);
    } else {
        vw_requester_fail(qp, IBV_WC_MW_BIND_ERR, VW_FAILURE_WINDOW);
    }
}

// A QP may always have one packet out, so none holds up another.
static bool window_is_open(const struct vw_qp *qp, const struct vw_request *request) {
    const struct vw_requester *requester = &qp->requester;
    const uint32_t packets = requester->sent - requester->acked;
    if (packets == 0) {
        return true;
    }
    if (qp->carriage == VW_ON_DEVICE
            ? packets >= VW_DEVICE_QUEUE_DEPTH || packets >= requester->queue.depth + VW_DEVICE_SPARE_PACKETS
        : request->opcode == IBV_WR_RDMA_READ
            ? packets >= VW_READS_IN_FLIGHT && !requester->crosses_link
            : (!request->started && requester->reading > MOST_READ_BYTES_AHEAD) ||
                  (vw_opcode_is_atomic(request->opcode) && packets >= VW_ATOMICS_IN_FLIGHT)) {
        return false;
    }
    const struct vw_request *oldest = vw_request_at(qp, requester->queue.head);
    const uint32_t bytes = request->window_offset + vw_chunk_offset(request, requester->sent) -
                           (oldest->window_offset + vw_chunk_offset(oldest, requester->acked));
    const uint32_t sharers = qp->carriage == VW_ON_DEVICE ? 1 : qp->transport->sending_qps;
    const uint64_t near_bytes = bytes > requester->distance_bytes ? bytes - requester->distance_bytes : 0;
    return bytes < VW_CHUNK_BYTES / 4 || (bytes < requester->credit && near_bytes * sharers < qp->window);
}

static struct vw_packet describe(const struct vw_qp *qp, const struct vw_request *request) {
    static const struct {
        uint8_t type;
        uint8_t flags;
    } kinds[] = {
        [IBV_WR_RDMA_WRITE] = {VW_WRITE, 0},
        [IBV_WR_RDMA_WRITE_WITH_IMM] = {VW_WRITE, VW_WITH_IMMEDIATE},
        [IBV_WR_SEND] = {VW_SEND, 0},
        [IBV_WR_SEND_WITH_IMM] = {VW_SEND, VW_WITH_IMMEDIATE},
        [IBV_WR_SEND_WITH_INV] = {VW_SEND, VW_WITH_INVALIDATE},
        [IBV_WR_RDMA_READ] = {VW_READ, 0},
        [IBV_WR_ATOMIC_CMP_AND_SWP] = {VW_COMPARE_SWAP, 0},
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = {VW_FETCH_ADD, 0},
        [VW_WR_ATOMIC_WRITE] = {VW_WRITE, VW_WHOLE_WORD},
    };
    const uint32_t use_own_qkey = 0x80000000;
    struct vw_packet packet = vw_qp_packet(qp, kinds[request->opcode].type, qp->requester.sent);
    packet.flags |= kinds[request->opcode].flags | (request->flags & IBV_SEND_SOLICITED ? VW_SOLICITED : 0) |
                    (qp->requester.restarting ? VW_RESTART : 0);
    packet.message_bytes = request->length;
    packet.immediate = request->immediate;
    packet.key = request->key;
    if (qp->type == IBV_QPT_UD) {
        packet.type = VW_DATAGRAM;
        packet.offset = (uint32_t)request->remote_address;
        packet.destination_qpn = (uint32_t)(request->remote_address >> 32) & VW_MULTICAST_QPN;
        packet.key = request->key & use_own_qkey ? qp->attributes.qkey : request->key;
    } else {
        packet.offset = vw_chunk_offset(request, packet.psn);
        packet.address = request->remote_address;
        packet.served = __builtin_expect(qp->xrc, 0) ? vw_xrc_mark(qp, packet.psn) : 0;
    }
    if (qp->carriage == VW_ON_DEVICE && (request->flags & IBV_SEND_SIGNALED) &&
        packet.psn + 1 == request->first_psn + request->packets) {
        packet.code = VW_DEVICE_SIGNALED;
    }
    return packet;
}

// A UC request can complete before the switch has read it, so only RC refers to the program's buffers.
static bool goes_by_reference(const struct vw_qp *qp, const struct vw_request *request) {
    return qp->carriage != VW_COPIED && !(request->flags & IBV_SEND_INLINE) &&
           (qp->carriage == VW_ON_DEVICE || (qp->type == IBV_QPT_RC && (request->length >= LEAST_REFERENCED_BYTES ||
                                                                        request->opcode == IBV_WR_RDMA_READ)));
}

static void advance(struct vw_qp *qp, struct vw_request *request) {
    struct vw_requester *requester = &qp->requester;
    if (!request->started && request->opcode == IBV_WR_RDMA_READ) {
        requester->reading += request->length;
    }
    request->started = true;
    requester->restarting = false;
    requester->highest_sent += requester->sent == requester->highest_sent;
    requester->next += ++requester->sent == request->first_psn + request->packets;
}

static enum vw_step transmit(struct vw_qp *qp, struct vw_request *request) {
    struct vw_packet packet = describe(qp, request);
    const uint32_t offset = vw_chunk_offset(request, packet.psn);
    const uint32_t length = vw_chunk_length(request, packet.psn);
    const struct vw_buffers buffers = {vw_request_sges(request), request->sge_count, qp->pd};
    const bool reads = vw_opcode_reads(request->opcode);
    const bool by_reference = goes_by_reference(qp, request);
    // A bad list sends nothing. That of a single packet with its bytes is checked as they are copied.
    if ((reads || by_reference || request->packets > 1) && !request->started &&
        !vw_keys_allow(&qp->transport->keys, buffers.list, buffers.count, qp->pd, reads ? IBV_ACCESS_LOCAL_WRITE : 0)) {
        request->status = IBV_WC_LOC_PROT_ERR;
        return VW_STEP_SENT;
    }
    struct vw_sge references[VW_MAX_SGE];
    const uint32_t reference_count =
        by_reference ? vw_slice(buffers.list, buffers.count, offset, length, references) : 0;
    const uint32_t operand_bytes = vw_is_atomic(packet.type) ? sizeof request->operands : 0;
    packet.flags |= by_reference ? VW_BY_REFERENCE : 0;
    packet.payload_bytes = by_reference || reads ? operand_bytes + reference_count * sizeof references[0] : length;
    uint8_t *payload = vw_host_reserve(qp, &packet);
    if (payload == NULL) {
        return VW_STEP_NO_ROOM;
    }
    if (by_reference || reads) {
        if (operand_bytes != 0) {
            *(struct vw_operands *)payload = request->operands;
        }
        for (uint32_t i = 0; i < reference_count; i++) {
            ((struct vw_sge *)(payload + operand_bytes))[i] = references[i];
        }
    } else if (request->flags & IBV_SEND_INLINE ? !vw_host_copy(qp, payload, request + 1, length)
                                                : !vw_gather(qp, buffers, offset, length, payload)) {
        packet.type = VW_VOID;
        vw_host_send(qp, &packet, payload);
        request->status = IBV_WC_LOC_PROT_ERR;
        return VW_STEP_SENT;
    }
    request->unanswered = !vw_host_send(qp, &packet, payload);
    advance(qp, request);
    if (qp->type != IBV_QPT_RC) {
        vw_requester_sent_unreliably(qp);
    }
    return VW_STEP_SENT;
}

VW_APART static enum vw_step remind(struct vw_qp *qp) {
    struct vw_packet reminder = vw_qp_packet(qp, VW_SEND, qp->requester.acked);
    reminder.message_bytes = VW_REMINDER_BYTES;
    reminder.served = qp->xrc ? vw_xrc_mark(qp, reminder.psn) : 0;
    reminder.flags |= qp->requester.restarting ? VW_RESTART : 0;
    uint8_t *payload = vw_host_reserve(qp, &reminder);
    if (payload == NULL) {
        return VW_STEP_NO_ROOM;
    }
    vw_host_send(qp, &reminder, payload);
    qp->requester.owes_reminder = false;
    return VW_STEP_SENT;
}

// Whatever it is idle for ends in vw_host_wake_requester.
enum vw_step vw_requester_step(struct vw_qp *qp) {
    struct vw_requester *requester = &qp->requester;
    if (__builtin_expect(requester->owes_reminder, 0) && requester->paused_until == 0) {
        return remind(qp);
    }
    if (!vw_requester_has_unsent(qp) || requester->paused_until != 0 || qp->halted) {
        return VW_STEP_IDLE;
    }
    struct vw_request *request = vw_request_at(qp, requester->next);
    const bool sends_nothing = request->status != IBV_WC_SUCCESS || request->packets == 0;
    if ((!request->started && qp->state == IBV_QPS_SQD) ||
        ((sends_nothing || (request->flags & IBV_SEND_FENCE)) && requester->next != requester->queue.head)) {
        return VW_STEP_IDLE;
    }
    if (sends_nothing) {
        run_locally(qp, request);
        return VW_STEP_SENT;
    }
    if (__builtin_expect(qp->xrc, 0) && vw_request_leg(qp, request) != qp->peer_qpn && !vw_xrc_turn(qp, request)) {
        return VW_STEP_IDLE;
    }
    return window_is_open(qp, request) ? transmit(qp, request) : VW_STEP_IDLE;
}
