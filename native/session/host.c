// The library as the transport's host. Every function here is called with the session's lock held.
#include "transport/host.h"

#include "client/client.h"
#include "client/clock.h"
#include "memory/guard.h"
#include "session/completions.h"
#include "session/paths.h"
#include "session/waiting.h"

// A shorter copy takes less time than giving up the lock and getting it back.
enum { UNLOCKED_COPY_BYTES = 8192 };

uint64_t vw_host_now(struct vw_qp *qp) {
    (void)qp;
    return vw_now_ns();
}

VW_APART void vw_host_set_timer(struct vw_qp *core, uint64_t when) {
    struct vw_hosted_qp *qp = vw_hosted(core);
    struct vw_node *timers = &qp->session->timers;
    if (vw_node_is_linked(&qp->timer) && qp->timer_at <= when) {
        return;
    }
    vw_node_unlink(&qp->timer);
    qp->timer_at = when;
    struct vw_node *earlier = timers->previous;
    while (earlier != timers && VW_CONTAINER(earlier, struct vw_hosted_qp, timer)->timer_at > when) {
        earlier = earlier->previous;
    }
    vw_node_insert_before(earlier->next, &qp->timer);
    qp->session->thread_is_needed |= earlier == timers;
}

// NULL while the QP's earlier packets must be answered first.
static struct vw_outlet *choose_outlet(struct vw_hosted_qp *qp, const struct vw_packet *packet, bool *must_wait) {
    if (!vw_is_request(packet->type)) {
        return qp->answer_path->outlets[VW_LANE_ANSWERS];
    }
    if (packet->type != VW_DATAGRAM) {
        return qp->path == vw_best_path(qp) || vw_settle_path(qp) ? qp->path->outlets[VW_LANE_REQUESTS] : NULL;
    }
    struct vw_path *path = vw_datagram_path(qp, packet, must_wait);
    if (path != qp->path) {
        vw_set_path(qp, path);
    }
    return *must_wait && path == &qp->session->to_switch ? NULL : path->outlets[VW_LANE_DATAGRAMS];
}

VW_APART static void repeat_acknowledgement(struct vw_hosted_qp *qp, struct vw_ring *ring) {
    struct vw_packet ack = vw_qp_packet(&qp->core, VW_ACK, qp->acked_psn);
    ack.epoch = qp->peer_epoch;
    qp->acked_by_switch = false;
    if (qp->core.type == IBV_QPT_RC && vw_ring_has_room(ring, &ack)) {
        vw_ring_show(vw_ring_reserve(ring, 0), &ack);
    }
}

uint8_t *vw_host_reserve(struct vw_qp *core, const struct vw_packet *packet) {
    struct vw_hosted_qp *qp = vw_hosted(core);
    bool must_wait = false;
    struct vw_outlet *outlet = qp->outlet = choose_outlet(qp, packet, &must_wait);
    if (VW_UNLIKELY(outlet == NULL || must_wait)) {
        return NULL;
    }
    if (VW_UNLIKELY(qp->acked_by_switch) && outlet->path != &qp->session->to_switch && vw_is_request(packet->type)) {
        repeat_acknowledgement(qp, &outlet->ring);
    }
    // Small packets would keep a large one from ever fitting, so all wait their turn.
    const bool jumps_queue = vw_node_is_linked(&outlet->waiting) && outlet->admitted != core &&
                             (packet->payload_bytes != 0 || vw_is_request(packet->type));
    if (VW_UNLIKELY(jumps_queue || !vw_ring_has_room(&outlet->ring, packet))) {
        return NULL;
    }
    return vw_ring_reserve(&outlet->ring, packet->payload_bytes);
}

static void count_direct(struct vw_hosted_qp *qp, const struct vw_packet *request) {
    struct vw_counters *counters = qp->session->transport.counters;
    if (VW_UNLIKELY(request->psn != qp->core.requester.highest_sent)) {
        counters->retransmissions++;
        return;
    }
    // A message counts with its last chunk, as on the switch, for it may begin on one path and end on the other.
    const uint32_t left = request->message_bytes - (request->type == VW_DATAGRAM ? 0 : request->offset);
    counters->operations_posted += left <= VW_CHUNK_BYTES;
    counters->bytes_posted += left < VW_CHUNK_BYTES ? left : VW_CHUNK_BYTES;
}

static bool was_counted(const struct vw_hosted_qp *qp, const struct vw_packet *packet) {
    return VW_UNLIKELY(packet->psn - qp->counted_psn < qp->counted_packets) && vw_is_request(packet->type) &&
           packet->psn != qp->core.requester.highest_sent;
}

