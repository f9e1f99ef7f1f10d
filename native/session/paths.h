// Which path a QP's packets take, and which packets it takes from a direct channel. All need the session's lock.
//
// A requester changes its path only while none of its packets is out, and answers go the way that the request came. So
// nothing is lost or overtaken when a channel comes or goes.
#ifndef VERBWAY_SESSION_PATHS_H
#define VERBWAY_SESSION_PATHS_H

#include "session/state.h"

static inline bool vw_grant_is_open(struct vw_grant grant) {
    return grant.path != NULL && grant.path->id == grant.id && grant.path->state == VW_PATH_OPEN;
}

// Unreliable traffic does not wait for ever for a channel's reader: the switch drops what finds no room.
// For a QP that has found no room on `channel`: starts the wait, and returns whether it is over.
bool vw_await_reader(struct vw_hosted_qp *qp, struct vw_path *channel);
// Whether that wait is over, and the reader has still taken nothing.
bool vw_reader_is_stuck(struct vw_hosted_qp *qp, struct vw_path *channel);

static inline struct vw_path *vw_best_path(struct vw_hosted_qp *qp) {
    struct vw_path *channel = qp->sends_on.path;
    const bool is_usable = vw_grant_is_open(qp->sends_on) &&
                           !(VW_UNLIKELY(qp->core.type == IBV_QPT_UC) && vw_reader_is_stuck(qp, channel));
    return is_usable ? channel : &qp->session->to_switch;
}

// Shows the router its state, access flags and path.
void vw_publish_status(struct vw_hosted_qp *qp);
VW_APART void vw_set_path(struct vw_hosted_qp *qp, struct vw_path *path);
// Puts a connected QP on its best path if it may move now. Returns whether it is there.
VW_APART bool vw_settle_path(struct vw_hosted_qp *qp);
// For a QP that is reset or destroyed.
void vw_forget_paths(struct vw_hosted_qp *qp);

// The path for a datagram. `*must_wait`: not before its earlier ones have gone, or there is room on that path.
struct vw_path *vw_datagram_path(struct vw_hosted_qp *qp, const struct vw_packet *datagram, bool *must_wait);
// The addresses of a datagram that came on a channel, or NULL if its sender has no grant. `**is_first` holds until the
// caller clears it.
const struct vw_envelope *vw_envelope_of(struct vw_hosted_qp *qp, const struct vw_path *channel, uint32_t source_qpn,
                                         bool **is_first);

// Takes the switch's VW_DIRECT.
VW_APART void vw_take_grant(struct vw_hosted_qp *qp, const struct vw_packet *packet, const struct vw_direct *direct);

// Gives an XRC initiator the grant for its present leg, if there is one.
VW_APART void vw_follow_leg(struct vw_hosted_qp *qp);
// Its peer may be gone, and only the switch would say so again.
VW_APART void vw_stop_sending_directly(struct vw_hosted_qp *qp);

// Marks the channels that the router no longer grants. The progress thread opens the new ones.
VW_APART void vw_review_channels(struct vw_session *session);
void vw_withdraw_channel(struct vw_session *session, struct vw_path *channel);
// Does what is due on a withdrawn channel.
VW_APART void vw_wind_down(struct vw_session *session, struct vw_path *channel);

static inline void vw_check_channels(struct vw_session *session) {
    if (VW_UNLIKELY(__atomic_load_n(&session->port->board.channel_changes, __ATOMIC_ACQUIRE) !=
                    session->channel_changes)) {
        vw_review_channels(session);
    }
}

static inline void vw_end_channel(struct vw_session *session, struct vw_path *channel) {
    channel->state = VW_PATH_ENDED;
    session->thread_is_needed = true;
}

#endif
