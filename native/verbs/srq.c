#include "verbs/srq.h"

#include "verbs/context.h"

#include <stdlib.h>

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr) {
    struct ibv_srq_attr *attr = &srq_init_attr->attr;
    struct vw_srq *srq = calloc(1, sizeof *srq);
    const struct vw_create_srq_request request = {.pd = pd->handle, .max_wr = attr->max_wr, .max_sge = attr->max_sge};
    struct vw_create_srq_reply reply;
    const int error =
        srq == NULL ? ENOMEM : VW_COMMAND(pd->context, "ibv_create_srq", VW_CMD_CREATE_SRQ, &request, &reply);
    if (error != 0) {
        free(srq);
        return vw_fail_null(error);
    }
    srq->verbs = (struct ibv_srq){
        .context = pd->context, .srq_context = srq_init_attr->srq_context, .pd = pd, .handle = reply.srq};
    pthread_mutex_init(&srq->verbs.mutex, NULL);
    pthread_cond_init(&srq->verbs.cond, NULL);
    srq->receives.depth = attr->max_wr = reply.max_wr;
    srq->receives.max_sge = attr->max_sge = reply.max_sge;
    struct vw_session *session = vw_session_of(pd->context);
    pthread_mutex_lock(&session->work_mutex);
    vw_table_insert(&session->srqs, &srq->entry, reply.srq);
    pthread_mutex_unlock(&session->work_mutex);
    return &srq->verbs;
}

struct ibv_srq *vw_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr) {
    if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) && attr->srq_type != IBV_SRQT_BASIC) {
        return vw_fail_null(EOPNOTSUPP);
    }
    if (attr->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED || !(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) ||
        attr->pd == NULL || attr->pd->context != context) {
        return vw_fail_null(EINVAL);
    }
    struct ibv_srq_init_attr basic = {.srq_context = attr->srq_context, .attr = attr->attr};
    struct ibv_srq *srq = ibv_create_srq(attr->pd, &basic);
    attr->attr = basic.attr;
    return srq;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask) {
    const struct vw_modify_srq_request request = {.srq = srq->handle,
                                                  .mask = (uint32_t)srq_attr_mask,
                                                  .max_wr = srq_attr->max_wr,
                                                  .srq_limit = srq_attr->srq_limit};
    struct vw_modify_srq_reply reply;
    const int error = VW_COMMAND(srq->context, "ibv_modify_srq", VW_CMD_MODIFY_SRQ, &request, &reply);
    if (error == 0 && (srq_attr_mask & IBV_SRQ_MAX_WR)) {
        struct vw_session *session = vw_session_of(srq->context);
        vw_spin_lock(&session->submit_lock);
        vw_srq_of(srq)->receives.depth = request.max_wr;
        vw_spin_unlock(&session->submit_lock);
    }
    return error;
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr) {
    const struct vw_query_srq_request request = {.srq = srq->handle};
    struct vw_query_srq_reply reply;
    const int error = VW_COMMAND(srq->context, "ibv_query_srq", VW_CMD_QUERY_SRQ, &request, &reply);
    if (error == 0) {
        *srq_attr = (struct ibv_srq_attr){reply.max_wr, reply.max_sge, reply.srq_limit};
    }
    return error;
}

int ibv_destroy_srq(struct ibv_srq *srq) {
    const struct vw_destroy_srq_request request = {.srq = srq->handle};
    const int error = VW_DESTROY(srq->context, "ibv_destroy_srq", VW_CMD_DESTROY_SRQ, &request);
    if (error != 0) {
        return error;
    }
    struct vw_session *session = vw_session_of(srq->context);
    pthread_mutex_lock(&session->work_mutex);
    const bool busy = vw_srq_of(srq)->users != 0; // Only without a router, which refuses it itself.
    if (!busy) {
        vw_table_remove(&session->srqs, &vw_srq_of(srq)->entry);
    }
    pthread_mutex_unlock(&session->work_mutex);
    if (busy) {
        return vw_fail(EBUSY);
    }
    vw_event_queue_forget(&vw_context_of(srq->context)->events, srq);
    vw_await_acknowledgements(&srq->mutex, &srq->cond, &srq->events_completed, vw_srq_of(srq)->events_delivered);
    free(srq);
    return 0;
}
