#include "session/turns.h"

#include "session/completions.h"
#include "session/paths.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/states.h"

enum { TURN_BYTES = 2 * VW_CHUNK_BYTES, TURNS_AT_ONCE = 8 };

static struct vw_hosted_qp *owner_of(struct vw_half *half) {
    return half->is_responder ? VW_CONTAINER(half, struct vw_hosted_qp, responder)
                              : VW_CONTAINER(half, struct vw_hosted_qp, requester);
}

static struct vw_half *take_first(struct vw_node *list) {
    struct vw_half *half = (struct vw_half *)list->next;
    vw_node_unlink(&half->node);
    return half;
}

bool vw_tell_engine(struct vw_session *session, const struct vw_packet *packet, const struct vw_sge *sges) {
    struct vw_ring *ring = &session->lanes[VW_LANE_ANSWERS].ring;
    if (!vw_ring_has_room(ring, packet)) {
        return false;
    }
    uint8_t *payload = vw_ring_reserve(ring, packet->payload_bytes);
    for (uint32_t i = 0; i < packet->payload_bytes / sizeof *sges; i++) {
        ((struct vw_sge *)payload)[i] = sges[i];
    }
    vw_ring_show(payload, packet);
    vw_touch(session, &session->to_switch, VW_WAKE_PACKET);
    return true;
}

// With no outlet, it waits for an answer instead.
VW_APART static void wait_for_room(struct vw_hosted_qp *qp, struct vw_half *half, bool keeps_place) {
    struct vw_outlet *outlet = qp->outlet;
    if (outlet == NULL || (vw_node_is_linked(&half->node) && half->is_responder)) {
        return;
    }
    vw_node_unlink(&half->node);
    vw_node_insert_before(keeps_place ? outlet->waiting.next : &outlet->waiting, &half->node);
    if (!vw_node_is_linked(&outlet->blocked)) {
        vw_node_insert_before(&qp->session->blocked, &outlet->blocked);
    }
}

static enum vw_step step_responder(struct vw_hosted_qp *qp) {
    if (VW_UNLIKELY(qp->has_overrun)) {
        vw_qp_fail(&qp->core, VW_FAILURE_OVERRUN, IBV_EVENT_QP_FATAL);
        qp->has_overrun = false;
    }
    if (VW_UNLIKELY(qp->unreported != VW_NO_FAILURE)) {
        struct vw_packet report = vw_qp_packet(&qp->core, VW_FAILED, 0);
        report.code = qp->unreported;
        report.epoch = qp->epoch;
        if (!vw_tell_engine(qp->session, &report, NULL)) {
            qp->outlet = &qp->session->lanes[VW_LANE_ANSWERS];
            return VW_STEP_NO_ROOM;
        }
        qp->unreported = VW_NO_FAILURE;
    }
    return vw_responder_step(&qp->core);
}

// For a half that is on no list. Returns the packets sent.
static inline unsigned take_turn(struct vw_hosted_qp *qp, struct vw_half *half, bool is_first_in_line) {
    const bool is_responder = half == &qp->responder;
    if (VW_UNLIKELY(qp->is_busy)) {
        qp->was_skipped = true;
        return 0;
    }
    unsigned packets = 0;
    enum vw_step step;
    for (uint64_t start = 0;
         (step = is_responder ? step_responder(qp) : vw_requester_step(&qp->core)) == VW_STEP_SENT;) {
        const uint64_t position = qp->outlet != NULL ? qp->outlet->ring.position : 0;
        start = packets++ == 0 ? position : start;
        if (!is_responder && qp->core.requester.next == qp->core.requester.queue.posted) {
            step = VW_STEP_IDLE;
            break;
        }
        if (position - start >= TURN_BYTES) {
            break;
        }
    }
    if (step == VW_STEP_NO_ROOM) {
        wait_for_room(qp, half, is_first_in_line && packets == 0);
        if (qp->core.type == IBV_QPT_UC && qp->path != &qp->session->to_switch && !half->is_responder &&
            qp->outlet != NULL && vw_await_reader(qp, qp->path)) {
            vw_host_set_timer(&qp->core, vw_host_now(&qp->core));
        }
    } else if (step == VW_STEP_SENT && !vw_node_is_linked(&half->node)) {
        vw_node_insert_before(&qp->session->ready, &half->node);
    }
    const bool has_unsent = vw_requester_has_unsent(&qp->core);
    if (has_unsent != qp->has_unsent) {
        qp->session->unsent_qps += has_unsent ? 1U : -1U;
        qp->has_unsent = has_unsent;
    }
    if (VW_UNLIKELY(qp->path->state != VW_PATH_OPEN)) {
        vw_settle_path(qp);
    }
    return packets;
}

void vw_answer(struct vw_session *session) {
    while (vw_node_is_linked(&session->answering)) {
        struct vw_half *half = take_first(&session->answering);
        struct vw_hosted_qp *qp = owner_of(half);
        if (qp->core.responder.responses == 0 || qp->is_busy) {
            take_turn(qp, half, false);
        } else {
            vw_responder_acknowledge(&qp->core);
            vw_node_insert_before(&session->ready, &half->node);
        }
    }
    vw_reveal_completions(session);
}

void vw_send_posted(struct vw_hosted_qp *qp) {
    if (!vw_node_is_linked(&qp->requester.node)) {
        take_turn(qp, &qp->requester, false);
    }
}

// One turn for the first in line at each outlet. Lists can change in a turn, so the outlets rotate rather than be
// walked.
static unsigned serve_blocked(struct vw_session *session) {
    unsigned outlets = 0;
    unsigned packets = 0;
    for (const struct vw_node *at = session->blocked.next; at != &session->blocked; at = at->next) {
        outlets++;
    }
    for (; outlets != 0 && vw_node_is_linked(&session->blocked); outlets--) {
        struct vw_outlet *outlet = VW_CONTAINER(session->blocked.next, struct vw_outlet, blocked);
        vw_node_unlink(&outlet->blocked);
        // Those with little to send do not use up the turn.
        for (bool again = true; again && vw_node_is_linked(&outlet->waiting);) {
            struct vw_half *half = take_first(&outlet->waiting);
            outlet->admitted = &owner_of(half)->core;
            packets += take_turn(owner_of(half), half, true);
            outlet->admitted = NULL;
            again = !vw_node_is_linked(&half->node);
        }
        if (vw_node_is_linked(&outlet->waiting) && !vw_node_is_linked(&outlet->blocked)) {
            vw_node_insert_before(&session->blocked, &outlet->blocked);
        }
    }
    return packets;
}

bool vw_take_turns(struct vw_session *session) {
    unsigned total = 0;
    for (unsigned turns = 0; turns < TURNS_AT_ONCE;) {
        unsigned packets = vw_node_is_linked(&session->blocked) ? serve_blocked(session) : 0;
        if (vw_node_is_linked(&session->ready)) {
            struct vw_half *half = take_first(&session->ready);
            packets += take_turn(owner_of(half), half, false);
            turns += session->ready.previous == &half->node;
        } else if (packets == 0) {
            break;
        } else {
            turns++;
        }
        total += packets;
    }
    session->visible_work += total;
    return total != 0;
}
