// A queue pair: its attributes and state, its queues, and the two halves that work them.
//
// The transport has no threads, locks or system calls. Its host (host.h) lends it a clock, memory and a way out for
// packets, and lets one caller at a time use a QP.
#ifndef VERBWAY_TRANSPORT_QP_H
#define VERBWAY_TRANSPORT_QP_H

#include "abi/device.h"
#include "abi/port.h"
#include "abi/xrc.h"
#include "transport/keys.h"

// The whole of a per-message call is compiled as one function, less what is marked to stay apart.
#ifdef VERBWAY_SANITIZE
#define VW_PER_MESSAGE // With every access checked, that takes minutes to compile.
#else
#define VW_PER_MESSAGE __attribute__((flatten))
#endif
#define VW_APART __attribute__((noinline))

// Atomic write came with rdma-core 44, and the library also builds with older headers.
#define VW_WR_ATOMIC_WRITE ((enum ibv_wr_opcode)15)
enum { VW_WC_ATOMIC_WRITE = 9, VW_NO_EVENT = -1 };

enum {
    VW_ATOMICS_IN_FLIGHT = 16, // A responder keeps as many results, so that one that comes again does not run twice.
    VW_READS_IN_FLIGHT = 64,
};

struct vw_kept;

// What the QPs of one process share.
struct vw_transport {
    struct vw_keys keys;
    struct vw_counters *counters;
    volatile uint64_t *last_writes; // See VW_LAST_WRITES.
    size_t kept_bytes;              // See kept.h.
    uint32_t sending_qps;           // With something in their send queue.
};

// A ring of work requests. As on hardware, a request keeps its slot until its completion, or a later one of the same
// send queue, has been polled. The counts wrap.
struct vw_queue {
    uint8_t *entries;
    uint32_t stride;
    uint32_t mask;
    uint32_t depth;
    uint32_t max_sge;
    uint32_t posted;
    uint32_t head;    // The oldest request that is not finished, or the next receive to use.
    uint32_t retired; // Written by pollers, atomically.
};

// Followed by its SGEs, its inline data or a vw_bind.
struct vw_request {
    uint64_t wr_id;
    uint64_t remote_address; // For a datagram: the address handle, and above it the QP number.
    struct vw_operands operands;
    uint32_t first_psn;
    uint32_t packets; // 0 for a bind or a local invalidation.
    uint32_t length;
    uint32_t window_offset; // The bytes posted before it, with overheads.
    uint32_t key;           // An rkey, a Q_Key, or a window's present key.
    uint32_t immediate;     // As given, or the key to invalidate.
    uint8_t opcode;
    uint8_t flags;  // ibv_send_flags
    uint8_t status; // A local error, to report when everything before it has completed.
    uint8_t sge_count;
    uint8_t chunk_shift;
    bool started;
    bool unanswered; // A datagram that has left, and for which no acknowledgement will come.
};

// Followed by its SGEs.
struct vw_receive {
    uint64_t wr_id;
    uint64_t sge_count;
};

struct vw_receive_queue {
    struct vw_queue queue;
    uint32_t pd;
    uint32_t limit; // Of an SRQ, while its event is armed.
};

// Sequence numbers, oldest first: acked <= sent <= highest_sent <= posted_psn. Going back lowers `sent`.
struct vw_requester {
    struct vw_queue queue;
    uint32_t next; // The request that holds packet `sent`.
    uint32_t acked;
    uint32_t sent;
    uint32_t highest_sent;
    uint32_t posted_psn;
    uint32_t posted_bytes;
    uint32_t credit;         // The unanswered bytes that the switch has had room for.
    uint32_t distance_bytes; // Of those, what is on a link's path, and so in no ring.
    uint32_t reading;        // The length of the READs that have started and not completed.
    uint32_t doubted_psn;    // While `retry_at` is set, packets before this may be lost.
    uint64_t retry_at;       // 0 when nothing is in doubt.
    uint64_t paused_until;   // 0 when not waiting for a receive.
    uint32_t vendor_error;   // What a real device said of the last request that it failed.
    uint8_t retries;
    uint8_t rnr_retries;
    bool restarting;
    bool crosses_link; // Which sets `credit`.
    bool is_kept;      // The responder has the oldest packet, and waits for a reminder.
    bool owes_reminder;
    bool is_excused; // `retry_at` only ends a wait for a router.
    bool notify_drained;
};

// A READ or atomic whose response has yet to leave.
struct vw_response {
    uint64_t address; // Or an atomic's result.
    uint32_t key;
    uint32_t message_bytes;
    uint32_t offset;
    uint32_t psn;
    bool is_read;
};

