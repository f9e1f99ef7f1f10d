// Completion queues and channels. They live wholly in the library: whoever serves the work ring
// adds entries under the work mutex, and pollers take them under the CQ's own lock.
#ifndef VERBWAY_VERBS_CQ_H
#define VERBWAY_VERBS_CQ_H

#include "verbs/event_queue.h"
#include "verbs/mr.h"

// All vectors are alike; programs that spread CQs over several find enough.
enum { VW_COMPLETION_VECTORS = 8 };

struct vw_qp;

struct vw_channel {
    struct ibv_comp_channel verbs;
    struct vw_entry entry; // In the context's channels.
    struct vw_event_queue events;
};

struct vw_cq_entry {
    struct vw_completion completion;
    struct vw_qp *qp;
    uint64_t timestamp_ns;
};

enum vw_arming { VW_UNARMED, VW_ARMED_SOLICITED, VW_ARMED };

struct vw_cq {
    union {
        struct ibv_cq verbs;
        struct ibv_cq_ex extended;
    };
    struct vw_session *session;
    struct vw_cq_entry *entries; // Changed, like `mask`, only under both locks.
    uint32_t mask;
    bool wants_timestamps;
    struct vw_storage storage;   // Of the entries.
    struct vw_pd *parent_domain; // Or NULL.

    _Atomic uint32_t added;
    _Atomic bool overrun;
    enum vw_arming arming;
    unsigned users; // Work queues.

    struct vw_spinlock lock;
    _Atomic uint32_t taken;
    struct vw_cq_entry current; // Between ibv_start_poll and ibv_end_poll.

    uint32_t completion_events_delivered;
    uint32_t async_events_delivered;
};

static inline struct vw_cq *vw_cq_of(struct ibv_cq *cq) {
    return (struct vw_cq *)cq;
}

// With the work mutex held.
void vw_cq_add(struct vw_qp *qp, const struct vw_completion *completion);
void vw_cq_set_arming(struct vw_cq *cq, enum vw_arming arming);

// Removes the completions of a QP that was reset or destroyed.
void vw_cq_purge(struct vw_cq *cq, const struct vw_qp *qp);

void vw_cq_init_extended(struct vw_cq *cq);

struct ibv_cq_ex *vw_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
int vw_poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *wc);
int vw_req_notify_cq(struct ibv_cq *verbs, int solicited_only);

#endif
