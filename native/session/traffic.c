#include "session/traffic.h"

#include "client/syscalls.h"
#include "session/completions.h"
#include "session/turns.h"
#include "session/waiting.h"

void vw_let_others_in(struct vw_session *session, unsigned attempt) {
    vw_answer(session);
    vw_wake_peers(session);
    vw_spin_unlock(&session->lock);
    vw_back_off(attempt);
    vw_spin_lock(&session->lock);
}

void vw_quiesce(struct vw_session *session) {
    session->quiescing++;
    for (unsigned attempt = 0; session->outside != 0; attempt++) {
        vw_let_others_in(session, attempt);
    }
}

static inline bool has_turns(const struct vw_session *session) {
    return vw_node_is_linked(&session->ready) || vw_node_is_linked(&session->blocked);
}

static inline bool send_all(struct vw_session *session) {
    bool sent = false;
    do {
        vw_answer(session);
        sent |= has_turns(session) && vw_take_turns(session);
    } while (VW_UNLIKELY(vw_node_is_linked(&session->answering) || session->unrevealed != NULL));
    return sent;
}

unsigned vw_move_traffic(struct vw_session *session, enum vw_depth depth) {
    if (vw_session_failed(session)) {
        return 0;
    }
    session->is_polling = true;
    unsigned drained = vw_drain_all(session, depth);
    drained |= send_all(session) ? VW_TOOK_SOME : 0;
    session->is_polling = false;
    if (depth == VW_EVERYTHING) {
        vw_settle_bell(session);
    }
    return drained;
}

unsigned vw_prepare_to_sleep(struct vw_session *session) {
    unsigned drained;
    do {
        vw_set_bells(session, vw_reasons_to_wake(session));
        drained = vw_move_traffic(session, VW_EVERYTHING);
    } while (vw_reasons_to_wake(session) & ~session->wanted);
    return drained;
}

// A woken thread needs the lock at once, and may take this CPU. So it is woken once the lock is free.
VW_APART static void unlock_and_wake(struct vw_session *session) {
    enum { MOST_AT_ONCE = 8 };
    struct vw_subject *subjects[MOST_AT_ONCE];
    unsigned count = 0;
    for (struct vw_cq *cq; (cq = session->announcing) != NULL; session->announcing = cq->next_announcing) {
        for (; cq->announcements != 0; cq->announcements--) {
            if (count < MOST_AT_ONCE && session->quiescing == 0) {
                subjects[count++] = &cq->notifications;
            } else {
                vw_raise(&cq->notifications, 0);
            }
        }
    }
    const bool wakes_thread = session->thread_is_needed;
    session->thread_is_needed = false;
    session->outside++;
    vw_spin_unlock(&session->lock);
    for (unsigned i = 0; i < count; i++) {
        vw_raise(subjects[i], 0);
    }
    if (wakes_thread) {
        const uint64_t one = 1;
        syscall(SYS_write, session->progress_wakeup, &one, sizeof one);
    }
    session->outside--;
}

static inline void finish(struct vw_session *session) {
    if (VW_UNLIKELY(vw_reasons_to_wake(session) & ~session->wanted)) {
        session->thread_is_needed |= (vw_prepare_to_sleep(session) & VW_LEFT_SOME) != 0;
    }
    session->thread_is_needed |= vw_node_is_linked(&session->ready) && !session->napping && session->spinners == 0;
    if (atomic_load_explicit(&session->has_turns, memory_order_relaxed) != has_turns(session)) {
        atomic_store_explicit(&session->has_turns, has_turns(session), memory_order_relaxed);
    }
    vw_wake_peers(session);
    if (VW_UNLIKELY(session->announcing != NULL || session->thread_is_needed)) {
        unlock_and_wake(session);
    } else {
        vw_spin_unlock(&session->lock);
    }
}

void vw_leave(struct vw_session *session) {
    if (vw_node_is_linked(&session->answering) || session->unrevealed != NULL || vw_node_is_linked(&session->ready)) {
        send_all(session);
    }
    finish(session);
}

void vw_finish_answers(struct vw_session *session) {
    if (!vw_session_failed(session)) {
        vw_enter(session);
        vw_quiesce(session);
        vw_resume(session);
        vw_leave(session);
    }
}

bool vw_poll_traffic(struct vw_session *session) {
    const bool has_packets = vw_has_packets(session);
    if ((!has_packets && !atomic_load_explicit(&session->has_turns, memory_order_relaxed) &&
         !atomic_load_explicit(&session->owes_bell, memory_order_relaxed)) ||
        !vw_spin_try_lock(&session->lock)) {
        return false;
    }
    vw_check_channels(session);
    if (!has_packets) {
        vw_settle_bell(session);
    }
    const unsigned drained = vw_move_traffic(session, VW_ONE_BATCH);
    finish(session);
    return drained & VW_TOOK_SOME;
}

void vw_poll_found_nothing(struct vw_session *session) {
    if (!vw_poller_idle(session)) {
        return;
    }
    if (session->open_channels != 0 && vw_poller_is_impatient(session) && vw_spin_try_lock(&session->lock)) {
        vw_hurry_peers(session);
        vw_leave(session);
    }
    vw_poller_yield(session);
}

struct event_wait {
    struct vw_session *session;
    const struct vw_event_queue *events;
    bool is_spinning;
};

static bool event_has_come(void *argument) {
    struct event_wait *wait = argument;
    if (!wait->is_spinning) {
        wait->is_spinning = true;
        vw_enter(wait->session);
        wait->session->spinners++;
        vw_set_bells(wait->session, 0);
        vw_leave(wait->session);
    }
    vw_poll_traffic(wait->session);
    return !vw_event_queue_is_empty(wait->events);
}

void vw_spin_for_event(struct vw_session *session, const struct vw_event_queue *events) {
    struct event_wait wait = {session, events, false};
    vw_spin_while_it_pays(session, &session->event_credit, event_has_come, &wait);
    if (wait.is_spinning) {
        vw_enter(session);
        session->spinners--;
        session->thread_is_needed |= vw_node_is_linked(&session->ready);
        vw_leave(session);
    }
}
