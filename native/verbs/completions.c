// The way of a completion into a CQ and out to the program, by ibv_poll_cq or ibv_start_poll.
#include "verbs/clock.h"
#include "verbs/context.h"
#include "verbs/cq.h"
#include "verbs/progress.h"
#include "verbs/qp.h"
#include "verbs/waiting.h"
#include "verbs/work.h"

static bool is_receive(const struct vw_completion *completion) {
    return completion->header.flags & VW_COMPLETION_RECEIVE;
}

// The CQ takes nothing more, and each QP that tries to add to it fails.
static void overrun(struct vw_cq *cq, struct vw_qp *qp) {
    if (!cq->overrun) {
        cq->overrun = true;
        vw_explain("a completion queue of %d entries overran; poll it sooner or create it larger", cq->verbs.cqe);
        vw_event_queue_push(&vw_context_of(cq->verbs.context)->events,
                            (struct vw_notice){&cq->verbs, &cq->async_events_delivered, IBV_EVENT_CQ_ERR});
    }
    if (qp->overrun == VW_NO_OVERRUN) {
        qp->overrun = VW_OVERRUN_UNREPORTED;
        cq->session->has_qps_to_fail = true;
        vw_progress_wake(cq->session);
    }
}

static void notify(struct vw_cq *cq, const struct vw_completion *completion) {
    if (cq->arming == VW_ARMED || (completion->header.flags & VW_COMPLETION_SOLICITED) ||
        completion->status != IBV_WC_SUCCESS) {
        vw_cq_set_arming(cq, VW_UNARMED);
        vw_event_queue_push(&VW_CONTAINER(cq->verbs.channel, struct vw_channel, verbs)->events,
                            (struct vw_notice){.subject = &cq->verbs, .delivered = &cq->completion_events_delivered});
    }
}

void vw_cq_add(struct vw_qp *qp, const struct vw_completion *completion) {
    const bool receive = is_receive(completion);
    struct vw_cq *cq = vw_cq_of(receive ? qp->verbs.qp_base.recv_cq : qp->verbs.qp_base.send_cq);
    qp->send_completions += !receive;
    const uint32_t added = atomic_load_explicit(&cq->added, memory_order_relaxed);
    // Acquire: the poller has finished with the entries that it took.
    const uint32_t taken = atomic_load_explicit(&cq->taken, memory_order_acquire);
    if (VW_UNLIKELY(added - taken >= (uint32_t)cq->verbs.cqe || cq->overrun)) {
        overrun(cq, qp);
        return;
    }
    struct vw_cq_entry *entry = &cq->entries[added & cq->mask];
    *entry = (struct vw_cq_entry){*completion, qp, cq->wants_timestamps ? vw_now_ns() : 0};
    enum vw_poison *poison = receive ? &qp->receive_poison : &qp->send_poison;
    if (VW_UNLIKELY(*poison != VW_UNPOISONED)) {
        // The engine may have learnt of the fault first, and flushed the READ that it belongs to.
        if (completion->status == IBV_WC_SUCCESS || (!receive && completion->status == IBV_WC_WR_FLUSH_ERR)) {
            entry->completion.status = *poison == VW_POISON_NEXT ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR;
        }
        *poison = VW_POISON_REST;
    }
    // Release: the entry, and the stores that came before it on the work ring.
    atomic_store_explicit(&cq->added, added + 1, memory_order_release);
    if (cq->arming != VW_UNARMED) {
        notify(cq, &entry->completion);
    }
}

static void retire(const struct vw_cq_entry *entry) {
    struct vw_qp *qp = entry->qp;
    if (!is_receive(&entry->completion)) {
        atomic_store_explicit(&qp->sends.retired, entry->completion.sends_retired, memory_order_relaxed);
    } else if (qp->receives == &qp->own_receives) {
        atomic_store_explicit(&qp->own_receives.retired, vw_slots_retired(&qp->own_receives) + 1, memory_order_relaxed);
    } else {
        atomic_fetch_add_explicit(&qp->receives->retired, 1, memory_order_relaxed); // Shared between CQs.
    }
}

void vw_cq_purge(struct vw_cq *cq, const struct vw_qp *qp) {
    vw_spin_lock(&cq->lock);
    pthread_mutex_lock(&cq->session->work_mutex);
    // Backwards, so that `added` never falls under a poller that looks without the lock.
    uint32_t first_kept = cq->added;
    for (uint32_t i = cq->added; i != cq->taken; i--) {
        const struct vw_cq_entry *entry = &cq->entries[(i - 1) & cq->mask];
        if (entry->qp == qp) {
            retire(entry);
        } else {
            cq->entries[--first_kept & cq->mask] = *entry;
        }
    }
    cq->taken = first_kept;
    pthread_mutex_unlock(&cq->session->work_mutex);
    vw_spin_unlock(&cq->lock);
}

static uint32_t waiting_entries(const struct vw_cq *cq) {
    const uint32_t taken = atomic_load_explicit(&cq->taken, memory_order_relaxed);
    return atomic_load_explicit(&cq->added, memory_order_acquire) - taken;
}

