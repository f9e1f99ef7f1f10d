#include "verbs/srq.h"

#include <stdlib.h>

#include "session/traffic.h"
#include "verbs/xrcd.h"

static bool shape_receives(struct vw_queue *queue, uint32_t depth, uint32_t max_sge) {
    queue->entries =
        malloc(vw_queue_shape(queue, depth, max_sge, sizeof(struct vw_receive) + max_sge * sizeof(struct vw_sge)));
    return queue->entries != NULL;
}

static void abandon_srq(struct vw_owned *owned) {
    struct vw_srq *srq = VW_CONTAINER(owned, struct vw_srq, owned);
    vw_table_remove(&vw_session_of(srq->verbs.context)->srqs, &srq->shared.entry);
    vw_evict_legs(&srq->legs);
}

static void dispose_srq(struct vw_owned *owned) {
    vw_free_legs(&VW_CONTAINER(owned, struct vw_srq, owned)->legs);
}

static int create_srq_in_router(const struct ibv_srq_init_attr_ex *attr, struct vw_create_xrc_srq_reply *reply) {
    struct ibv_pd *pd = attr->pd;
    if (attr->xrcd == NULL) {
        const struct vw_create_srq_request request = {pd->handle, attr->attr.max_wr, attr->attr.max_sge};
        struct vw_create_srq_reply basic = {0};
        const int error = VW_COMMAND(pd->context, "ibv_create_srq", VW_CMD_CREATE_SRQ, &request, &basic);
        *reply = (struct vw_create_xrc_srq_reply){.srq = basic.srq, .max_wr = basic.max_wr, .max_sge = basic.max_sge};
        return error;
    }
    const struct vw_create_xrc_srq_request request = {.xrcd = vw_xrcd_of(attr->xrcd)->handle,
                                                      .pd = pd->handle,
                                                      .cq = attr->cq->handle,
                                                      .max_wr = attr->attr.max_wr,
                                                      .max_sge = attr->attr.max_sge};
    return VW_COMMAND(pd->context, "ibv_create_srq_ex", VW_CMD_CREATE_XRC_SRQ, &request, reply);
}

// `xrcd` and `cq` are both set or both NULL.
static struct ibv_srq *create_srq(const struct ibv_srq_init_attr_ex *attr, struct ibv_srq_attr *granted) {
    struct ibv_pd *pd = attr->pd;
    struct vw_srq *srq = calloc(1, sizeof *srq);
    struct vw_create_xrc_srq_reply reply;
    int error = srq == NULL ? ENOMEM : create_srq_in_router(attr, &reply);
    if (error == 0 && !shape_receives(&srq->shared.receives.queue, reply.max_wr, reply.max_sge)) {
        (void)VW_DESTROY(pd->context, NULL, VW_CMD_DESTROY_SRQ, &(struct vw_destroy_srq_request){.srq = reply.srq});
        error = ENOMEM;
    }
    if (error != 0) {
        free(srq);
        return vw_fail_null(error);
    }
    srq->verbs =
        (struct ibv_srq){.context = pd->context, .srq_context = attr->srq_context, .pd = pd, .handle = reply.srq};
    pthread_mutex_init(&srq->verbs.mutex, NULL);
    pthread_cond_init(&srq->verbs.cond, NULL);
    granted->max_wr = reply.max_wr;
    granted->max_sge = reply.max_sge;
    srq->shared.receives.pd = pd->handle;
    srq->shared.subject = vw_subject_in(pd->context, &srq->verbs);
    vw_node_init(&srq->legs.all);
    srq->owned.dispose = dispose_srq;
    if (attr->cq != NULL) {
        srq->number = reply.srq_num;
        srq->legs.cq = &vw_cq_of(attr->cq)->queue;
        srq->shared.legs = &srq->legs;
        vw_cq_of(attr->cq)->users++;
    }
    struct vw_session *session = vw_session_of(pd->context);
    vw_enter(session);
    vw_table_insert(&session->srqs, &srq->shared.entry, reply.srq);
    vw_own(pd->context, &srq->owned, abandon_srq);
    vw_leave(session);
    return &srq->verbs;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr) {
    struct ibv_srq_attr *attr = &srq_init_attr->attr;
    return create_srq(
        &(struct ibv_srq_init_attr_ex){.srq_context = srq_init_attr->srq_context, .attr = *attr, .pd = pd}, attr);
}

struct ibv_srq *vw_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr) {
    const enum ibv_srq_type type = attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
    if (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC) {
        return vw_fail_null(EOPNOTSUPP);
    }
    const bool is_xrc = type == IBV_SRQT_XRC;
    const uint32_t needed = IBV_SRQ_INIT_ATTR_PD | (is_xrc ? IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ : 0);
    if (attr->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED || (attr->comp_mask & needed) != needed || attr->pd == NULL ||
        attr->pd->context != context || (is_xrc && (attr->xrcd == NULL || attr->cq == NULL))) {
        return vw_fail_null(EINVAL);
    }
    const struct ibv_srq_init_attr_ex known = {.srq_context = attr->srq_context,
                                               .attr = attr->attr,
                                               .pd = attr->pd,
                                               .xrcd = is_xrc ? attr->xrcd : NULL,
                                               .cq = is_xrc ? attr->cq : NULL};
    return create_srq(&known, &attr->attr);
}

