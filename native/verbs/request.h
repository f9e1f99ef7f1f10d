// Turns a send work request into the transport's form, for ibv_post_send and ibv_wr_* alike.
#ifndef VERBWAY_VERBS_REQUEST_H
#define VERBWAY_VERBS_REQUEST_H

#include "memory/guard.h"
#include "transport/xrc.h"
#include "verbs/objects.h"

enum {
    VW_PAYLOAD_OPCODES = 1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_WRITE_WITH_IMM | 1 << IBV_WR_SEND |
                         1 << IBV_WR_SEND_WITH_IMM | 1 << IBV_WR_SEND_WITH_INV,
    VW_LOCAL_OPCODES = 1 << IBV_WR_LOCAL_INV | 1 << IBV_WR_BIND_MW,
};

// Explains the refusal of a request, or with NULL that of any, and returns EINVAL.
__attribute__((cold)) int vw_refuse_send(const struct vw_verbs_qp *qp, const struct ibv_send_wr *wr);

// Writes what only datagrams, atomics, binds and XRC have.
void vw_write_particulars(const struct vw_verbs_qp *qp, const struct ibv_send_wr *wr, struct vw_request *request);

// With the session's lock: 0 if the QP takes sends. In ERR it does, to flush them.
static inline int vw_check_sendable(const struct vw_verbs_qp *qp) {
    return VW_UNLIKELY(qp->hosted.core.state < IBV_QPS_RTS) ? vw_refuse_send(qp, NULL) : 0;
}

static inline void vw_copy_sges(struct vw_sge *to, const struct ibv_sge *from, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        to[i] = (struct vw_sge){from[i].addr, from[i].length, from[i].lkey};
    }
}

static inline bool vw_copy_inline(uint8_t *to, const struct ibv_send_wr *wr) {
    for (int i = 0; i < wr->num_sge; to += wr->sg_list[i++].length) {
        if (!vw_guarded_copy(to, (const void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length)) {
            return false;
        }
    }
    return true;
}

// Returns 0, EINVAL, or EFAULT for inline data that is not there.
static inline int vw_write_request(const struct vw_verbs_qp *qp, const struct ibv_send_wr *wr,
                                   struct vw_request *request) {
    const struct vw_qp *core = &qp->hosted.core;
    const uint32_t opcode_bit = (uint32_t)wr->opcode < 32 ? 1U << wr->opcode : 0;
    const uint32_t sge_count = opcode_bit & VW_LOCAL_OPCODES ? 0 : (uint32_t)wr->num_sge;
    const bool is_atomic_write = wr->opcode == VW_WR_ATOMIC_WRITE;
    const bool is_inline = ((opcode_bit & VW_PAYLOAD_OPCODES) && (wr->send_flags & IBV_SEND_INLINE)) || is_atomic_write;
    if (VW_UNLIKELY(!(qp->opcodes & opcode_bit) ||
                    sge_count > (is_inline ? VW_MAX_SGE : core->requester.queue.max_sge) ||
                    (core->type == IBV_QPT_UD && wr->wr.ud.ah == NULL) ||
                    (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw == NULL))) {
        return vw_refuse_send(qp, wr);
    }
    const uint64_t length = vw_total_bytes((const struct vw_sge *)wr->sg_list, sge_count);
    if (VW_UNLIKELY(is_inline && (is_atomic_write ? length != sizeof(uint64_t) : length > core->max_inline))) {
        return vw_refuse_send(qp, wr);
    }
    request->wr_id = wr->wr_id;
    request->remote_address = wr->wr.rdma.remote_addr;
    request->length = length < UINT32_MAX ? (uint32_t)length : UINT32_MAX;
    request->key = wr->wr.rdma.rkey;
    request->immediate = wr->imm_data;
    request->opcode = (uint8_t)wr->opcode;
    request->flags = (wr->send_flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)) |
                     (is_inline ? IBV_SEND_INLINE : 0) | (core->signals_all ? IBV_SEND_SIGNALED : 0);
    request->status = IBV_WC_SUCCESS;
    request->sge_count = is_inline ? 0 : (uint8_t)sge_count;
    if (core->type == IBV_QPT_UD || wr->opcode > IBV_WR_RDMA_READ || core->xrc) {
        vw_write_particulars(qp, wr, request);
    }
    vw_copy_sges((struct vw_sge *)(request + 1), wr->sg_list, request->sge_count);
    return !is_inline || vw_copy_inline((uint8_t *)(request + 1), wr) ? 0 : EFAULT;
}

#endif
