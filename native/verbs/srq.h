// Shared receive queues.
#ifndef VERBWAY_VERBS_SRQ_H
#define VERBWAY_VERBS_SRQ_H

#include "verbs/session.h"
#include "verbs/slots.h"

struct vw_srq {
    struct ibv_srq verbs;
    struct vw_entry entry; // In the session's SRQs, by handle.
    struct vw_slots receives;
    unsigned users; // QPs; guarded by the work mutex.
    uint32_t events_delivered;
};

static inline struct vw_srq *vw_srq_of(struct ibv_srq *srq) {
    return (struct vw_srq *)srq;
}

static inline struct vw_srq *vw_srq_at(struct vw_entry *entry) {
    return VW_CONTAINER(entry, struct vw_srq, entry);
}

struct ibv_srq *vw_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
int vw_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

#endif
