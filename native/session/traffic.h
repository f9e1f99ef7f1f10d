// Entering and leaving the session: whoever holds its lock also moves its traffic.
#ifndef VERBWAY_SESSION_TRAFFIC_H
#define VERBWAY_SESSION_TRAFFIC_H

#include "session/inbound.h"
#include "session/paths.h"

static inline void vw_enter(struct vw_session *session) {
    vw_spin_lock(&session->lock);
    vw_check_channels(session);
}

// With the lock: lets others have it for a moment, more patiently as `attempt` grows.
VW_APART void vw_let_others_in(struct vw_session *session, unsigned attempt);

// The lock, with the QP not in the middle of a copy.
static inline void vw_enter_qp(struct vw_hosted_qp *qp) {
    vw_enter(qp->session);
    for (unsigned attempt = 0; VW_UNLIKELY(qp->is_busy); attempt++) {
        vw_let_others_in(qp->session, attempt);
    }
}

// Sends what is ready, shows the completions, releases the lock and wakes whoever needs it.
void vw_leave(struct vw_session *session);

// With the lock: waits for the copies and wake-ups that run without it. No more start until vw_resume.
void vw_quiesce(struct vw_session *session);

static inline void vw_resume(struct vw_session *session) {
    session->quiescing--;
}

// Without the lock: once this returns, whatever the program may have seen arrive has been acknowledged.
void vw_finish_answers(struct vw_session *session);

// With the lock: takes packets in, answers them and sends. Returns vw_drained bits, for sending too.
unsigned vw_move_traffic(struct vw_session *session, enum vw_depth depth);

// With the lock, for a thread that is about to sleep or stop spinning: sets the bells, and deals with what came before.
// Returns vw_drained bits.
VW_APART unsigned vw_prepare_to_sleep(struct vw_session *session);

// Without the lock: one poll's share of the work. Returns whether there was any.
bool vw_poll_traffic(struct vw_session *session);
// Without the lock, after a poll that had nothing to give.
void vw_poll_found_nothing(struct vw_session *session);
// Without the lock: moves traffic until `events` has one, while that pays.
void vw_spin_for_event(struct vw_session *session, const struct vw_event_queue *events);

#endif
