#include "session/inbound.h"

#include "session/legs.h"
#include "session/paths.h"
#include "session/turns.h"
#include "session/waiting.h"
#include "transport/answers.h"
#include "transport/datagram.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/states.h"

enum {
    BATCH_PACKETS = 64,
    BATCH_BYTES = 4 * VW_CHUNK_BYTES,
    // Space and acknowledgements go back this often, so that the writer refills the ring while we empty it.
    RELEASE_BYTES = 32768,
    // A READ is small on the ring, so what it asks of a withdrawn channel has a bound of its own.
    LATE_READ_BYTES = 16 << 20,
};

// A device's error completions can overtake the event that says why.
static bool is_late_event(const struct vw_qp *qp, const struct vw_packet *event) {
    return qp->carriage == VW_ON_DEVICE && qp->state == IBV_QPS_ERR && event->code != VW_SILENT_FAILURE;
}

VW_APART static void take_event(struct vw_session *session, struct vw_hosted_qp *qp, const struct vw_packet *event) {
    const enum ibv_event_type type = event->code;
    if (type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_GID_CHANGE) {
        for (struct vw_node *at = session->event_queues.next; at != &session->event_queues; at = at->next) {
            struct vw_listener *listener = VW_CONTAINER(at, struct vw_listener, node);
            if (listener->is_context && (event->key == 0 || event->key == listener->device + 1U)) {
                vw_event_queue_push(&listener->events, (struct vw_notice){.type = type});
            }
        }
        return;
    }
    struct vw_entry *srq = event->key != 0 ? vw_table_find(&session->srqs, event->key) : NULL;
    if (srq != NULL) {
        vw_raise(&VW_CONTAINER(srq, struct vw_shared_queue, entry)->subject, type);
    } else if (qp != NULL && (type == IBV_EVENT_COMM_EST || is_late_event(&qp->core, event))) {
        vw_raise(&qp->subject, type);
    } else if (qp != NULL) {
        vw_qp_fail(&qp->core, VW_NO_FAILURE, event->code == VW_SILENT_FAILURE ? VW_NO_EVENT : (int)type);
    }
}

// An SRQ's requests complete in any order, so the id is the device's. Its completion does not say whether the message
// was solicited; a needless event is harmless, and a missing one is not.
VW_APART static void take_device_receive(struct vw_qp *qp, const struct vw_packet *received) {
    if (!vw_claim_receive(qp)) {
        return;
    }
    const bool has_immediate = received->flags & VW_WITH_IMMEDIATE;
    qp->responder.receive.wr_id = received->address;
    vw_finish_receive(
        qp, &(struct vw_completion){.byte_length = received->message_bytes,
                                    .immediate = received->immediate,
                                    .status = received->code < VW_STATUS_COUNT ? received->code : IBV_WC_GENERAL_ERR,
                                    .opcode = (uint8_t)received->key,
                                    .wc_flags = has_immediate ? IBV_WC_WITH_IMM : 0,
                                    .solicited = true});
    if (received->code != IBV_WC_SUCCESS) {
        vw_qp_fail(qp, VW_FAILURE_DEVICE, VW_NO_EVENT);
    }
}

// A poller does not run ahead of the receives that its program is about to post again. Nor does the progress thread
// drop a datagram that a polling program has had no chance to make room for.
static bool should_leave(const struct vw_hosted_qp *qp, const struct vw_packet *request, enum vw_depth depth) {
    const struct vw_session *session = qp->session;
    const bool needs_receive = request->type == VW_SEND || request->type == VW_DATAGRAM;
    if (!needs_receive || vw_next_receive(&qp->core) != NULL) {
        return false;
    }
    return qp->received_in == session->drains &&
           (depth == VW_ONE_BATCH || (qp->core.type != IBV_QPT_RC && session->attended));
}

static bool take_request(struct vw_hosted_qp *qp, struct vw_path *path, const struct vw_packet *request,
                         const uint8_t *payload, const struct vw_envelope *envelope, enum vw_depth depth) {
    struct vw_session *session = qp->session;
    if (VW_UNLIKELY(should_leave(qp, request, depth))) {
        return false;
    }
    qp->received_in = session->drains;
    session->requests_taken += request->type == VW_WRITE && request->payload_bytes <= VW_MTU_BYTES ? 1 : 2;
    session->visible_work += request->type == VW_WRITE;
    if (request->type == VW_DATAGRAM) {
        vw_take_datagram(&qp->core, request, envelope, payload);
        return true;
    }
    if (VW_UNLIKELY(qp->answer_path != path)) {
        qp->answer_path = path;
        vw_reschedule(session, &qp->responder);
    }
    // The switch takes responses whatever we leave on its ring, so waiting for that is safe, and saves a resend.
    if (VW_UNLIKELY(qp->core.responder.responses != 0) && path == &session->to_switch &&
        !vw_responder_can_take(&qp->core, request) && qp->core.state != IBV_QPS_ERR) {
        return false;
    }
    vw_responder_take(&qp->core, request, payload);
    return true;
}

