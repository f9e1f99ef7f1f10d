#include "verbs/poll.h"

#include "client/clock.h"
#include "session/traffic.h"
#include "session/waiting.h"

// Returns 0 if there may be entries, ENOENT if there are none, or the reason why none will come. The rings wait while
// the CQ has entries, so that they do not run ahead of the program.
static inline int refill(struct vw_verbs_cq *cq) {
    struct vw_cq *queue = &cq->queue;
    struct vw_session *session = queue->session;
    if (vw_session_inherited(session)) {
        return vw_context_check(cq->verbs.context, "ibv_poll_cq");
    }
    vw_note_poll(session);
    if (vw_cq_waiting(queue) != 0 || vw_poll_traffic(session)) {
        vw_poller_busy(session);
        return vw_cq_waiting(queue) != 0 ? 0 : ENOENT;
    }
    if (vw_session_failed(session) || VW_UNLIKELY(queue->overrun)) {
        return vw_cq_waiting(queue) != 0 ? 0 : vw_fail(queue->overrun ? EOVERFLOW : EIO);
    }
    vw_poll_found_nothing(session);
    return ENOENT;
}

static uint32_t vendor_error_of(const struct vw_completion *completion) {
    return completion->status == IBV_WC_SUCCESS ? 0 : completion->immediate;
}

static void to_work_completion(const struct vw_cq_entry *entry, struct ibv_wc *wc) {
    const struct vw_completion *completion = &entry->completion;
    *wc = (struct ibv_wc){.wr_id = completion->wr_id,
                          .status = completion->status,
                          .opcode = completion->opcode,
                          .vendor_err = vendor_error_of(completion),
                          .byte_len = completion->byte_length,
                          .imm_data = completion->immediate,
                          .qp_num = entry->qp->shown_qpn,
                          .src_qp = completion->source_qpn,
                          .wc_flags = completion->wc_flags,
                          .sl = completion->service_level};
}

int vw_poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *wc) {
    struct vw_cq *cq = &vw_cq_of(verbs)->queue;
    if (VW_UNLIKELY(capacity <= 0)) {
        return 0;
    }
    const int error = refill(vw_cq_of(verbs));
    if (error != 0) {
        return error == ENOENT ? 0 : -error;
    }
    vw_spin_lock(&cq->lock);
    const uint32_t taken = atomic_load_explicit(&cq->taken, memory_order_relaxed);
    const uint32_t waiting = vw_cq_waiting(cq);
    const uint32_t count = waiting < (uint32_t)capacity ? waiting : (uint32_t)capacity;
    for (uint32_t i = 0; i < count; i++) {
        const struct vw_cq_entry *entry = &cq->entries[(taken + i) & cq->mask];
        to_work_completion(entry, &wc[i]);
        vw_cq_retire(entry);
    }
    atomic_store_explicit(&cq->taken, taken + count, memory_order_release);
    vw_spin_unlock(&cq->lock);
    return (int)count;
}

static struct vw_verbs_cq *cq_of_extended(struct ibv_cq_ex *cq) {
    return vw_cq_of(ibv_cq_ex_to_cq(cq));
}

static int next_poll(struct ibv_cq_ex *extended) {
    struct vw_verbs_cq *cq = cq_of_extended(extended);
    struct vw_cq *queue = &cq->queue;
    if (vw_cq_waiting(queue) == 0) {
        return ENOENT;
    }
    const uint32_t taken = atomic_load_explicit(&queue->taken, memory_order_relaxed);
    cq->current = queue->entries[taken & queue->mask];
    vw_cq_retire(&cq->current);
    atomic_store_explicit(&queue->taken, taken + 1, memory_order_release);
    extended->wr_id = cq->current.completion.wr_id;
    extended->status = cq->current.completion.status;
    return 0;
}

static void end_poll(struct ibv_cq_ex *extended) {
    vw_spin_unlock(&cq_of_extended(extended)->queue.lock);
}

static int start_poll(struct ibv_cq_ex *extended, struct ibv_poll_cq_attr *attr) {
    struct vw_verbs_cq *cq = cq_of_extended(extended);
    int error = attr != NULL && attr->comp_mask != 0 ? EINVAL : refill(cq);
    if (error != 0) {
        return error;
    }
    vw_spin_lock(&cq->queue.lock);
    error = next_poll(extended);
    if (error != 0) {
        end_poll(extended);
    }
    return error;
}

#define READER(type, name, value)                                                                                      \
    static type name(struct ibv_cq_ex *extended) {                                                                     \
        const struct vw_cq_entry *entry = &cq_of_extended(extended)->current;                                          \
        (void)entry;                                                                                                   \
        return value;                                                                                                  \
    }
READER(enum ibv_wc_opcode, read_opcode, entry->completion.opcode)
READER(uint32_t, read_vendor_err, vendor_error_of(&entry->completion))
READER(uint32_t, read_byte_len, entry->completion.byte_length)
READER(__be32, read_imm_data, entry->completion.immediate)
READER(uint32_t, read_qp_num, entry->qp->shown_qpn)
READER(uint32_t, read_src_qp, entry->completion.source_qpn)
READER(unsigned, read_wc_flags, entry->completion.wc_flags)
READER(uint8_t, read_sl, entry->completion.service_level)
READER(uint64_t, read_timestamp, entry->timestamp_ns)
READER(uint64_t, read_wallclock, entry->timestamp_ns + vw_clock_ns(CLOCK_REALTIME) - vw_now_ns())
READER(uint32_t, read_zero_word, 0)
READER(uint8_t, read_zero_byte, 0)

void vw_cq_init_extended(struct vw_verbs_cq *cq) {
    struct ibv_cq_ex *extended = &cq->extended;
    extended->start_poll = start_poll;
    extended->next_poll = next_poll;
    extended->end_poll = end_poll;
    extended->read_opcode = read_opcode;
    extended->read_vendor_err = read_vendor_err;
    extended->read_byte_len = read_byte_len;
    extended->read_imm_data = read_imm_data;
    extended->read_qp_num = read_qp_num;
    extended->read_src_qp = read_src_qp;
    extended->read_wc_flags = read_wc_flags;
    extended->read_slid = read_zero_word;
    extended->read_sl = read_sl;
    extended->read_dlid_path_bits = read_zero_byte;
    extended->read_completion_ts = read_timestamp;
    extended->read_completion_wallclock_ns = read_wallclock;
}
