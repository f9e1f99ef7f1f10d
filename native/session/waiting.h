// The library's whole policy for spinning, sleeping and waking. None of it is needed for a right result.
#ifndef VERBWAY_SESSION_WAITING_H
#define VERBWAY_SESSION_WAITING_H

#include "session/state.h"

#define VW_FOREVER UINT64_MAX

// The path whose ring pollers leave alone for the moment, or NULL.
const struct vw_path *vw_resting_path(struct vw_session *session);

// Whether any ring that this process reads has a packet. A hint, which needs no lock.
static inline bool vw_has_packets(struct vw_session *session) {
    const struct vw_path *resting = vw_resting_path(session);
    bool any = resting != &session->to_switch && vw_ring_pending(&session->to_switch.inbound);
    for (uint64_t left = atomic_load_explicit(&session->open_channels, memory_order_acquire); !any && left != 0;
         left &= left - 1) {
        const struct vw_path *channel = &session->channels[__builtin_ctzll(left)];
        any = channel != resting && vw_ring_pending(&channel->inbound);
    }
    return any;
}

// The first group needs the session's lock.

// After a drain that has emptied the path's ring.
void vw_caught_up(struct vw_session *session, const struct vw_path *path, unsigned packets);
// What the reader of a packet that has just been written could be woken for.
uint32_t vw_reasons_to_ring(const struct vw_hosted_qp *qp, const struct vw_packet *packet, bool is_direct);
// What peers should wake the progress thread for.
uint32_t vw_reasons_to_wake(const struct vw_session *session);
// Tells them. If there is a new reason, look at the rings once more.
void vw_set_bells(struct vw_session *session, uint32_t reasons);
// Wakes the peers that sleep for what has been written or released.
void vw_wake_peers(struct vw_session *session);
// Has the engine woken for the acknowledgements that pollers have written.
static inline void vw_settle_bell(struct vw_session *session) {
    if ((session->to_switch.reasons & VW_WAKE_LATER) ||
        atomic_load_explicit(&session->owes_bell, memory_order_relaxed)) {
        vw_touch(session, &session->to_switch, VW_WAKE_PACKET);
    }
}
// Has the channels' peers woken, if they have left a request of ours unread.
void vw_hurry_peers(struct vw_session *session);

// For the progress thread: finds out whether the program is polling.
void vw_watch_pollers(struct vw_session *session, uint64_t now);
// How long it may then sleep. `unsettled`: it has left packets on a ring.
uint64_t vw_sleep_limit(const struct vw_session *session, bool unsettled);

// The second group does not.

// Spins until `until` holds, while that has been paying. Returns whether it does.
bool vw_spin_while_it_pays(struct vw_session *session, struct vw_spin_credit *credit, bool (*until)(void *),
                           void *argument);

// Whether the progress thread, which traffic has kept awake since `start`, should look at its descriptors again.
bool vw_stint_is_over(uint64_t start, unsigned turn);

// For the progress thread.
void vw_thread_will_sleep(struct vw_session *session);

// After a poll that found nothing to do. True if it is time to yield.
bool vw_poller_idle(struct vw_session *session);
// Whether it should hurry its peers first.
bool vw_poller_is_impatient(struct vw_session *session);
// Gives the CPU away, to a peer that may be waiting for it.
void vw_poller_yield(struct vw_session *session);

static inline void vw_note_poll(struct vw_session *session) {
    if (!atomic_load_explicit(&session->polled, memory_order_relaxed)) {
        atomic_store_explicit(&session->polled, true, memory_order_relaxed);
    }
}

static inline void vw_poller_busy(struct vw_session *session) {
    atomic_store_explicit(&session->empty_polls, 0, memory_order_relaxed);
    atomic_store_explicit(&session->starved_since, 0, memory_order_relaxed);
}

#endif
