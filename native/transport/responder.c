#include "transport/responder.h"

#include "transport/kept.h"
#include "transport/states.h"
#include "transport/xrc.h"

// What a failure means to each side. A receive that the message would have used reports it, and then no event does.
static const struct consequence {
    uint8_t nak;
    uint8_t receive_status;
    int8_t event;
} consequences[VW_FAILURE_COUNT] = {
    [VW_FAILURE_MALFORMED] = {VW_NAK_INVALID, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR},
    [VW_FAILURE_MISALIGNED] = {VW_NAK_INVALID, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR},
    [VW_FAILURE_ACCESS_FLAGS] = {VW_NAK_INVALID, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR},
    [VW_FAILURE_REMOTE_KEY] = {VW_NAK_ACCESS, IBV_WC_LOC_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
    [VW_FAILURE_INVALIDATE] = {VW_NAK_ACCESS, IBV_WC_LOC_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
    [VW_FAILURE_TOO_LONG] = {VW_NAK_INVALID, IBV_WC_LOC_LEN_ERR, IBV_EVENT_QP_REQ_ERR},
    [VW_FAILURE_RECEIVE_KEY] = {VW_NAK_OPERATION, IBV_WC_LOC_PROT_ERR, IBV_EVENT_QP_FATAL},
    [VW_FAILURE_UNMAPPED] = {VW_NAK_OPERATION, IBV_WC_LOC_PROT_ERR, IBV_EVENT_QP_FATAL},
};

// No failure: the request waits for a receive.
#define NOT_READY VW_FAILURE_COUNT

VW_APART static void queue_nak(struct vw_qp *qp, enum vw_nak nak) {
    qp->responder.nak_due = qp->responder.reported = nak;
    vw_host_wake_responder(qp);
}

static void queue_ack(struct vw_qp *qp, uint32_t psn) {
    qp->responder.ack_psn = psn + 1;
    if (!qp->responder.ack_due) {
        qp->responder.ack_due = true;
        vw_host_wake_responder(qp);
    }
}

// Ends the connection over the request `expected`.
VW_APART static void refuse(struct vw_qp *qp, enum vw_failure failure) {
    const struct consequence *consequence = &consequences[failure];
    const bool has_receive = qp->responder.has_receive;
    if (has_receive) {
        vw_fail_receive(qp, consequence->receive_status);
    }
    vw_qp_fail(qp, failure, has_receive ? VW_NO_EVENT : consequence->event);
    if (qp->type == IBV_QPT_RC) {
        queue_nak(qp, consequence->nak);
    }
}

static struct vw_response *response_at(struct vw_responder *responder, uint32_t index) {
    return &responder->response_queue[(responder->first_response + index) % VW_READS_IN_FLIGHT];
}

static void queue_response(struct vw_qp *qp, const struct vw_packet *request, uint64_t address) {
    struct vw_responder *responder = &qp->responder;
    *response_at(responder, responder->responses++) = (struct vw_response){
        address, request->key, request->message_bytes, request->offset, request->psn, request->type == VW_READ};
    vw_host_wake_responder(qp);
}

// A READ is checked when its turn comes, so that its refusal follows the earlier responses.
VW_APART static enum vw_step respond(struct vw_qp *qp) {
    struct vw_responder *responder = &qp->responder;
    const struct vw_response *response = response_at(responder, 0);
    const struct vw_packet read = {.type = VW_READ,
                                   .message_bytes = response->message_bytes,
                                   .offset = response->offset,
                                   .key = response->key,
                                   .address = response->address};
    uint8_t *bytes = (uint8_t *)&response->address;
    enum vw_failure failure =
        response->is_read ? vw_keys_target(&qp->transport->keys, vw_qp_key_user(qp), &read, &bytes) : VW_NO_FAILURE;
    if (failure == VW_NO_FAILURE) {
        struct vw_packet packet = vw_qp_packet(qp, VW_RESPONSE, response->psn);
        packet.payload_bytes = response->is_read ? vw_chunk_bytes(&read) : sizeof(uint64_t);
        uint8_t *payload = vw_host_reserve(qp, &packet);
        if (payload == NULL) {
            return VW_STEP_NO_ROOM;
        }
        if (!vw_host_copy(qp, payload, bytes, packet.payload_bytes)) {
            packet.type = VW_VOID;
            failure = VW_FAILURE_UNMAPPED;
        }
        vw_host_send(qp, &packet, payload);
    }
    if (failure != VW_NO_FAILURE) {
        responder->expected = response->psn;
        refuse(qp, failure);
        return VW_STEP_SENT;
    }
    responder->ack_due = responder->ack_due && vw_psn_before(response->psn + 1, responder->ack_psn);
    responder->first_response = (responder->first_response + 1) % VW_READS_IN_FLIGHT;
    responder->responses--;
    return VW_STEP_SENT;
}

static bool send_empty(struct vw_qp *qp, struct vw_packet packet) {
    uint8_t *payload = vw_host_reserve(qp, &packet);
    if (payload != NULL) {
        vw_host_send(qp, &packet, payload);
    }
    return payload != NULL;
}

bool vw_responder_acknowledge(struct vw_qp *qp) {
    struct vw_responder *responder = &qp->responder;
    if (!responder->ack_due) {
        return true;
    }
    const bool behind = responder->responses != 0 && vw_psn_before(response_at(responder, 0)->psn, responder->ack_psn);
    if (!send_empty(qp, vw_qp_packet(qp, VW_ACK, behind ? response_at(responder, 0)->psn : responder->ack_psn))) {
        return false;
    }
    responder->ack_due = behind;
    return true;
}

enum vw_step vw_responder_step(struct vw_qp *qp) {
    struct vw_responder *responder = &qp->responder;
    if (responder->responses != 0) {
        return respond(qp);
    }
    if (!vw_responder_acknowledge(qp)) {
        return VW_STEP_NO_ROOM;
    }
    if (responder->nak_due != 0) {
        struct vw_packet nak = vw_qp_packet(qp, VW_NAK, responder->expected);
        nak.code = responder->nak_due;
        nak.immediate = qp->attributes.min_rnr_timer | (responder->first_kept != NULL ? VW_KEPT : 0);
        if (!send_empty(qp, nak)) {
            return VW_STEP_NO_ROOM;
        }
        responder->nak_due = 0;
    }
    return VW_STEP_IDLE;
}

void vw_responder_posted(struct vw_qp *qp) {
    if (qp->state == IBV_QPS_ERR) {
        vw_qp_flush(qp);
    } else if (qp->responder.reported == VW_NAK_NOT_READY) {
        queue_nak(qp, VW_NAK_SEQUENCE);
    }
}

void vw_deliver(struct vw_qp *qp, const struct vw_packet *packet, uint32_t length, uint8_t network_type) {
    const uint8_t carried = packet->flags & VW_WITH_IMMEDIATE                                 ? IBV_WC_WITH_IMM
                            : packet->type == VW_SEND && (packet->flags & VW_WITH_INVALIDATE) ? IBV_WC_WITH_INV
                                                                                              : 0;
    vw_finish_receive(
        qp, &(struct vw_completion){.byte_length = length,
                                    .immediate = carried != 0 ? packet->immediate : 0,
                                    .source_qpn = packet->source_qpn,
                                    .opcode = packet->type == VW_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
                                    .wc_flags = carried | (packet->type == VW_DATAGRAM ? IBV_WC_GRH : 0),
                                    .service_level = network_type,
                                    .solicited = packet->flags & VW_SOLICITED});
}

static bool ends_message(const struct vw_packet *request) {
    return request->offset + request->payload_bytes == request->message_bytes;
}

static enum vw_failure take_send(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    struct vw_responder *responder = &qp->responder;
    if (!vw_claim_receive(qp)) {
        return NOT_READY;
    }
    const struct vw_buffers buffers = {responder->receive_sges, (uint32_t)responder->receive.sge_count,
                                       responder->receives->pd};
    if (request->message_bytes > vw_total_bytes(buffers.list, buffers.count)) {
        return VW_FAILURE_TOO_LONG;
    }
    if (!vw_scatter(qp, buffers, request->offset, request->payload_bytes, payload)) {
        return VW_FAILURE_RECEIVE_KEY;
    }
    if (ends_message(request)) {
        if ((request->flags & VW_WITH_INVALIDATE) &&
            !vw_keys_invalidate(&qp->transport->keys, request->immediate, vw_qp_key_user(qp))) {
            return VW_FAILURE_INVALIDATE;
        }
        vw_deliver(qp, request, request->message_bytes, 0);
    }
    return VW_NO_FAILURE;
}

// It counts as delivered from just before its last bytes show.
static bool place_write(struct vw_qp *qp, const struct vw_packet *request, uint8_t *target, const uint8_t *payload) {
    enum { MOST_UNDIVIDED_BYTES = 256, TAIL_BYTES = 64 };
    const uint32_t length = request->payload_bytes;
    const uint32_t head = !ends_message(request) ? length : length > MOST_UNDIVIDED_BYTES ? length - TAIL_BYTES : 0;
    // The key may go during a long copy.
    if (head != 0 && (!vw_host_copy(qp, target, payload, head) ||
                      (head != length &&
                       vw_keys_target(&qp->transport->keys, vw_qp_key_user(qp), request, &target) != VW_NO_FAILURE))) {
        return false;
    }
    qp->transport->last_writes[qp->qpn % VW_LAST_WRITES] = vw_last_write(qp->qpn, request->psn + 1);
    if (head == length || vw_host_copy(qp, target + head, payload + head, length - head)) {
        return true;
    }
    qp->transport->last_writes[qp->qpn % VW_LAST_WRITES] = 0;
    return false;
}

static enum vw_failure take_write(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    uint8_t *target;
    const enum vw_failure failure = vw_keys_target(&qp->transport->keys, vw_qp_key_user(qp), request, &target);
    const bool notifies = (request->flags & VW_WITH_IMMEDIATE) && (failure != VW_NO_FAILURE || ends_message(request));
    const bool has_receive = notifies && vw_claim_receive(qp);
    if (failure != VW_NO_FAILURE || has_receive != notifies) {
        return failure != VW_NO_FAILURE ? failure : NOT_READY;
    }
    if (!place_write(qp, request, target, payload)) {
        return VW_FAILURE_UNMAPPED;
    }
    if (notifies) {
        vw_deliver(qp, request, request->message_bytes, 0);
    }
    return VW_NO_FAILURE;
}

VW_APART static enum vw_failure take_atomic(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    uint8_t *target = NULL;
    uint64_t found;
    const enum vw_failure failure = request->payload_bytes != sizeof(struct vw_operands)
                                        ? VW_FAILURE_MALFORMED
                                        : vw_keys_target(&qp->transport->keys, vw_qp_key_user(qp), request, &target);
    if (failure != VW_NO_FAILURE) {
        return failure;
    }
    if (!vw_host_atomic(target, request->type == VW_FETCH_ADD, *(const struct vw_operands *)payload, &found)) {
        return VW_FAILURE_UNMAPPED;
    }
    qp->responder.atomic_results[request->psn % VW_ATOMICS_IN_FLIGHT].value = found;
    qp->responder.atomic_results[request->psn % VW_ATOMICS_IN_FLIGHT].psn = request->psn;
    qp->responder.atomic_results[request->psn % VW_ATOMICS_IN_FLIGHT].valid = true;
    qp->transport->counters->bytes_received += sizeof found;
    queue_response(qp, request, found);
    return VW_NO_FAILURE;
}

static enum vw_failure take_bytes(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    struct vw_responder *responder = &qp->responder;
    if (!vw_is_chunk(request) || request->payload_bytes != vw_chunk_bytes(request)) {
        return VW_FAILURE_MALFORMED;
    }
    const enum vw_failure failure =
        request->type == VW_SEND ? take_send(qp, request, payload) : take_write(qp, request, payload);
    if (failure == VW_NO_FAILURE) {
        const bool continues = !ends_message(request) && (request->type == VW_SEND || qp->type == IBV_QPT_UC);
        responder->message_offset = continues ? request->offset + request->payload_bytes : 0;
        qp->transport->counters->bytes_received += request->payload_bytes;
        queue_ack(qp, request->psn);
    }
    return failure;
}

// On RC the chunks of a WRITE or READ stand alone, since the switch may have served the earlier ones.
static enum vw_failure execute(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    if (qp->responder.message_offset != (request->type == VW_SEND ? request->offset : 0)) {
        return VW_FAILURE_MALFORMED;
    }
    if (request->type == VW_READ) {
        queue_response(qp, request, request->address);
        return VW_NO_FAILURE;
    }
    return vw_is_atomic(request->type) ? take_atomic(qp, request, payload) : take_bytes(qp, request, payload);
}

static void accept_until(struct vw_responder *responder, uint32_t psn) {
    const uint64_t accepted = (uint64_t)responder->accepted + (psn - responder->expected);
    responder->accepted = accepted < INT32_MAX ? (uint32_t)accepted : INT32_MAX;
    responder->expected = psn;
}

// Nothing overtakes a READ, which could otherwise return what a later request wrote.
bool vw_responder_can_take(struct vw_qp *qp, const struct vw_packet *request) {
    const uint32_t most_waiting = request->type == VW_READ ? VW_READS_IN_FLIGHT - 1 : 0;
    while (qp->responder.responses > most_waiting && respond(qp) == VW_STEP_SENT) {
    }
    return qp->responder.responses <= most_waiting && qp->state != IBV_QPS_ERR;
}

static void take_next(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    struct vw_responder *responder = &qp->responder;
    if (responder->responses != 0 && !vw_responder_can_take(qp, request)) {
        if (qp->state != IBV_QPS_ERR) {
            queue_nak(qp, VW_NAK_SEQUENCE); // It leaves behind the responses.
        }
        return;
    }
    responder->reported = responder->nak_due = 0;
    const enum vw_failure failure = execute(qp, request, payload);
    if (failure == VW_NO_FAILURE) {
        accept_until(responder, request->psn + 1);
    } else if (failure == NOT_READY) {
        queue_nak(qp, VW_NAK_NOT_READY);
    } else {
        refuse(qp, failure);
    }
}

VW_APART static void take_reminder(struct vw_qp *qp, const struct vw_packet *reminder) {
    struct vw_responder *responder = &qp->responder;
    const bool lacks_it = responder->first_kept == NULL && !vw_psn_before(reminder->psn, responder->expected);
    for (struct vw_kept *kept; (kept = vw_take_kept(qp)) != NULL; vw_free_kept(qp, kept)) {
        take_next(qp, &kept->request, (const uint8_t *)(kept + 1));
        if (responder->expected == kept->request.psn && qp->state != IBV_QPS_ERR) {
            vw_put_back_kept(qp, kept);
            return;
        }
    }
    if (lacks_it || responder->has_gap) {
        responder->has_gap = false;
        queue_nak(qp, VW_NAK_SEQUENCE);
    }
}

static void take_expected(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    if (__builtin_expect(qp->responder.first_kept != NULL, 0)) {
        vw_drop_kept(qp); // Its requester has gone back after all.
    }
    take_next(qp, request, payload);
    if (__builtin_expect(qp->responder.reported == VW_NAK_NOT_READY, 0) && request->code == VW_FROM_LINK) {
        vw_keep(qp, request, payload);
    }
}

// The requester has gone back, and will ask again for all that follows.
VW_APART static void take_duplicate(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    struct vw_responder *responder = &qp->responder;
    while (responder->responses != 0 &&
           !vw_psn_before(response_at(responder, responder->responses - 1)->psn, request->psn)) {
        responder->responses--;
    }
    const uint32_t slot = request->psn % VW_ATOMICS_IN_FLIGHT;
    if (responder->expected - request->psn > responder->accepted || responder->responses == VW_READS_IN_FLIGHT) {
        queue_nak(qp, VW_NAK_LOST); // The two ends' PSNs do not match.
    } else if (request->type == VW_READ) {
        queue_response(qp, request, request->address);
    } else if (!vw_is_atomic(request->type)) {
        queue_ack(qp, request->psn);
    } else if ((request->flags & VW_SERVED) && request->code == VW_HAS_RESULT &&
               request->payload_bytes >= sizeof(uint64_t)) {
        queue_response(qp, request, *(const uint64_t *)payload);
    } else if (responder->atomic_results[slot].valid && responder->atomic_results[slot].psn == request->psn) {
        queue_response(qp, request, responder->atomic_results[slot].value);
    }
}

// UC drops a message that is incomplete or refused. Its acknowledgements only pace the sender.
VW_APART static void take_unreliable(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    struct vw_responder *responder = &qp->responder;
    if (request->psn != responder->expected || request->offset == 0) {
        responder->message_offset = 0;
    }
    const bool usable =
        request->offset == responder->message_offset && (request->type == VW_SEND || request->type == VW_WRITE);
    const enum vw_failure failure = usable ? take_bytes(qp, request, payload) : VW_FAILURE_MALFORMED;
    responder->expected = request->psn + 1;
    if (failure != VW_NO_FAILURE) {
        responder->message_offset = 0;
        queue_ack(qp, request->psn);
    }
    if (failure == VW_FAILURE_TOO_LONG || failure == VW_FAILURE_RECEIVE_KEY) {
        refuse(qp, failure);
    }
}

void vw_responder_take(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    struct vw_responder *responder = &qp->responder;
    if (__builtin_expect(!vw_state_receives(qp->state) || (qp->xrc && !vw_xrc_admits(qp, request)), 0)) {
        if (responder->nak_due == 0) {
            queue_nak(qp, VW_NAK_LOST);
        }
        return;
    }
    if (!responder->established && qp->state == IBV_QPS_RTR) {
        vw_host_raise(qp, IBV_EVENT_COMM_EST);
    }
    responder->established = true;
    if ((request->flags & VW_SERVED) && vw_psn_before(responder->expected, request->served)) {
        accept_until(responder, request->served);
    }
    if (qp->type != IBV_QPT_RC) {
        take_unreliable(qp, request, payload);
    } else if (vw_is_reminder(request)) {
        take_reminder(qp, request);
    } else if (request->psn == responder->expected) {
        take_expected(qp, request, payload);
    } else if (vw_psn_before(request->psn, responder->expected)) {
        take_duplicate(qp, request, payload);
    } else if (responder->first_kept != NULL) {
        vw_keep(qp, request, payload);
    } else if (responder->reported == 0 || (request->flags & VW_RESTART)) {
        queue_nak(qp, VW_NAK_SEQUENCE);
    }
}
