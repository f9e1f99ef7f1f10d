#include "session/paths.h"

#include <stdlib.h>

#include "transport/requester.h"

enum {
    // UC and UD wait this long for a reader that takes nothing, and then leave the matter to the switch.
    READER_PATIENCE_NS = 200000000,
    CHANNEL_WINDOW_BYTES = 4 * VW_CHANNEL_RING_BYTES,
};

// The grant for datagrams between a UD QP and one other, in one direction; or for one leg of an XRC initiator.
struct shortcut {
    struct vw_entry entry;
    struct vw_grant grant;
    uint32_t address_handle;
    bool is_unused;
    struct vw_envelope envelope;
    uint8_t peer_epoch; // These two: for a leg.
    bool has_lapsed;
};

static struct shortcut *find_shortcut(const struct vw_hosted_qp *qp, uint32_t peer_qpn, enum vw_direct_step step) {
    return (struct shortcut *)vw_table_find(&qp->shortcuts, peer_qpn << 2 | step);
}

void vw_publish_status(struct vw_hosted_qp *qp) {
    const uint32_t access = qp->core.attributes.qp_access_flags & ~(uint32_t)IBV_ACCESS_LOCAL_WRITE;
    const uint32_t direct = qp->path != &qp->session->to_switch ? VW_STATUS_DIRECT : 0;
    __atomic_store_n(qp->status, (uint8_t)(qp->core.state | direct | access << VW_STATUS_ACCESS_SHIFT),
                     __ATOMIC_RELEASE);
}

void vw_set_path(struct vw_hosted_qp *qp, struct vw_path *path) {
    struct vw_path *left = qp->path;
    const bool is_direct = path != &qp->session->to_switch;
    // A UD QP's path is only that of its latest datagram, and it expects nothing back.
    const uint32_t counts = qp->core.type != IBV_QPT_UD;
    if (left != NULL && left != &qp->session->to_switch) {
        qp->counted_psn = qp->core.requester.acked;
        qp->counted_packets = qp->core.requester.highest_sent - qp->counted_psn;
    }
    qp->path = path;
    qp->core.requester.restarting = true;
    path->senders += counts;
    qp->core.window = qp->core.carriage == VW_ON_DEVICE ? VW_DEVICE_WINDOW_BYTES
                      : is_direct                       ? CHANNEL_WINDOW_BYTES
                                                        : VW_SWITCH_WINDOW_BYTES;
    vw_publish_status(qp);
    if (left != NULL && (left->senders -= counts) == 0) {
        vw_wind_down(qp->session, left);
    }
}

bool vw_settle_path(struct vw_hosted_qp *qp) {
    struct vw_path *best = vw_best_path(qp);
    if (qp->path != best && (vw_requester_is_answered(&qp->core) || !vw_qp_sends(&qp->core))) {
        vw_set_path(qp, best);
    }
    return qp->path == best;
}

static void drop_shortcuts(struct vw_hosted_qp *qp, const struct vw_entry *kept) {
    for (struct vw_entry *at = vw_table_next(&qp->shortcuts, NULL); at != NULL;) {
        struct vw_entry *dying = at;
        at = vw_table_next(&qp->shortcuts, at);
        if (dying != kept) {
            vw_table_remove(&qp->shortcuts, dying);
            free(dying);
        }
    }
}

void vw_follow_leg(struct vw_hosted_qp *qp) {
    const struct shortcut *leg = (struct shortcut *)vw_table_find(&qp->shortcuts, qp->core.peer_qpn);
    qp->accepts_on = leg != NULL ? leg->grant : (struct vw_grant){0};
    qp->sends_on = leg != NULL && !leg->has_lapsed ? leg->grant : (struct vw_grant){0};
    qp->peer_epoch = leg != NULL ? leg->peer_epoch : 0;
    vw_settle_path(qp);
}

void vw_stop_sending_directly(struct vw_hosted_qp *qp) {
    qp->sends_on = (struct vw_grant){0};
    if (qp->core.xrc != VW_XRC_INITIATOR) {
        return;
    }
    // The switch does not say which leg it is. Those that are still there earn their grants again.
    struct vw_entry *present = vw_table_find(&qp->shortcuts, qp->core.peer_qpn);
    drop_shortcuts(qp, present);
    if (present != NULL) {
        ((struct shortcut *)present)->has_lapsed = true;
    }
}

void vw_forget_paths(struct vw_hosted_qp *qp) {
    qp->sends_on = qp->accepts_on = (struct vw_grant){0};
    qp->answer_path = &qp->session->to_switch;
    vw_set_path(qp, qp->answer_path);
    qp->counted_packets = 0;
    drop_shortcuts(qp, NULL);
    vw_table_release(&qp->shortcuts);
    vw_table_init(&qp->shortcuts);
}

bool vw_reader_is_stuck(struct vw_hosted_qp *qp, struct vw_path *channel) {
    struct vw_ring *ring = &channel->outlet.ring;
    if (channel->stuck_since != 0 && ring->position - vw_ring_unread(ring) != channel->stuck_position) {
        channel->stuck_since = 0;
    }
    return channel->stuck_since != 0 && vw_host_now(&qp->core) - channel->stuck_since >= READER_PATIENCE_NS;
}