static void take_answer(struct vw_hosted_qp *qp, const struct vw_packet *answer, const uint8_t *payload) {
    vw_requester_take(&qp->core, answer, payload);
    if (VW_UNLIKELY(qp->path != vw_best_path(qp)) && qp->core.type != IBV_QPT_UD) {
        vw_settle_path(qp);
    }
}

// UC and UD leave a withdrawn channel without waiting long for its reader. What they left there comes first.
static bool has_leftovers(struct vw_session *session) {
    VW_EACH_CHANNEL(channel, session, session->open_channels) {
        if (channel->state == VW_PATH_WITHDRAWN && channel->awaits_switch == 0 && vw_ring_pending(&channel->inbound)) {
            return true;
        }
    }
    return false;
}

// These return false to leave the packet on its ring.

static bool take_from_switch(struct vw_session *session, struct vw_hosted_qp *qp, const struct vw_packet *packet,
                             const uint8_t *payload, enum vw_depth depth) {
    if (packet->type == VW_EVENT) {
        take_event(session, qp, packet);
    } else if (VW_UNLIKELY(packet->type == VW_LEG)) {
        return vw_take_leg(session, qp, packet, (const struct vw_leg *)payload);
    } else if (qp == NULL || packet->epoch != qp->epoch) {
        session->transport.counters->datagrams_dropped += packet->type == VW_DATAGRAM;
    } else if (vw_is_request(packet->type)) {
        if (qp->core.type != IBV_QPT_RC && has_leftovers(session)) {
            return false;
        }
        // Once only, so that a channel's peer cannot hold up the switch's ring.
        qp->has_let_channel_go_first = !qp->has_let_channel_go_first && qp->core.type == IBV_QPT_RC &&
                                       qp->path != &session->to_switch && !vw_requester_is_answered(&qp->core) &&
                                       vw_ring_pending(&qp->path->inbound);
        if (VW_UNLIKELY(qp->has_let_channel_go_first)) {
            return false;
        }
        const size_t lead = packet->type == VW_DATAGRAM ? sizeof(struct vw_envelope) : 0;
        return take_request(qp, &session->to_switch, packet, payload + lead, (const struct vw_envelope *)payload,
                            depth);
    } else if (vw_is_answer(packet->type)) {
        if (VW_UNLIKELY(packet->type == VW_NAK && packet->code == VW_NAK_LOST)) {
            vw_stop_sending_directly(qp);
        }
        take_answer(qp, packet, payload);
    } else if (packet->type == VW_DIRECT) {
        vw_take_grant(qp, packet, (const struct vw_direct *)payload);
    } else if (packet->type == VW_RECEIVED) {
        take_device_receive(&qp->core, packet);
    } else if (packet->type == VW_HALTED) {
        vw_qp_halt(&qp->core);
    }
    return true;
}

static bool is_from_peer(const struct vw_hosted_qp *qp, const struct vw_path *channel, const struct vw_packet *packet) {
    return qp->accepts_on.path == channel && qp->accepts_on.id == channel->id && packet->epoch == qp->epoch &&
           packet->source_qpn == qp->core.peer_qpn && !(packet->flags & VW_UNRELIABLE) == (qp->core.type == IBV_QPT_RC);
}

// Whether the switch's ring, which may hold a grant or earlier datagrams, is read up to where it was at the first call.
VW_APART static bool switch_has_caught_up(struct vw_session *session, struct vw_path *channel) {
    const struct vw_ring *ring = &session->to_switch.inbound;
    if (channel->awaits_switch == 0) {
        channel->awaits_switch = ring->position + ring->size;
    }
    const bool caught_up = !vw_ring_pending(ring) || ring->position >= channel->awaits_switch;
    channel->awaits_switch = caught_up ? 0 : channel->awaits_switch;
    return caught_up;
}

static bool take_direct_datagram(struct vw_session *session, struct vw_path *channel, struct vw_hosted_qp *qp,
                                 const struct vw_packet *packet, const uint8_t *payload, enum vw_depth depth) {
    bool *is_first = NULL;
    const struct vw_envelope *envelope = qp != NULL ? vw_envelope_of(qp, channel, packet->source_qpn, &is_first) : NULL;
    if (VW_UNLIKELY(envelope == NULL || *is_first) && !switch_has_caught_up(session, channel)) {
        return false;
    }
    if (envelope == NULL || packet->payload_bytes != packet->message_bytes) {
        session->transport.counters->datagrams_dropped++;
        return true;
    }
    *is_first = false;
    return take_request(qp, channel, packet, payload, envelope, depth);
}

// An honest end enforces a withdrawal alone.
static bool is_beyond_withdrawal(struct vw_path *channel, const struct vw_packet *packet) {
    const bool is_read = packet->type == VW_READ;
    channel->late_read_bytes += is_read && vw_is_chunk(packet) ? vw_chunk_bytes(packet) : 0;
    return channel->inbound.position > channel->last_position ||
           (is_read && channel->late_read_bytes > LATE_READ_BYTES);
}

