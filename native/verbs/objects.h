// What stands behind the pointers that a program holds to its CQs, completion channels, SRQs and QPs.
#ifndef VERBWAY_VERBS_OBJECTS_H
#define VERBWAY_VERBS_OBJECTS_H

#include "session/completions.h"
#include "session/legs.h"
#include "verbs/pd.h"

struct vw_channel {
    struct ibv_comp_channel verbs;
    struct vw_listener listener;
    struct vw_owned owned;
};

struct vw_verbs_cq {
    union {
        struct ibv_cq verbs;
        struct ibv_cq_ex extended;
    };
    struct vw_cq queue;
    struct vw_cq_entry current;  // Between ibv_start_poll and ibv_end_poll.
    struct vw_storage storage;   // Of the entries.
    struct vw_pd *parent_domain; // Or NULL.
    _Atomic unsigned users;      // Work queues.
    struct vw_owned owned;
};

struct vw_srq {
    struct ibv_srq verbs;
    struct vw_shared_queue shared;
    _Atomic unsigned users; // QPs.
    uint32_t number;        // These two: for XRC.
    struct vw_legs legs;
    struct vw_owned owned;
};

struct vw_verbs_qp {
    struct ibv_qp_ex verbs;
    void (*room_for_atomic_write)(void); // Where the system header's ibv_qp_ex ends before that entry.
    uint32_t opcodes;                    // A bit for each ibv_wr_opcode that the QP's type allows.
    struct vw_builder *builder;          // For ibv_wr_*, if the QP was created with send_ops_flags.
    struct vw_hosted_qp hosted;
    uint32_t handle; // The program can change the public one.
    bool has_route;  // In the switch.
    struct vw_owned owned;
};

static inline struct vw_channel *vw_channel_of(struct ibv_comp_channel *channel) {
    return (struct vw_channel *)channel;
}

static inline struct vw_verbs_cq *vw_cq_of(struct ibv_cq *cq) {
    return (struct vw_verbs_cq *)cq;
}

static inline struct vw_srq *vw_srq_of(struct ibv_srq *srq) {
    return (struct vw_srq *)srq;
}

static inline struct vw_verbs_qp *vw_qp_of(struct ibv_qp *qp) {
    return (struct vw_verbs_qp *)qp;
}

#endif
