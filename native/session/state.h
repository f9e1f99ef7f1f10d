// What a process shares between its contexts: its port on the switch, its direct channels, and its queue pairs.
//
// One lock guards all of it, for some tens of nanoseconds a packet. A large copy runs without the lock, and marks its
// QP busy meanwhile, so threads that use different QPs do not wait for each other's copies. A CQ's lock comes before
// it.
#ifndef VERBWAY_SESSION_STATE_H
#define VERBWAY_SESSION_STATE_H

#include "client/api.h"
#include "client/spinlock.h"
#include "session/event_queue.h"
#include "session/list.h"
#include "transport/qp.h"

enum vw_health {
    VW_HEALTHY,
    VW_ROUTER_LOST,
    VW_INHERITED, // By a forked child: the rings are not mapped and any lock may be stuck.
};

// A ring that this process writes.
struct vw_outlet {
    struct vw_ring ring;
    struct vw_path *path;
    struct vw_node waiting; // The halves that found no room, in turn.
    struct vw_node blocked; // In the session's, while there are any.
    struct vw_qp *admitted; // Whose turn it is.
};

enum vw_path_state {
    VW_PATH_CLOSED,
    VW_PATH_OPEN,
    VW_PATH_WITHDRAWN, // No more requests start on it.
    VW_PATH_ENDED,     // For the progress thread to close.
};

// The way to and from the switch, or one other process.
struct vw_path {
    struct vw_ring inbound;
    struct vw_outlet *outlets[VW_LANES];
    struct vw_bell *own_bell;
    struct vw_bell *peer_bell;
    int doorbell;
    uint32_t reasons; // To ring the peer for, when the lock is released.
    enum vw_path_state state;
    bool is_draining;

    // The rest is for a direct channel.
    uint32_t id;
    uint32_t side;
    bool is_owed_back; // It is closed, and the router has yet to hear so.
    struct vw_channel_header *header;
    struct vw_outlet outlet;
    uint32_t senders;         // The QPs whose requests take it.
    uint64_t last_position;   // Once it is withdrawn, no request beyond this is honoured.
    uint64_t late_read_bytes; // That READs have asked for since.
    uint64_t awaited;         // The end of the last packet that somebody here waits for an answer to.
    uint64_t awaits_switch;   // Its next packet waits until the switch's ring is empty, or read to here.
    uint64_t stuck_position;  // Datagrams found the reader here,
    uint64_t stuck_since;     // from this time.
};

// The requester or the responder of a QP, as it waits for a turn to send.
struct vw_half {
    struct vw_node node;
    bool is_responder;
};

// What raises asynchronous events.
struct vw_subject {
    struct vw_event_queue *events; // Its context's.
    void *object;
    uint32_t delivered;
};

struct vw_shared_queue {
    struct vw_receive_queue receives;
    struct vw_subject subject;
    struct vw_entry entry; // In the session's SRQs, by handle.
    struct vw_legs *legs;  // If it is for XRC.
};

// A QP's use of a channel, which lapses when the slot holds another.
struct vw_grant {
    struct vw_path *path;
    uint32_t id;
};

// A QP of the transport, and what its host keeps for it.
struct vw_hosted_qp {
    struct vw_entry entry; // In the session's QPs, by number.
    struct vw_session *session;
    struct vw_path *path;        // That its requests are on,
    struct vw_path *answer_path; // and that the latest of its peer's came by.
    struct vw_outlet *outlet;    // Of the packet being written, or that had no room.
    struct vw_grant sends_on;
    struct vw_grant accepts_on;
    struct vw_cq *send_cq;
    struct vw_cq *receive_cq;
    struct vw_half requester;
    struct vw_half responder;
    uint8_t *status; // On the board.
    uint8_t epoch;
    uint8_t peer_epoch;
    uint8_t unreported; // A vw_failure that the router has yet to hear of.
    bool is_busy;
    bool was_skipped; // While it was busy.
    bool has_overrun;
    bool has_unsent;
    // While its path changes, a reply must not overtake an acknowledgement that went the other way.
    bool has_let_channel_go_first;
    bool acked_by_switch;
    uint32_t acked_psn;
    uint32_t counted_psn;     // What was unanswered on the channel that it has left: from here,
    uint32_t counted_packets; // this many.
    uint32_t received_in;     // The drain in which it last took a request.
    struct vw_qp core;
    struct vw_node timer;
    uint64_t timer_at;
    struct vw_table shortcuts; // For datagrams, and for an XRC initiator's legs.
    struct vw_subject subject;
};

// A budget for spinning: see waiting.c.
struct vw_spin_credit {
    int64_t nanoseconds;
    uint64_t refilled_at;
};

struct vw_session {
    // Read without the lock by every poll.
    _Atomic enum vw_health health;
    _Atomic uint64_t open_channels; // A bit for each slot.
    _Atomic bool has_turns;         // Some half is ready, or waits for room.
    _Atomic bool polled;            // Since the progress thread last looked.
    struct vw_port *port;
    bool sandboxed;
    int progress_wakeup; // An eventfd.
    pthread_t progress_thread;
    unsigned references; // Contexts.

