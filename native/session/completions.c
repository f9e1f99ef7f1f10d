#include "session/completions.h"

#include "client/client.h"
#include "client/clock.h"

bool vw_cq_add(struct vw_cq *cq, struct vw_qp *qp, const struct vw_completion *completion) {
    // Acquire: the poller has finished with the entries that it took.
    const uint32_t taken = atomic_load_explicit(&cq->taken, memory_order_acquire);
    if (VW_UNLIKELY(cq->written - taken >= cq->capacity || cq->overrun)) {
        if (!atomic_exchange(&cq->overrun, true)) {
            vw_explain("a completion queue of %u entries overran; poll it sooner or create it larger", cq->capacity);
            vw_raise(&cq->subject, IBV_EVENT_CQ_ERR);
        }
        return false;
    }
    if (cq->written == atomic_load_explicit(&cq->added, memory_order_relaxed)) {
        cq->next_unrevealed = cq->session->unrevealed;
        cq->session->unrevealed = cq;
    }
    cq->entries[cq->written++ & cq->mask] =
        (struct vw_cq_entry){*completion, qp, cq->wants_timestamps ? vw_now_ns() : 0};
    return true;
}

static void store_arming(struct vw_cq *cq, enum vw_arming arming) {
    const unsigned change = (unsigned)(arming != VW_UNARMED) - (unsigned)(cq->arming != VW_UNARMED);
    cq->session->armed_cqs += change;
    cq->session->armed_for_connections += cq->serves_connections ? change : 0;
    cq->arming = arming;
}

void vw_cq_serve_connections(struct vw_cq *cq) {
    cq->session->armed_for_connections += !cq->serves_connections && cq->arming != VW_UNARMED;
    cq->serves_connections = true;
}

// Raises the event of an armed CQ if an entry from `first` on calls for it.
VW_APART static void announce(struct vw_cq *cq, uint32_t first) {
    const uint32_t end = atomic_load_explicit(&cq->added, memory_order_relaxed);
    for (uint32_t index = first; index != end; index++) {
        const struct vw_completion *completion = &cq->entries[index & cq->mask].completion;
        if (cq->arming == VW_ARMED || completion->solicited || completion->status != IBV_WC_SUCCESS) {
            store_arming(cq, VW_UNARMED);
            cq->announced = end;
            if (cq->announcements++ == 0) {
                cq->next_announcing = cq->session->announcing;
                cq->session->announcing = cq;
            }
            return;
        }
    }
}

void vw_reveal_completions(struct vw_session *session) {
    for (struct vw_cq *cq; (cq = session->unrevealed) != NULL;) {
        session->unrevealed = cq->next_unrevealed;
        const uint32_t first = atomic_load_explicit(&cq->added, memory_order_relaxed);
        // Release: the entries, and the bytes that they report.
        atomic_store_explicit(&cq->added, cq->written, memory_order_release);
        if (VW_UNLIKELY(cq->arming != VW_UNARMED)) {
            announce(cq, first);
        }
    }
}

// As on mlx5, arming also covers entries that no event has, and that nobody has polled. UCX sleeps on that.
void vw_cq_set_arming(struct vw_cq *cq, enum vw_arming arming) {
    store_arming(cq, arming);
    const uint32_t taken = atomic_load_explicit(&cq->taken, memory_order_relaxed);
    if (arming != VW_UNARMED) {
        announce(cq, cq->announced - taken <= cq->added - taken ? cq->announced : taken);
    }
}

void vw_cq_purge(struct vw_cq *cq, const struct vw_qp *qp) {
    // Backwards, so that `added` never falls under a poller that looks without the lock.
    uint32_t first_kept = cq->written;
    for (uint32_t i = cq->written; i != cq->taken; i--) {
        const struct vw_cq_entry *entry = &cq->entries[(i - 1) & cq->mask];
        if (entry->qp != qp) {
            cq->entries[--first_kept & cq->mask] = *entry;
        } else if (entry->completion.is_receive) {
            vw_cq_retire(entry);
        }
    }
    cq->taken = first_kept;
}