bool vw_await_reader(struct vw_hosted_qp *qp, struct vw_path *channel) {
    if (vw_reader_is_stuck(qp, channel)) {
        return true;
    }
    if (channel->stuck_since == 0) {
        channel->stuck_position = channel->outlet.ring.consumed;
        channel->stuck_since = vw_host_now(&qp->core);
    }
    vw_host_set_timer(&qp->core, channel->stuck_since + READER_PATIENCE_NS);
    return false;
}

struct vw_path *vw_datagram_path(struct vw_hosted_qp *qp, const struct vw_packet *datagram, bool *must_wait) {
    struct shortcut *shortcut = find_shortcut(qp, datagram->destination_qpn, VW_DIRECT_SEND);
    struct vw_path *channel = shortcut != NULL ? shortcut->grant.path : NULL;
    *must_wait = false;
    if (channel == NULL || shortcut->address_handle != datagram->offset || channel->id != shortcut->grant.id) {
        return &qp->session->to_switch;
    }
    if (channel->state != VW_PATH_OPEN) {
        *must_wait = channel->state == VW_PATH_WITHDRAWN && vw_ring_unread(&channel->outlet.ring) != 0 &&
                     !vw_await_reader(qp, channel);
        return *must_wait ? channel : &qp->session->to_switch;
    }
    if (shortcut->is_unused && !vw_requester_is_answered(&qp->core)) {
        *must_wait = true;
        return &qp->session->to_switch;
    }
    shortcut->is_unused = false;
    return vw_ring_has_room(&channel->outlet.ring, datagram) || !vw_await_reader(qp, channel) ? channel
                                                                                              : &qp->session->to_switch;
}

const struct vw_envelope *vw_envelope_of(struct vw_hosted_qp *qp, const struct vw_path *channel, uint32_t source_qpn,
                                         bool **is_first) {
    struct shortcut *shortcut = find_shortcut(qp, source_qpn & VW_MULTICAST_QPN, VW_DIRECT_ACCEPT);
    if (shortcut == NULL || source_qpn > VW_MULTICAST_QPN || shortcut->grant.path != channel ||
        shortcut->grant.id != channel->id) {
        return NULL;
    }
    *is_first = &shortcut->is_unused;
    return &shortcut->envelope;
}

void vw_take_grant(struct vw_hosted_qp *qp, const struct vw_packet *packet, const struct vw_direct *direct) {
    const struct vw_grant grant = {&qp->session->channels[direct->slot % VW_MAX_CHANNELS], direct->channel};
    const bool is_for_leg = qp->core.xrc == VW_XRC_INITIATOR;
    if (qp->core.type != IBV_QPT_UD && !is_for_leg) {
        *(packet->code == VW_DIRECT_SEND ? &qp->sends_on : &qp->accepts_on) = grant;
        qp->peer_epoch = (uint8_t)direct->peer_epoch;
        vw_settle_path(qp);
        return;
    }
    if (is_for_leg && packet->code != VW_DIRECT_SEND) {
        return; // No answer comes before it has sent.
    }
    const uint32_t key = is_for_leg ? packet->source_qpn : packet->source_qpn << 2 | packet->code;
    struct shortcut *shortcut = (struct shortcut *)vw_table_find(&qp->shortcuts, key);
    if (shortcut == NULL && (shortcut = malloc(sizeof *shortcut)) != NULL) {
        vw_table_insert(&qp->shortcuts, &shortcut->entry, key);
    }
    if (shortcut != NULL) {
        *shortcut = (struct shortcut){
            shortcut->entry, grant, direct->address_handle, true, direct->envelope, (uint8_t)direct->peer_epoch, false};
    }
    if (is_for_leg) {
        vw_follow_leg(qp);
    }
}

void vw_wind_down(struct vw_session *session, struct vw_path *channel) {
    if (channel->state != VW_PATH_WITHDRAWN || channel->senders != 0) {
        return;
    }
    uint32_t *done = channel->header->done;
    if (__atomic_load_n(&done[channel->side], __ATOMIC_RELAXED) == 0) {
        __atomic_store_n(&done[channel->side], 1, __ATOMIC_SEQ_CST);
        vw_touch(session, channel, VW_WAKE_URGENT);
    }
    if (__atomic_load_n(&done[!channel->side], __ATOMIC_SEQ_CST) != 0) {
        vw_end_channel(session, channel);
    }
}

void vw_withdraw_channel(struct vw_session *session, struct vw_path *channel) {
    channel->state = VW_PATH_WITHDRAWN;
    // An honest peer has at most a ring of requests under way, among its answers to ours.
    channel->last_position = channel->inbound.position + 2 * VW_CHANNEL_RING_BYTES;
    for (struct vw_hosted_qp *qp = NULL; (qp = vw_next_qp(session, qp)) != NULL;) {
        if (qp->path == channel && qp->is_busy) {
            qp->was_skipped = true;
        } else if (qp->path == channel) {
            vw_settle_path(qp);
            vw_reschedule(session, &qp->requester);
        }
    }
    vw_wind_down(session, channel);
}

void vw_review_channels(struct vw_session *session) {
    const struct vw_board *board = &session->port->board;
    session->channel_changes = __atomic_load_n(&board->channel_changes, __ATOMIC_ACQUIRE);
    for (uint32_t slot = 0; slot < VW_MAX_CHANNELS; slot++) {
        struct vw_path *channel = &session->channels[slot];
        if (channel->state == VW_PATH_OPEN && !(session->inherited_channels >> slot & 1) &&
            __atomic_load_n(&board->channels[slot], __ATOMIC_RELAXED) != channel->id) {
            vw_withdraw_channel(session, channel);
        }
    }
}