// The responses that this end has asked for do not count against the peer.
static void take_direct_answer(struct vw_path *channel, struct vw_hosted_qp *qp, struct vw_packet *answer,
                               const uint8_t *payload) {
    const uint32_t acked = qp->core.requester.acked;
    const bool was_here = qp->path == channel;
    answer->immediate = answer->type == VW_NAK ? answer->immediate : 0;
    answer->code = answer->code <= VW_NAK_LOST ? answer->code : VW_NAK_LOST;
    take_answer(qp, answer, payload);
    if (VW_UNLIKELY(channel->state != VW_PATH_OPEN) && answer->type == VW_RESPONSE && was_here &&
        qp->core.requester.acked != acked) {
        channel->last_position += 2 * (uint64_t)vw_packet_span(answer->payload_bytes);
    }
}

static bool take_from_channel(struct vw_session *session, struct vw_path *channel, struct vw_hosted_qp *qp,
                              struct vw_packet *packet, const uint8_t *payload, enum vw_depth depth) {
    packet->flags &= ~(VW_BY_REFERENCE | VW_SERVED);
    if (VW_UNLIKELY(channel->state != VW_PATH_OPEN) && is_beyond_withdrawal(channel, packet)) {
        vw_end_channel(session, channel);
        return true;
    }
    if (packet->type == VW_DATAGRAM) {
        return take_direct_datagram(session, channel, qp, packet, payload, depth);
    }
    if (VW_UNLIKELY(qp == NULL || !is_from_peer(qp, channel, packet))) {
        return qp == NULL || switch_has_caught_up(session, channel);
    }
    if (vw_is_request(packet->type)) {
        // A UC sender that tires of waiting changes its path with packets still out. They must not come out of order.
        const struct vw_responder *responder = &qp->core.responder;
        if (VW_UNLIKELY(qp->core.type == IBV_QPT_UC && packet->psn != responder->expected)) {
            if (responder->established && vw_psn_before(packet->psn, responder->expected)) {
                return true;
            }
            if (!switch_has_caught_up(session, channel)) {
                return false;
            }
        }
        return take_request(qp, channel, packet, payload, NULL, depth);
    }
    if (vw_is_answer(packet->type)) {
        take_direct_answer(channel, qp, packet, payload);
    }
    return true;
}

static void release(struct vw_session *session, struct vw_path *path) {
    if (vw_ring_release(&path->inbound)) {
        vw_touch(session, path, VW_WAKE_ROOM);
    }
}

VW_PER_MESSAGE VW_APART unsigned vw_drain(struct vw_session *session, struct vw_path *path, enum vw_depth depth) {
    struct vw_ring *ring = &path->inbound;
    if (!vw_ring_pending(ring) || path->is_draining) {
        return path->is_draining ? VW_LEFT_SOME : 0;
    }
    const uint64_t start = ring->position;
    const uint64_t end = start + (depth == VW_ONE_BATCH ? BATCH_BYTES : ring->size);
    bool taken = true;
    struct vw_packet packet;
    enum vw_peek found = VW_PEEK_EMPTY;
    path->is_draining = true;
    unsigned count = 0;
    for (; taken && ring->position < end && (depth != VW_ONE_BATCH || count < BATCH_PACKETS) &&
           (found = vw_ring_peek(ring, &packet)) == VW_PEEK_PACKET;
         count++) {
        if (ring->position - ring->consumed >= RELEASE_BYTES) {
            release(session, path);
            vw_answer(session);
            vw_wake_peers(session);
        }
        const uint8_t *payload = vw_ring_payload(ring, &packet);
        __builtin_prefetch(vw_ring_at(ring, ring->position + (count != 0 ? VW_PREFETCH_BYTES : 0)));
        struct vw_hosted_qp *qp = vw_find_qp(session, packet.destination_qpn);
        taken = (qp == NULL || !qp->is_busy) &&
                (path == &session->to_switch ? take_from_switch(session, qp, &packet, payload, depth)
                                             : take_from_channel(session, path, qp, &packet, payload, depth));
        if (taken) {
            vw_ring_consume(ring, &packet);
        }
    }
    path->is_draining = false;
    if (found == VW_PEEK_EMPTY) {
        vw_caught_up(session, path, count);
    }
    if (VW_UNLIKELY(found == VW_PEEK_CORRUPT) && path != &session->to_switch) {
        vw_end_channel(session, path);
    }
    release(session, path);
    return (ring->position != start ? VW_TOOK_SOME : 0) | (taken ? 0 : VW_LEFT_SOME);
}

unsigned vw_drain_all(struct vw_session *session, enum vw_depth depth) {
    session->drains++;
    unsigned drained = vw_drain(session, &session->to_switch, depth);
    VW_EACH_CHANNEL(channel, session, session->open_channels) {
        drained |= channel->state != VW_PATH_CLOSED ? vw_drain(session, channel, depth) : 0;
    }
    return drained;
}
