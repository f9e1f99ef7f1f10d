// A batch is posted whole or not at all, and other QPs may post while it is being built. So its
// records collect in private memory and reach the ring in ibv_wr_complete.
#include "verbs/builder.h"

#include "verbs/send_record.h"
#include "verbs/submit.h"

#include <stdlib.h>

struct vw_builder {
    struct vw_spinlock lock; // Held from ibv_wr_start to the end of the batch.
    int error;
    uint32_t count;
    size_t used;
    size_t capacity;
    char *records;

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

static int make_room(struct vw_builder *builder, uint32_t size) {
    if (builder->capacity - builder->used < size) {
        const size_t capacity = 2 * (builder->used + size);
        char *records = realloc(builder->records, capacity);
        if (records == NULL) {
            return ENOMEM;
        }
        builder->records = records;
        builder->capacity = capacity;
    }
    return 0;
}

static int append_request(struct vw_qp *qp, struct vw_builder *builder) {
    struct vw_send_plan plan = {0};
    int error = builder->count < qp->sends.depth ? 0 : ENOMEM;
    if (error != 0 || (error = vw_plan_send(qp, &builder->wr, qp->sends.posted + builder->count, &plan)) != 0 ||
        (error = make_room(builder, plan.size)) != 0) {
        return error;
    }
    struct vw_send *record = (struct vw_send *)(builder->records + builder->used);
    error = vw_encode_send(qp, &builder->wr, &plan, record);
    builder->used += record->header.size;
    builder->count++;
    return error;
}

static void close_request(struct vw_qp *qp) {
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
    builder->used = 0;
    builder->is_open = false;
}

static void wr_abort(struct ibv_qp_ex *verbs) {
    vw_spin_unlock(&builder_of(verbs)->lock);
}

static int submit_batch(struct vw_qp *qp, const struct vw_builder *builder) {
    if (vw_slots_free(&qp->sends) < builder->count) {
        return ENOMEM;
    }
    for (size_t offset = 0; offset < builder->used;) {
        const struct vw_record *record = (const struct vw_record *)(builder->records + offset);
        void *room = vw_submit_reserve(qp->session, record->size);
        if (room == NULL || !vw_guarded_copy(room, record, record->size)) {
            return EIO;
        }
        vw_ring_commit(&qp->session->submit, record->type, record->flags, record->size);
        qp->sends.posted++;
        qp->signaled_sends += (record->flags & IBV_SEND_SIGNALED) != 0;
        offset += record->size;
    }
    return 0;
}

static int wr_complete(struct ibv_qp_ex *verbs) {
    struct vw_qp *qp = vw_qp_of(&verbs->qp_base);
    close_request(qp);
    int error = vw_check_sendable(qp);
    error = error != 0 ? error : qp->builder->error;
    if (error == 0) {
        vw_spin_lock(&qp->session->submit_lock);
        error = submit_batch(qp, qp->builder);
        vw_submit_finish(qp->session, VW_WAKE_PRODUCED);
    }
    vw_spin_unlock(&qp->builder->lock);
    return error != 0 ? vw_fail(error) : 0;
}

int vw_builder_create(struct vw_qp *qp) {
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
                                   .wr_set_inline_data = wr_set_inline_data,
                                   .wr_set_inline_data_list = wr_set_inline_data_list,
                                   .wr_set_sge = wr_set_sge,
                                   .wr_set_sge_list = wr_set_sge_list,
                                   .wr_start = wr_start,
                                   .wr_complete = wr_complete,
                                   .wr_abort = wr_abort};
    // It follows wr_abort, whether or not the system header knows it.
    __typeof__(&wr_atomic_write) entry = wr_atomic_write;
    memcpy((char *)qp + offsetof(struct vw_qp, verbs.wr_abort) + sizeof entry, &entry, sizeof entry);
    return qp->builder != NULL ? 0 : ENOMEM;
}

void vw_builder_destroy(struct vw_builder *builder) {
    if (builder != NULL) {
        free(builder->records);
        free(builder);
    }
}
