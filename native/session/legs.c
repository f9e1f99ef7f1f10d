#include "session/legs.h"

#include <stdlib.h>

#include "session/completions.h"
#include "session/qps.h"
#include "transport/states.h"

struct leg {
    struct vw_node node;
    uint8_t status; // It has no place on the board.
    struct vw_hosted_qp hosted;
};

// The leg after `leg`, or the first after NULL.
static struct leg *next_leg(const struct vw_legs *legs, const struct leg *leg) {
    struct vw_node *next = leg != NULL ? leg->node.next : legs->all.next;
    return next != &legs->all ? (struct leg *)next : NULL;
}

static bool has_completion(const struct vw_cq *cq, const struct vw_qp *qp) {
    for (uint32_t index = cq->taken; index != cq->written; index++) {
        if (cq->entries[index & cq->mask].qp == qp) {
            return true;
        }
    }
    return false;
}

// Frees the legs whose target has gone, failed or been reset. A poller holds the CQ's lock while it looks at a QP.
static void sweep_legs(struct vw_legs *legs) {
    if (legs->count < legs->sweep_at || !vw_spin_try_lock(&legs->cq->lock)) {
        return;
    }
    struct vw_legs ended;
    vw_node_init(&ended.all);
    for (struct leg *leg = next_leg(legs, NULL), *following; leg != NULL; leg = following) {
        following = next_leg(legs, leg);
        struct vw_hosted_qp *qp = &leg->hosted;
        if (qp->core.state == IBV_QPS_ERR && !qp->is_busy && !vw_node_is_linked(&qp->responder.node) &&
            !has_completion(legs->cq, &qp->core)) {
            vw_node_unlink(&leg->node);
            vw_node_insert_before(&ended.all, &leg->node);
            legs->count--;
        }
    }
    vw_spin_unlock(&legs->cq->lock);
    legs->sweep_at = 2 * legs->count + 1;
    vw_evict_legs(&ended);
    vw_free_legs(&ended);
}

static struct vw_hosted_qp *add_leg(struct vw_session *session, struct vw_shared_queue *srq, uint32_t number) {
    sweep_legs(srq->legs);
    struct leg *leg = calloc(1, sizeof *leg);
    if (leg == NULL) {
        return NULL;
    }
    struct vw_hosted_qp *qp = &leg->hosted;
    qp->status = &leg->status;
    qp->send_cq = qp->receive_cq = srq->legs->cq;
    qp->core.qpn = number;
    qp->core.pd = srq->receives.pd;
    qp->core.type = IBV_QPT_RC;
    qp->core.xrc = VW_XRC_LEG;
    qp->core.has_srq = true;
    qp->core.responder.receives = &srq->receives;
    vw_host_qp(session, qp);
    vw_node_insert_before(&srq->legs->all, &leg->node);
    srq->legs->count++;
    return qp;
}

bool vw_take_leg(struct vw_session *session, struct vw_hosted_qp *known, const struct vw_packet *packet,
                 const struct vw_leg *leg) {
    struct vw_entry *entry = vw_table_find(&session->srqs, leg->srq);
    struct vw_shared_queue *srq = entry != NULL ? VW_CONTAINER(entry, struct vw_shared_queue, entry) : NULL;
    if (srq == NULL || srq->legs == NULL) {
        return true; // It has just been destroyed.
    }
    // A leg of another SRQ has ended, and its number has been given out again. It waits to be freed under none.
    if (known != NULL && known->core.responder.receives != &srq->receives) {
        vw_table_remove(&session->qps, &known->entry);
        vw_table_insert(&session->qps, &known->entry, known->core.qpn = VW_MULTICAST_QPN);
        known = NULL;
    }
    struct vw_hosted_qp *qp = known != NULL ? known : add_leg(session, srq, packet->destination_qpn);
    if (qp == NULL) {
        return false;
    }
    const bool is_connected = qp->core.state == IBV_QPS_RTS && qp->epoch == packet->epoch;
    if (!is_connected) {
        vw_reset_hosted_qp(qp);
    }
    qp->epoch = packet->epoch;
    qp->core.shown_qpn = leg->target_qpn;
    const struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS,
                                     .rq_psn = packet->psn,
                                     .dest_qp_num = packet->source_qpn,
                                     .qp_access_flags = leg->access,
                                     .min_rnr_timer = (uint8_t)leg->min_rnr_timer};
    vw_qp_change(&qp->core, &attr,
                 IBV_QP_STATE | IBV_QP_DEST_QPN | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER |
                     (is_connected ? 0 : IBV_QP_RQ_PSN));
    return true;
}

void vw_evict_legs(struct vw_legs *legs) {
    for (struct leg *leg = NULL; (leg = next_leg(legs, leg)) != NULL;) {
        vw_evict_qp(&leg->hosted);
    }
}

void vw_purge_legs(struct vw_legs *legs) {
    for (struct leg *leg = NULL; (leg = next_leg(legs, leg)) != NULL;) {
        vw_cq_purge(legs->cq, &leg->hosted.core);
    }
}

void vw_free_legs(struct vw_legs *legs) {
    for (struct leg *leg = next_leg(legs, NULL), *following; leg != NULL; leg = following) {
        following = next_leg(legs, leg);
        free(leg);
    }
    vw_node_init(&legs->all);
}