    _Alignas(VW_LINE_BYTES) struct vw_spinlock lock;
    _Atomic unsigned outside;      // Threads that are copying or waking without the lock.
    unsigned copies;               // Those that copy,
    _Atomic unsigned copies_ended; // and those of them that only wait to get the lock back.
    unsigned quiescing;            // Threads that wait for all outside.
    struct vw_transport transport;
    struct vw_table qps;
    struct vw_node answering; // Halves, whose acknowledgements leave before the completions show.
    struct vw_node ready;     // Halves.
    struct vw_node blocked;   // Outlets.
    struct vw_node timers;    // QPs, soonest first.
    struct vw_cq *unrevealed; // CQs with entries that pollers cannot see yet.
    struct vw_cq *announcing; // CQs whose event goes out when the lock is released.
    uint64_t touched_channels;
    uint32_t drains;
    uint32_t channel_changes; // The board's, as far as they have been seen.
    bool thread_is_needed;    // Wake it when the lock is released.

    // See waiting.c.
    uint32_t wanted;
    unsigned armed_cqs;
    unsigned armed_for_connections; // Those among them that an RC or UC queue pair has used.
    unsigned unsent_qps;
    unsigned spinners;
    unsigned visible_work; // WRITEs placed and packets sent after their post, since the progress thread last looked.
    unsigned requests_taken;
    bool attended;
    bool napping;
    bool poller_sends;
    bool is_polling;        // The lock's holder is.
    _Atomic bool owes_bell; // To the engine, for an acknowledgement.
    bool was_unsettled;     // The progress thread left packets on a ring when it last looked.
    uint64_t drained_at;
    uint64_t polled_at;
    uint64_t napping_since;
    _Atomic unsigned empty_polls;
    _Atomic uint64_t idle_since;
    _Atomic uint64_t starved_since;
    _Atomic uint64_t shared_cpu_at;
    _Atomic bool shares_cpu;
    _Atomic(const struct vw_path *) resting;
    _Atomic uint64_t rests_until;
    uint32_t stream_grace; // Requests that will still count as part of the latest stream.
    struct vw_spin_credit thread_credit;
    struct vw_spin_credit event_credit;

    struct vw_path to_switch;
    struct vw_outlet lanes[VW_LANES];
    struct vw_table srqs;
    uint32_t random_words[64]; // For keys.
    unsigned random_words_left;
    struct vw_node event_queues; // Of every context and completion channel.
    struct vw_path channels[VW_MAX_CHANNELS];

    // See restart.c.
    int64_t leased[2]; // The regions and bytes that are registered, in the order of `vw_board.spare`.
    bool is_returning;
    _Atomic bool has_returned;
    pthread_t returning_thread;
    uint64_t inherited_channels; // From an earlier router.
    uint64_t inherited_at;
};

// An event queue that ends with the router. A context's also gets the port's events.
struct vw_listener {
    struct vw_event_queue events;
    struct vw_node node;
    bool is_context;
    uint8_t device;
};

static inline struct vw_hosted_qp *vw_hosted(struct vw_qp *core) {
    return VW_CONTAINER(core, struct vw_hosted_qp, core);
}

static inline struct vw_hosted_qp *vw_find_qp(const struct vw_session *session, uint32_t qpn) {
    return (struct vw_hosted_qp *)vw_table_find(&session->qps, qpn);
}

static inline struct vw_hosted_qp *vw_next_qp(const struct vw_session *session, const struct vw_hosted_qp *qp) {
    return (struct vw_hosted_qp *)vw_table_next(&session->qps, (const struct vw_entry *)qp);
}

static inline bool vw_session_failed(const struct vw_session *session) {
    return VW_UNLIKELY(atomic_load_explicit(&session->health, memory_order_relaxed) != VW_HEALTHY);
}

static inline bool vw_session_inherited(const struct vw_session *session) {
    return VW_UNLIKELY(atomic_load_explicit(&session->health, memory_order_relaxed) == VW_INHERITED);
}

static inline void vw_raise(struct vw_subject *subject, enum ibv_event_type type) {
    vw_event_queue_push(subject->events, (struct vw_notice){subject->object, &subject->delivered, type});
}

// Has the peer woken for `reasons` when the lock is released.
static inline void vw_touch(struct vw_session *session, struct vw_path *path, uint32_t reasons) {
    path->reasons |= reasons;
    if (path != &session->to_switch) {
        session->touched_channels |= UINT64_C(1) << (path - session->channels);
    }
}

// Gives a half a turn, unless it is waiting for one.
static inline void vw_schedule(struct vw_session *session, struct vw_half *half) {
    if (!vw_node_is_linked(&half->node)) {
        vw_node_insert_before(half->is_responder ? &session->answering : &session->ready, &half->node);
    }
}

// The same for one that may be waiting for the wrong thing.
static inline void vw_reschedule(struct vw_session *session, struct vw_half *half) {
    vw_node_unlink(&half->node);
    vw_schedule(session, half);
}

// Runs the statement that follows with `name` set to each channel whose bit is in `mask`.
#define VW_EACH_CHANNEL(name, session, mask)                                                                           \
    for (uint64_t name##_left = (mask); name##_left != 0; name##_left &= name##_left - 1)                              \
        for (struct vw_path * (name) = &(session)->channels[__builtin_ctzll(name##_left)]; (name) != NULL;             \
             (name) = NULL)

#endif
