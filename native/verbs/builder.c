// A batch is posted whole or not at all. So its requests collect here, and reach the send queue in ibv_wr_complete.
#include "verbs/builder.h"

#include "session/traffic.h"
#include "session/turns.h"
#include "transport/requester.h"
#include "verbs/request.h"

#include <stdlib.h>

struct vw_builder {
    struct vw_spinlock lock; // Held from ibv_wr_start to the end of the batch.
    int error;
    uint32_t count;
    uint32_t capacity;
    uint8_t *requests; // As far apart as in the send queue.

    // The request that setters still change.
    bool is_open;
    struct ibv_send_wr wr;
    struct ibv_sge sges[VW_MAX_SGE];
    char inline_data[VW_MAX_INLINE_BYTES];
};

static struct vw_builder *builder_of(struct ibv_qp_ex *verbs) {
    return vw_qp_of(&verbs->qp_base)->builder;
}

static void fail_batch(struct vw_builder *builder, int error) {
    builder->error = builder->error != 0 ? builder->error : error;
}

static int append_request(struct vw_verbs_qp *qp, struct vw_builder *builder) {
    const struct vw_queue *sends = &qp->hosted.core.requester.queue;
    if (builder->count == builder->capacity) {
        const uint32_t capacity = 2 * builder->count + 1;
        uint8_t *requests =
            builder->count < sends->depth ? realloc(builder->requests, (size_t)capacity * sends->stride) : NULL;
        if (requests == NULL) {
            return ENOMEM;
        }
        builder->requests = requests;
        builder->capacity = capacity;
    }
    return vw_write_request(qp, &builder->wr,
                            (struct vw_request *)(builder->requests + (size_t)builder->count++ * sends->stride));
}

static void close_request(struct vw_verbs_qp *qp) {
    struct vw_builder *builder = qp->builder;
    if (builder->is_open && builder->error == 0) {
        builder->error = append_request(qp, builder);
    }
    builder->is_open = false;
}

static struct ibv_send_wr *open_request(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode) {
    close_request(vw_qp_of(&verbs->qp_base));
    struct vw_builder *builder = builder_of(verbs);
    builder->is_open = true;
    builder->wr = (struct ibv_send_wr){.wr_id = verbs->wr_id,
                                       .sg_list = builder->sges,
                                       .opcode = opcode,
                                       .send_flags = verbs->wr_flags & ~(unsigned)IBV_SEND_INLINE};
    return &builder->wr;
}

static struct ibv_send_wr *open_rdma(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode, uint32_t rkey,
                                     uint64_t address) {
    struct ibv_send_wr *wr = open_request(verbs, opcode);
    wr->wr.rdma.remote_addr = address;
    wr->wr.rdma.rkey = rkey;
    return wr;
}

static struct ibv_send_wr *open_atomic(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode, uint32_t rkey,
                                       uint64_t address, uint64_t operand) {
    struct ibv_send_wr *wr = open_request(verbs, opcode);
    wr->wr.atomic.remote_addr = address;
    wr->wr.atomic.compare_add = operand;
    wr->wr.atomic.rkey = rkey;
    return wr;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *verbs, uint32_t rkey, uint64_t address, uint64_t compare,
                              uint64_t swap) {
    open_atomic(verbs, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare)->wr.atomic.swap = swap;
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *verbs, uint32_t rkey, uint64_t address, uint64_t add) {
    open_atomic(verbs, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add);
}

static void wr_bind_mw(struct ibv_qp_ex *verbs, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info) {
    struct ibv_send_wr *wr = open_request(verbs, IBV_WR_BIND_MW);
    wr->bind_mw.mw = mw != NULL && mw->type == IBV_MW_TYPE_2 ? mw : NULL;
    wr->bind_mw.rkey = rkey;
    wr->bind_mw.bind_info = *info;
}