static int report_empty(struct vw_cq *cq, bool served) {
    struct vw_session *session = cq->session;
    if (vw_session_failed(session) || VW_UNLIKELY(cq->overrun)) {
        return waiting_entries(cq) != 0 ? 0 : vw_fail(cq->overrun ? EOVERFLOW : EIO);
    }
    // A program with an armed CQ is about to sleep, not to poll again.
    if (!vw_hint_get(&session->shared->armed)) {
        vw_hint_set(&session->shared->polling, 1);
    }
    if (!served) {
        vw_poller_back_off(session);
    }
    return ENOENT;
}

// Returns 0 if there may be entries, ENOENT if there are none, or the reason why none will come.
static int refill(struct vw_cq *cq, uint32_t wanted) {
    struct vw_session *session = cq->session;
    if (vw_session_inherited(session)) {
        return vw_context_check(cq->verbs.context, "ibv_poll_cq");
    }
    const bool served = waiting_entries(cq) < wanted && vw_work_try_serve(session);
    if (waiting_entries(cq) == 0) {
        return report_empty(cq, served);
    }
    vw_hint_set(&session->shared->polling, 0);
    return 0;
}

static void describe(const struct vw_completion *completion, struct ibv_wc *wc) {
    *wc = (struct ibv_wc){.wr_id = completion->wr_id,
                          .status = completion->status,
                          .opcode = completion->opcode,
                          .byte_len = completion->byte_length,
                          .imm_data = completion->immediate,
                          .qp_num = completion->qpn,
                          .src_qp = completion->source_qpn,
                          .wc_flags = completion->wc_flags,
                          .sl = completion->service_level};
}

int vw_poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *wc) {
    struct vw_cq *cq = vw_cq_of(verbs);
    if (VW_UNLIKELY(capacity <= 0)) {
        return 0;
    }
    const int error = refill(cq, (uint32_t)capacity);
    if (error != 0) {
        return error == ENOENT ? 0 : -error;
    }
    vw_spin_lock(&cq->lock);
    const uint32_t taken = atomic_load_explicit(&cq->taken, memory_order_relaxed);
    const uint32_t waiting = waiting_entries(cq);
    const uint32_t count = waiting < (uint32_t)capacity ? waiting : (uint32_t)capacity;
    for (uint32_t i = 0; i < count; i++) {
        const struct vw_cq_entry *entry = &cq->entries[(taken + i) & cq->mask];
        describe(&entry->completion, &wc[i]);
        retire(entry);
    }
    atomic_store_explicit(&cq->taken, taken + count, memory_order_release);
    vw_spin_unlock(&cq->lock);
    return (int)count;
}

static struct vw_cq *cq_of_extended(struct ibv_cq_ex *cq) {
    return vw_cq_of(ibv_cq_ex_to_cq(cq));
}

static int next_poll(struct ibv_cq_ex *extended) {
    struct vw_cq *cq = cq_of_extended(extended);
    if (waiting_entries(cq) == 0) {
        return ENOENT;
    }
    const uint32_t taken = atomic_load_explicit(&cq->taken, memory_order_relaxed);
    cq->current = cq->entries[taken & cq->mask];
    retire(&cq->current);
    atomic_store_explicit(&cq->taken, taken + 1, memory_order_release);
    extended->wr_id = cq->current.completion.wr_id;
    extended->status = cq->current.completion.status;
    return 0;
}

static void end_poll(struct ibv_cq_ex *extended) {
    vw_spin_unlock(&cq_of_extended(extended)->lock);
}

static int start_poll(struct ibv_cq_ex *extended, struct ibv_poll_cq_attr *attr) {
    struct vw_cq *cq = cq_of_extended(extended);
    int error = attr != NULL && attr->comp_mask != 0 ? EINVAL : refill(cq, UINT32_MAX);
    if (error != 0) {
        return error;
    }
    vw_spin_lock(&cq->lock);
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
READER(uint32_t, read_byte_len, entry->completion.byte_length)
READER(__be32, read_imm_data, entry->completion.immediate)
READER(uint32_t, read_qp_num, entry->completion.qpn)
READER(uint32_t, read_src_qp, entry->completion.source_qpn)
READER(unsigned, read_wc_flags, entry->completion.wc_flags)
READER(uint8_t, read_sl, entry->completion.service_level)
READER(uint64_t, read_timestamp, entry->timestamp_ns)
READER(uint64_t, read_wallclock, entry->timestamp_ns + vw_clock_ns(CLOCK_REALTIME) - vw_now_ns())
READER(uint32_t, read_zero_word, 0)
READER(uint8_t, read_zero_byte, 0)

void vw_cq_init_extended(struct vw_cq *cq) {
    struct ibv_cq_ex *extended = &cq->extended;
    extended->start_poll = start_poll;
    extended->next_poll = next_poll;
    extended->end_poll = end_poll;
    extended->read_opcode = read_opcode;
    extended->read_vendor_err = read_zero_word;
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
