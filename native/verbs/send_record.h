// Turns a send work request into a record of the submit ring, for ibv_post_send and ibv_wr_* alike.
#ifndef VERBWAY_VERBS_SEND_RECORD_H
#define VERBWAY_VERBS_SEND_RECORD_H

#include "verbs/guard.h"
#include "verbs/mr.h"
#include "verbs/qp.h"

enum {
    VW_SEND_FLAGS = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE,
    VW_PAYLOAD_OPCODES = 1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_WRITE_WITH_IMM | 1 << IBV_WR_SEND |
                         1 << IBV_WR_SEND_WITH_IMM | 1 << IBV_WR_SEND_WITH_INV,
    VW_LOCAL_OPCODES = 1 << IBV_WR_LOCAL_INV | 1 << IBV_WR_BIND_MW,
};

struct vw_send_plan {
    uint32_t size; // Of the record, at most.
    uint32_t sge_count;
    uint32_t payload_bytes;
    uint32_t flags;
};

// Explains the refusal of a request, and returns EINVAL.
__attribute__((cold)) int vw_refuse_send(const struct vw_qp *qp, const struct ibv_send_wr *wr);

void vw_encode_bind(const struct ibv_send_wr *wr, struct vw_send *record);

// 0 if the QP takes sends: in ERR it does, to flush them.
static inline int vw_check_sendable(struct vw_qp *qp) {
    if (vw_session_failed(qp->session)) {
        return vw_context_check(qp->verbs.qp_base.context, "ibv_post_send");
    }
    return VW_UNLIKELY(qp->verbs.qp_base.state < IBV_QPS_RTS) ? vw_refuse_send(qp, NULL) : 0;
}

// Behind a fence, a payload may still be on its way from an earlier READ, and cannot be copied yet.
static inline bool vw_is_behind_fence(struct vw_qp *qp, uint32_t flags, uint32_t position) {
    if (VW_UNLIKELY(flags & IBV_SEND_FENCE)) {
        qp->fenced = true;
        qp->fence_end = position + 1;
    } else if (VW_UNLIKELY(qp->fenced)) {
        qp->fenced = (int32_t)(qp->fence_end - vw_slots_retired(&qp->sends)) > 0;
    }
    return qp->fenced;
}

// Checks the request that will be number `position` of its queue. Returns 0 or EINVAL.
static inline int vw_plan_send(struct vw_qp *qp, const struct ibv_send_wr *wr, uint32_t position,
                               struct vw_send_plan *plan) {
    const uint32_t opcode_bit = (uint32_t)wr->opcode < 32 ? 1U << wr->opcode : 0;
    const uint32_t sge_count = opcode_bit & VW_LOCAL_OPCODES ? 0 : (uint32_t)wr->num_sge;
    const bool has_payload = opcode_bit & VW_PAYLOAD_OPCODES;
    const bool is_atomic_write = wr->opcode == VW_WR_ATOMIC_WRITE;
    const bool is_inline = (has_payload && (wr->send_flags & IBV_SEND_INLINE)) || is_atomic_write;
    if (VW_UNLIKELY(!(qp->opcodes & opcode_bit) || sge_count > (is_inline ? VW_MAX_SGE : qp->sends.max_sge) ||
                    (qp->verbs.qp_base.qp_type == IBV_QPT_UD && wr->wr.ud.ah == NULL) ||
                    (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw == NULL))) {
        return vw_refuse_send(qp, wr);
    }
    uint64_t length = 0;
    for (uint32_t i = 0; i < sge_count; i++) {
        length += wr->sg_list[i].length;
    }
    *plan = (struct vw_send_plan){.sge_count = sge_count,
                                  .flags = (wr->send_flags & VW_SEND_FLAGS & ~IBV_SEND_INLINE) | qp->always_signaled};
    const bool behind_fence = vw_is_behind_fence(qp, plan->flags, position);
    if (is_inline) {
        if (VW_UNLIKELY(is_atomic_write ? length != sizeof(uint64_t) : length > qp->max_inline)) {
            return vw_refuse_send(qp, wr);
        }
        plan->flags |= IBV_SEND_INLINE;
        plan->sge_count = 0;
        plan->payload_bytes = (uint32_t)length;
    } else if (has_payload && length <= VW_EAGER_BYTES && !behind_fence &&
               atomic_load_explicit(&qp->protection->translated_regions, memory_order_relaxed) == 0) {
        plan->flags |= VW_SEND_EAGER;
        plan->payload_bytes = (uint32_t)length;
    }
    plan->size = vw_record_size(sizeof(struct vw_send) + plan->sge_count * sizeof(struct vw_sge) + plan->payload_bytes +
                                (wr->opcode == IBV_WR_BIND_MW ? sizeof(struct vw_bind) : 0));
    return 0;
}

static inline void vw_copy_sges(struct vw_sge *to, const struct ibv_sge *from, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        to[i] = (struct vw_sge){from[i].addr, from[i].length, from[i].lkey};
    }
}

static inline bool vw_gather(char *to, const struct ibv_send_wr *wr) {
    for (int i = 0; i < wr->num_sge; to += wr->sg_list[i++].length) {
        if (!vw_guarded_copy(to, (const void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length)) {
            return false;
        }
    }
    return true;
}

// Writes the whole record, header included. Returns 0, or EFAULT for inline data that is not there.
static inline int vw_encode_send(const struct vw_qp *qp, const struct ibv_send_wr *wr, const struct vw_send_plan *plan,
                                 struct vw_send *record) {
    *record = (struct vw_send){.header = {plan->size, VW_SUBMIT_SEND, (uint16_t)plan->flags},
                               .wr_id = wr->wr_id,
                               .qpn = qp->verbs.qp_base.qp_num,
                               .opcode = (uint8_t)wr->opcode,
                               .sge_count = (uint8_t)plan->sge_count,
                               .payload_bytes = (uint16_t)plan->payload_bytes,
                               .immediate = wr->imm_data,
                               .rkey = wr->wr.rdma.rkey,
                               .to.remote_address = wr->wr.rdma.remote_addr};
    if (qp->verbs.qp_base.qp_type == IBV_QPT_UD) {
        record->to.datagram.ah = wr->wr.ud.ah->handle;
        record->to.datagram.qpn = wr->wr.ud.remote_qpn;
        record->rkey = wr->wr.ud.remote_qkey;
    } else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        record->rkey = wr->wr.atomic.rkey;
        record->compare_add = wr->wr.atomic.compare_add;
        record->swap = wr->wr.atomic.swap;
    } else if (VW_UNLIKELY(wr->opcode == IBV_WR_BIND_MW)) {
        vw_encode_bind(wr, record);
    }
    struct vw_sge *sges = (struct vw_sge *)(record + 1);
    vw_copy_sges(sges, wr->sg_list, plan->sge_count);
    char *payload = (char *)(sges + plan->sge_count);
    if (plan->payload_bytes == 0 || vw_gather(payload, wr)) {
        return 0;
    }
    // The engine finds the bad address itself, and answers with a completion.
    record->header.flags &= (uint16_t)~VW_SEND_EAGER;
    record->header.size = (uint32_t)(payload - (char *)record);
    record->payload_bytes = 0;
    return plan->flags & IBV_SEND_INLINE ? EFAULT : 0;
}

#endif