static void wr_local_inv(struct ibv_qp_ex *verbs, uint32_t rkey) {
    open_request(verbs, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void wr_rdma_read(struct ibv_qp_ex *verbs, uint32_t rkey, uint64_t address) {
    open_rdma(verbs, IBV_WR_RDMA_READ, rkey, address);
}

static void wr_rdma_write(struct ibv_qp_ex *verbs, uint32_t rkey, uint64_t address) {
    open_rdma(verbs, IBV_WR_RDMA_WRITE, rkey, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *verbs, uint32_t rkey, uint64_t address, __be32 immediate) {
    open_rdma(verbs, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = immediate;
}

static void wr_send(struct ibv_qp_ex *verbs) {
    open_request(verbs, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *verbs, __be32 immediate) {
    open_request(verbs, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void wr_send_inv(struct ibv_qp_ex *verbs, uint32_t rkey) {
    open_request(verbs, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void wr_set_ud_addr(struct ibv_qp_ex *verbs, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey) {
    struct ibv_send_wr *wr = &builder_of(verbs)->wr;
    wr->wr.ud.ah = ah;
    wr->wr.ud.remote_qpn = qpn;
    wr->wr.ud.remote_qkey = qkey;
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *verbs, uint32_t srq_number) {
    builder_of(verbs)->wr.qp_type.xrc.remote_srqn = srq_number;
}

static void wr_set_sge_list(struct ibv_qp_ex *verbs, size_t count, const struct ibv_sge *sges) {
    struct vw_builder *builder = builder_of(verbs);
    if (count > VW_MAX_SGE) {
        fail_batch(builder, vw_refuse_send(vw_qp_of(&verbs->qp_base), &builder->wr));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        builder->sges[i] = sges[i];
    }
    builder->wr.num_sge = (int)count;
}

static void wr_set_sge(struct ibv_qp_ex *verbs, uint32_t lkey, uint64_t address, uint32_t length) {
    wr_set_sge_list(verbs, 1, &(struct ibv_sge){address, length, lkey});
}

// Copies now: the program may reuse its buffers as soon as this returns.
static void wr_set_inline_data_list(struct ibv_qp_ex *verbs, size_t count, const struct ibv_data_buf *buffers) {
    struct vw_builder *builder = builder_of(verbs);
    size_t length = 0;
    for (size_t i = 0; i < count; length += buffers[i++].length) {
        if (buffers[i].length > sizeof builder->inline_data - length) {
            fail_batch(builder, vw_refuse_send(vw_qp_of(&verbs->qp_base), &builder->wr));
            return;
        }
        if (!vw_guarded_copy(builder->inline_data + length, buffers[i].addr, buffers[i].length)) {
            fail_batch(builder, EFAULT);
        }
    }
    wr_set_sge(verbs, 0, (uintptr_t)builder->inline_data, (uint32_t)length);
    builder->wr.send_flags |= IBV_SEND_INLINE;
}

static void wr_set_inline_data(struct ibv_qp_ex *verbs, void *address, size_t length) {
    wr_set_inline_data_list(verbs, 1, &(struct ibv_data_buf){address, length});
}

static void wr_atomic_write(struct ibv_qp_ex *verbs, uint32_t rkey, uint64_t address, const void *value) {
    open_rdma(verbs, VW_WR_ATOMIC_WRITE, rkey, address);
    wr_set_inline_data(verbs, (void *)value, sizeof(uint64_t));
}

static void wr_start(struct ibv_qp_ex *verbs) {
    struct vw_builder *builder = builder_of(verbs);
    const bool inherited = vw_session_inherited(vw_session_of(verbs->qp_base.context));
    if (!inherited) {
        vw_spin_lock(&builder->lock);
    }
    builder->error = inherited ? EIO : 0;
    builder->count = 0;
    builder->is_open = false;
}

static void wr_abort(struct ibv_qp_ex *verbs) {
    vw_spin_unlock(&builder_of(verbs)->lock);
}

static int submit_batch(struct vw_verbs_qp *qp, const struct vw_builder *builder) {
    struct vw_qp *core = &qp->hosted.core;
    const struct vw_queue *sends = &core->requester.queue;
    vw_enter_qp(&qp->hosted);
    const int error = vw_check_sendable(qp);
    const bool fits = vw_queue_free(sends) >= builder->count;
    for (uint32_t index = 0; error == 0 && fits && index < builder->count; index++) {
        vw_guarded_copy(vw_requester_slot(core), builder->requests + (size_t)index * sends->stride, sends->stride);
        vw_requester_post(core);
    }
    vw_send_posted(&qp->hosted);
    vw_leave(qp->hosted.session);
    return error != 0 ? error : fits ? 0 : ENOMEM;
}

VW_PER_MESSAGE static int wr_complete(struct ibv_qp_ex *verbs) {
    struct vw_verbs_qp *qp = vw_qp_of(&verbs->qp_base);
    close_request(qp);
    int error = vw_context_check(verbs->qp_base.context, "ibv_wr_complete");
    error = error != 0 ? error : qp->builder->error;
    error = error != 0 ? error : submit_batch(qp, qp->builder);
    vw_spin_unlock(&qp->builder->lock);
    return error != 0 ? vw_fail(error) : 0;
}

int vw_builder_create(struct vw_verbs_qp *qp) {
    qp->builder = calloc(1, sizeof *qp->builder);
    qp->verbs = (struct ibv_qp_ex){.wr_atomic_cmp_swp = wr_atomic_cmp_swp,
                                   .wr_atomic_fetch_add = wr_atomic_fetch_add,
                                   .wr_bind_mw = wr_bind_mw,
                                   .wr_local_inv = wr_local_inv,
                                   .wr_rdma_read = wr_rdma_read,
                                   .wr_rdma_write = wr_rdma_write,
                                   .wr_rdma_write_imm = wr_rdma_write_imm,
                                   .wr_send = wr_send,
                                   .wr_send_imm = wr_send_imm,
                                   .wr_send_inv = wr_send_inv,
                                   .wr_set_ud_addr = wr_set_ud_addr,
                                   .wr_set_xrc_srqn = wr_set_xrc_srqn,
                                   .wr_set_inline_data = wr_set_inline_data,
                                   .wr_set_inline_data_list = wr_set_inline_data_list,
                                   .wr_set_sge = wr_set_sge,
                                   .wr_set_sge_list = wr_set_sge_list,
                                   .wr_start = wr_start,
                                   .wr_complete = wr_complete,
                                   .wr_abort = wr_abort};
    // It follows wr_abort, whether or not the system header knows it.
    __typeof__(&wr_atomic_write) entry = wr_atomic_write;
    memcpy((char *)qp + offsetof(struct vw_verbs_qp, verbs.wr_abort) + sizeof entry, &entry, sizeof entry);
    return qp->builder != NULL ? 0 : ENOMEM;
}

void vw_builder_destroy(struct vw_builder *builder) {
    if (builder != NULL) {
        free(builder->requests);
        free(builder);
    }
}