struct vw_responder {
    struct vw_receive_queue *receives; // The QP's own, or an SRQ.
    uint32_t expected;
    uint32_t accepted;       // How many came before it, up to 2^31.
    uint32_t message_offset; // Of the next chunk of a SEND; 0 between messages.
    uint32_t ack_psn;
    bool ack_due;
    uint8_t nak_due;  // A vw_nak, to send after the responses and the acknowledgement.
    uint8_t reported; // The same, sent for `expected`; later packets are dropped in silence.
    bool established;
    bool has_receive;
    bool has_gap; // Requests were dropped behind those that are kept.
    struct vw_kept *first_kept;
    struct vw_kept *last_kept;
    uint32_t first_response;
    uint32_t responses;
    struct vw_receive receive; // Claimed by the message in progress.
    struct vw_sge receive_sges[VW_MAX_SGE];
    struct vw_response response_queue[VW_READS_IN_FLIGHT];
    struct {
        uint64_t value;
        uint32_t psn;
        bool valid;
    } atomic_results[VW_ATOMICS_IN_FLIGHT];
};

// How a QP's payloads travel.
enum vw_carriage {
    VW_COPIED,     // In its packets.
    VW_REFERENCED, // The switch reads large ones in `mapped` memory.
    VW_ON_DEVICE,  // A real QP carries them, and is the responder too.
};

// An XRC initiator's present run, or the latest that a leg has had: see xrc.h.
struct vw_run {
    uint32_t era;
    uint32_t first_psn;
};

struct vw_qp {
    struct vw_transport *transport;
    uint32_t qpn;
    uint32_t shown_qpn; // In completions. A leg's is its target's.
    uint32_t peer_qpn;  // An XRC initiator's is its present leg.
    uint32_t pd;
    uint8_t type;     // ibv_qp_type
    uint8_t state;    // ibv_qp_state
    uint8_t carriage; // vw_carriage
    bool halted;      // Its real QP has stopped.
    bool signals_all;
    bool has_srq;
    uint8_t xrc; // vw_xrc_role. Its `type` is then RC.
    uint32_t max_inline;
    uint32_t window; // The host's bound on its unanswered bytes.
    struct vw_requester requester;
    struct vw_run run;
    struct ibv_qp_attr attributes;
    struct vw_receive_queue own_receives;
    struct vw_responder responder;
};

struct vw_completion {
    uint64_t wr_id;
    uint32_t byte_length;
    uint32_t immediate; // Or the invalidated key; or with an error, a real device's vendor_err.
    uint32_t source_qpn;
    uint32_t sends_retired; // The send queue's `head` after it.
    uint8_t status;
    uint8_t opcode;
    uint8_t wc_flags;
    uint8_t service_level;
    bool is_receive;
    bool solicited;
};

// Sets a queue's shape, and returns the bytes that `entries` then needs.
size_t vw_queue_shape(struct vw_queue *queue, uint32_t depth, uint32_t max_sge, size_t entry_bytes);

static inline void *vw_queue_at(const struct vw_queue *queue, uint32_t index) {
    return queue->entries + (size_t)(index & queue->mask) * queue->stride;
}

static inline uint32_t vw_queue_free(const struct vw_queue *queue) {
    const uint32_t used = queue->posted - __atomic_load_n(&queue->retired, __ATOMIC_RELAXED);
    return used < queue->depth ? queue->depth - used : 0;
}

static inline bool vw_qp_sends(const struct vw_qp *qp) {
    return qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD;
}

static inline bool vw_state_receives(uint32_t state) {
    return state >= IBV_QPS_RTR && state <= IBV_QPS_SQD;
}

static inline struct vw_key_user vw_qp_key_user(const struct vw_qp *qp) {
    const struct vw_key_user user = {qp->pd, qp->qpn, qp->attributes.qp_access_flags};
    return user;
}

// A packet with the QP's and its peer's numbers.
static inline struct vw_packet vw_qp_packet(const struct vw_qp *qp, uint8_t type, uint32_t psn) {
    const uint8_t flags = qp->type == IBV_QPT_UC ? VW_UNRELIABLE : 0;
    const struct vw_packet packet = {0, type, flags, 0, 0, qp->qpn, qp->peer_qpn, psn, 0, 0, 0, 0, 0, 0};
    return packet;
}

// What came of offering a half the chance to send one packet.
enum vw_step { VW_STEP_IDLE, VW_STEP_SENT, VW_STEP_NO_ROOM };

#endif
