// Completion queues. Entries are added under the session's lock, and taken under the CQ's own.
#ifndef VERBWAY_SESSION_COMPLETIONS_H
#define VERBWAY_SESSION_COMPLETIONS_H

#include "session/state.h"

struct vw_cq_entry {
    struct vw_completion completion;
    struct vw_qp *qp;
    uint64_t timestamp_ns;
};

enum vw_arming { VW_UNARMED, VW_ARMED_SOLICITED, VW_ARMED };

struct vw_cq {
    struct vw_session *session;
    struct vw_cq_entry *entries; // Changed, like the next two, only under both locks.
    uint32_t mask;
    uint32_t capacity;
    bool wants_timestamps;
    bool serves_connections;

    uint32_t written;
    _Atomic uint32_t added; // As far as pollers may see.
    _Atomic bool overrun;
    enum vw_arming arming;
    uint32_t announced; // An event has covered the entries before this.
    struct vw_cq *next_unrevealed;
    struct vw_cq *next_announcing;
    unsigned announcements;

    struct vw_spinlock lock;
    _Atomic uint32_t taken;

    struct vw_subject subject;
    struct vw_subject notifications; // To its completion channel.
};

// These need the session's lock.

// False if the CQ has overrun.
bool vw_cq_add(struct vw_cq *cq, struct vw_qp *qp, const struct vw_completion *completion);
// Lets pollers see what has been added.
void vw_reveal_completions(struct vw_session *session);
void vw_cq_serve_connections(struct vw_cq *cq);
void vw_cq_set_arming(struct vw_cq *cq, enum vw_arming arming);
// Removes the completions of a QP that was reset or destroyed. It needs the CQ's lock too.
void vw_cq_purge(struct vw_cq *cq, const struct vw_qp *qp);

static inline uint32_t vw_cq_waiting(const struct vw_cq *cq) {
    const uint32_t taken = atomic_load_explicit(&cq->taken, memory_order_relaxed);
    return atomic_load_explicit(&cq->added, memory_order_acquire) - taken;
}

// Frees the slots of an entry that has been taken.
static inline void vw_cq_retire(const struct vw_cq_entry *entry) {
    struct vw_qp *qp = entry->qp;
    uint32_t *retired = &qp->responder.receives->queue.retired;
    if (!entry->completion.is_receive) {
        __atomic_store_n(&qp->requester.queue.retired, entry->completion.sends_retired, __ATOMIC_RELAXED);
    } else if (!qp->has_srq) {
        __atomic_store_n(retired, __atomic_load_n(retired, __ATOMIC_RELAXED) + 1, __ATOMIC_RELAXED);
    } else {
        __atomic_fetch_add(retired, 1, __ATOMIC_RELAXED); // Shared between CQs.
    }
}

#endif