int vw_get_srq_num(struct ibv_srq *srq, uint32_t *srq_num) {
    *srq_num = vw_srq_of(srq)->number;
    return *srq_num != 0 ? 0 : vw_fail(EOPNOTSUPP);
}

static int check_change(struct ibv_srq *srq, const struct ibv_srq_attr *attr, int mask) {
    const struct vw_query_device_reply *limits = &vw_context_of(srq->context)->limits;
    if ((mask & IBV_SRQ_MAX_WR) && !(limits->device_cap_flags & IBV_DEVICE_SRQ_RESIZE)) {
        vw_explain("ibv_modify_srq: the NIC path resizes no SRQ");
        return EOPNOTSUPP;
    }
    return (mask & IBV_SRQ_MAX_WR) && (attr->max_wr == 0 || attr->max_wr > limits->max_srq_wr) ? EINVAL : 0;
}

// Swaps the queue's entries for those of `other`. Pollers go on writing `retired`.
static void move_receives(struct vw_queue *queue, struct vw_queue *other) {
    for (uint32_t index = queue->head; index != queue->posted; index++) {
        memcpy(vw_queue_at(other, index), vw_queue_at(queue, index), queue->stride);
    }
    uint8_t *old = queue->entries;
    queue->entries = other->entries;
    queue->mask = other->mask;
    queue->depth = other->depth;
    other->entries = old;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask) {
    struct vw_receive_queue *receives = &vw_srq_of(srq)->shared.receives;
    struct vw_queue resized = {0};
    int error = vw_context_check(srq->context, "ibv_modify_srq");
    error = error != 0 ? error : check_change(srq, srq_attr, srq_attr_mask);
    if (error != 0 ||
        ((srq_attr_mask & IBV_SRQ_MAX_WR) && !shape_receives(&resized, srq_attr->max_wr, receives->queue.max_sge))) {
        return vw_fail(error != 0 ? error : ENOMEM);
    }
    vw_enter(vw_session_of(srq->context));
    const uint32_t depth = resized.entries != NULL ? resized.depth : receives->queue.depth;
    const uint32_t limit = srq_attr_mask & IBV_SRQ_LIMIT ? srq_attr->srq_limit : receives->limit;
    const bool fits = limit <= depth && receives->queue.posted - receives->queue.head <= depth;
    if (fits && resized.entries != NULL) {
        move_receives(&receives->queue, &resized);
    }
    receives->limit = fits ? limit : receives->limit;
    vw_leave(vw_session_of(srq->context));
    free(resized.entries);
    if (!fits && (srq_attr_mask & IBV_SRQ_MAX_WR)) {
        vw_explain("ibv_modify_srq: the SRQ cannot shrink to %u, below its requests or its limit", depth);
    }
    return fits ? 0 : vw_fail(EINVAL);
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr) {
    const struct vw_receive_queue *receives = &vw_srq_of(srq)->shared.receives;
    const int error = vw_context_check(srq->context, "ibv_query_srq");
    if (error == 0) {
        vw_enter(vw_session_of(srq->context));
        *srq_attr = (struct ibv_srq_attr){receives->queue.depth, receives->queue.max_sge, receives->limit};
        vw_leave(vw_session_of(srq->context));
    }
    return error;
}

static void leave_cq(struct vw_srq *srq) {
    struct vw_cq *cq = srq->legs.cq;
    vw_spin_lock(&cq->lock);
    vw_enter(cq->session);
    vw_purge_legs(&srq->legs);
    vw_leave(cq->session);
    vw_spin_unlock(&cq->lock);
    vw_free_legs(&srq->legs);
    VW_CONTAINER(cq, struct vw_verbs_cq, queue)->users--;
}

int ibv_destroy_srq(struct ibv_srq *verbs) {
    struct vw_srq *srq = vw_srq_of(verbs);
    const struct vw_destroy_srq_request request = {.srq = verbs->handle};
    vw_finish_answers(vw_session_of(verbs->context));
    const int error = VW_DESTROY(verbs->context, "ibv_destroy_srq", VW_CMD_DESTROY_SRQ, &request);
    if (error != 0 || srq->users != 0) { // Only without a router, which refuses it itself.
        return error != 0 ? error : vw_refuse_busy("ibv_destroy_srq", "SRQ", srq->users);
    }
    vw_disown(verbs->context, &srq->owned);
    if (srq->shared.legs != NULL) {
        leave_cq(srq);
    }
    vw_event_queue_forget(srq->shared.subject.events, verbs);
    vw_await_acknowledgements(&verbs->mutex, &verbs->cond, &verbs->events_completed, srq->shared.subject.delivered);
    free(srq->shared.receives.queue.entries);
    free(srq);
    return 0;
}