bool vw_host_send(struct vw_qp *core, struct vw_packet *packet, uint8_t *payload) {
    struct vw_hosted_qp *qp = vw_hosted(core);
    struct vw_session *session = qp->session;
    struct vw_path *path = qp->outlet->path;
    const bool is_direct = path != &session->to_switch;
    uint32_t reasons = vw_reasons_to_ring(qp, packet, is_direct);
    packet->epoch = is_direct ? qp->peer_epoch : qp->epoch;
    if (!is_direct && was_counted(qp, packet)) {
        packet->code = VW_COUNTED;
    }
    vw_ring_show(payload, packet);
    if (packet->type == VW_ACK) {
        qp->acked_by_switch = !is_direct;
        qp->acked_psn = packet->psn;
    }
    if (is_direct && vw_is_request(packet->type)) {
        count_direct(qp, packet);
        if (packet->type != VW_DATAGRAM) {
            path->awaited = path->outlet.ring.position;
        }
    }
    vw_touch(session, path, reasons);
    return !is_direct || packet->type != VW_DATAGRAM;
}

__attribute__((cold)) static bool explain_fault(void) {
    vw_explain("registered memory was unmapped or protected while in use; deregister a region before freeing it");
    return false;
}

VW_APART static bool copy_unlocked(struct vw_hosted_qp *qp, void *to, const void *from, uint32_t length) {
    struct vw_session *session = qp->session;
    qp->is_busy = true;
    session->outside++;
    session->copies++;
    vw_spin_unlock(&session->lock);
    const bool copied = vw_guarded_copy(to, from, length);
    if (VW_UNLIKELY(!vw_spin_claim(&session->lock))) {
        session->copies_ended++; // The holder may be waiting to unmap.
        vw_spin_lock_contended(&session->lock);
        session->copies_ended--;
    }
    session->copies--;
    session->outside--;
    qp->is_busy = false;
    if (VW_UNLIKELY(qp->was_skipped)) {
        qp->was_skipped = false;
        vw_schedule(session, &qp->requester);
        vw_schedule(session, &qp->responder);
    }
    return copied;
}

bool vw_host_copy(struct vw_qp *core, void *to, const void *from, uint32_t length) {
    struct vw_hosted_qp *qp = vw_hosted(core);
    // Another thread would show the waiting completions without their acknowledgements.
    const bool locked = length < UNLOCKED_COPY_BYTES || qp->session->unrevealed != NULL || qp->session->quiescing != 0;
    return (locked ? vw_guarded_copy(to, from, length) : copy_unlocked(qp, to, from, length)) || explain_fault();
}

bool vw_host_atomic(void *target, bool adds, struct vw_operands operands, uint64_t *found) {
    return (adds ? vw_guarded_fetch_add(target, operands.compare_add, found)
                 : vw_guarded_compare_swap(target, operands.compare_add, operands.swap, found)) ||
           explain_fault();
}

void vw_host_wake_requester(struct vw_qp *core) {
    vw_schedule(vw_hosted(core)->session, &vw_hosted(core)->requester);
}

void vw_host_wake_responder(struct vw_qp *core) {
    vw_schedule(vw_hosted(core)->session, &vw_hosted(core)->responder);
}

void vw_host_complete(struct vw_qp *core, const struct vw_completion *completion) {
    struct vw_hosted_qp *qp = vw_hosted(core);
    if (VW_UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
        core->transport->counters->errors[completion->status]++;
    }
    if (VW_UNLIKELY(!vw_cq_add(completion->is_receive ? qp->receive_cq : qp->send_cq, core, completion))) {
        qp->has_overrun = true; // It fails at its next turn, when the transport is not in the middle of something.
        vw_reschedule(qp->session, &qp->responder);
    }
}

VW_APART void vw_host_raise(struct vw_qp *core, enum ibv_event_type event) {
    if (core->xrc == VW_XRC_LEG && event != IBV_EVENT_SRQ_LIMIT_REACHED) {
        return; // The router tells all who hold its target.
    }
    // A program that hears of the last request must find its completion.
    vw_reveal_completions(vw_hosted(core)->session);
    vw_raise(event == IBV_EVENT_SRQ_LIMIT_REACHED
                 ? &VW_CONTAINER(core->responder.receives, struct vw_shared_queue, receives)->subject
                 : &vw_hosted(core)->subject,
             event);
}

void vw_host_changed(struct vw_qp *core, enum vw_failure failure) {
    struct vw_hosted_qp *qp = vw_hosted(core);
    if (core->xrc == VW_XRC_INITIATOR) {
        vw_follow_leg(qp);
    }
    vw_publish_status(qp);
    if (core->state == IBV_QPS_ERR) {
        qp->unreported = failure;
        vw_settle_path(qp);
        vw_reschedule(qp->session, &qp->requester);
        vw_reschedule(qp->session, &qp->responder);
    }
}
