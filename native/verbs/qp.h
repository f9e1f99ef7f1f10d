// Queue pairs. Their state machine is the router's and their queues are the engine's; the library
// keeps what it needs to refuse a post at once.
#ifndef VERBWAY_VERBS_QP_H
#define VERBWAY_VERBS_QP_H

#include "verbs/session.h"
#include "verbs/slots.h"

// After a store into the program's memory faulted, completions that were already on their way must
// not report success (see vw_store).
enum vw_poison { VW_UNPOISONED, VW_POISON_NEXT, VW_POISON_REST };

enum vw_overrun { VW_NO_OVERRUN, VW_OVERRUN_UNREPORTED, VW_OVERRUN_REPORTED };

struct vw_qp {
    struct ibv_qp_ex verbs;
    void (*room_for_atomic_write)(void); // Where the system header's ibv_qp_ex ends before that entry.
    struct vw_session *session;
    struct vw_pd *protection;
    uint32_t opcodes; // A bit for each ibv_wr_opcode that the QP's type allows.
    uint32_t max_inline;
    uint32_t always_signaled; // IBV_SEND_SIGNALED or 0.
    struct vw_slots sends;
    uint32_t signaled_sends;
    bool fenced;               // Whether a fenced request may still be waiting,
    uint32_t fence_end;        // and how many sends must retire to get past it.
    struct vw_slots *receives; // The SRQ's, or the next.
    struct vw_slots own_receives;
    bool awaits_receives;       // See await_engine in post.c.
    struct vw_builder *builder; // For ibv_wr_*, if the QP was created with send_ops_flags.

    // Guarded by the work mutex.
    struct vw_entry entry; // In the session's QPs, by number.
    uint32_t send_completions;
    enum vw_poison send_poison;
    enum vw_poison receive_poison;
    enum vw_overrun overrun;

    uint32_t events_delivered;
};

static inline struct vw_qp *vw_qp_of(struct ibv_qp *qp) {
    return (struct vw_qp *)qp;
}

static inline struct vw_qp *vw_qp_at(struct vw_entry *entry) {
    return VW_CONTAINER(entry, struct vw_qp, entry);
}

struct ibv_qp *vw_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
int vw_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int vw_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int vw_bind_mw(struct ibv_qp *verbs, struct ibv_mw *mw, struct ibv_mw_bind *bind);

#endif
