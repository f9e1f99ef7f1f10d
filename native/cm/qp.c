// The QP, SRQ and CQs that rdma_cm creates for an id, and the attributes that move the QP.
#include <rdma/rdma_verbs.h>
#include <string.h>

#include "cm/cm.h"

enum {
    RNR_TIMER_655_MS = 0,
    RNR_TIMER_640_US = 12,
};

static unsigned remote_access(const struct cm_id *id) {
    if (id->progress < CM_CONNECTING)
        return 0;
    const unsigned reads = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    return IBV_ACCESS_REMOTE_WRITE | (id->responder_resources ? reads : 0);
}

static int init_attributes(const struct cm_id *id, enum ibv_qp_type type, struct ibv_qp_attr *attr) {
    attr->port_num = CM_PORT;
    if (type == IBV_QPT_UD) {
        attr->qkey = RDMA_UDP_QKEY;
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    }
    attr->qp_access_flags = remote_access(id);
    return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
}

static int receive_attributes(const struct cm_id *id, enum ibv_qp_type type, struct ibv_qp_attr *attr) {
    if (type == IBV_QPT_UD)
        return 0;
    attr->ah_attr = cm_address_vector(id, &id->path.dgid);
    attr->path_mtu = IBV_MTU_4096;
    attr->dest_qp_num = id->remote_qp_num;
    attr->rq_psn = id->psn;
    // Setting the access flags here saves a second pass through INIT.
    attr->qp_access_flags = remote_access(id);
    const int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_ACCESS_FLAGS;
    if (type != IBV_QPT_RC)
        return mask;
    attr->max_dest_rd_atomic = id->responder_resources;
    // The kernel always sets the longest delay. That matters only to a peer that counts its retries.
    attr->min_rnr_timer = id->peer_retries_forever ? RNR_TIMER_640_US : RNR_TIMER_655_MS;
    return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int send_attributes(const struct cm_id *id, enum ibv_qp_type type, struct ibv_qp_attr *attr) {
    attr->sq_psn = id->psn;
    if (type != IBV_QPT_RC)
        return IBV_QP_SQ_PSN;
    attr->timeout = id->ack_timeout;
    attr->retry_cnt = id->retry_count;
    attr->rnr_retry = id->rnr_retry_count;
    attr->max_rd_atomic = id->initiator_depth;
    return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

// Returns the mask, or zero for a state that the id cannot describe yet.
static int attributes_for(const struct cm_id *id, enum ibv_qp_type type, enum ibv_qp_state state,
                          struct ibv_qp_attr *attr) {
    *attr = (struct ibv_qp_attr){.qp_state = state};
    if (type != IBV_QPT_UD && (cm_has_ended(id) || id->progress == CM_LISTENING))
        return 0;
    if (state == IBV_QPS_INIT)
        return IBV_QP_STATE | init_attributes(id, type, attr);
    if (type != IBV_QPT_UD && id->progress != CM_PEER_KNOWN)
        return 0;
    if (state == IBV_QPS_RTR)
        return IBV_QP_STATE | receive_attributes(id, type, attr);
    return state == IBV_QPS_RTS ? IBV_QP_STATE | send_attributes(id, type, attr) : 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask) {
    if (!id->verbs || !qp_attr || !qp_attr_mask)
        return cm_result(EINVAL);
    // The kernel gives those of INIT for any state until there is a connection, and access flags for INIT alone.
    const enum ibv_qp_state asked = qp_attr->qp_state;
    const bool is_early = cm_is_datagram(cm_id_of(id)) || cm_id_of(id)->progress < CM_CONNECTING;
    *qp_attr_mask = attributes_for(cm_id_of(id), id->qp_type, is_early ? IBV_QPS_INIT : asked, qp_attr);
    qp_attr->qp_state = asked;
    if (!is_early && asked != IBV_QPS_INIT) {
        *qp_attr_mask &= ~IBV_QP_ACCESS_FLAGS;
        qp_attr->qp_access_flags = 0;
    }
    return cm_result(*qp_attr_mask ? 0 : EINVAL);
}

static int move_qp(const struct cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state) {
    struct ibv_qp_attr attr;
    const int mask = attributes_for(id, qp->qp_type, state, &attr);
    return mask ? ibv_modify_qp(qp, &attr, mask) : EINVAL;
}

static int make_ready(const struct cm_id *id, struct ibv_qp *qp) {
    const int error = move_qp(id, qp, IBV_QPS_RTR);
    return error ? error : move_qp(id, qp, IBV_QPS_RTS);
}

int cm_qp_connect(struct cm_id *id) {
    return id->public.qp ? make_ready(id, id->public.qp) : 0;
}

int cm_qp_fail(struct cm_id *id) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
    return id->public.qp ? ibv_modify_qp(id->public.qp, &attr, IBV_QP_STATE) : 0;
}

static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel) {
    if (*cq)
        ibv_destroy_cq(*cq);
    if (*channel)
        ibv_destroy_comp_channel(*channel);
    *cq = NULL;
    *channel = NULL;
}

static void destroy_cqs(struct rdma_cm_id *id) {
    // Programs may store one CQ or channel of their own in both places.
    if (id->send_cq == id->recv_cq)
        id->send_cq = NULL;
    if (id->send_cq_channel == id->recv_cq_channel)
        id->send_cq_channel = NULL;
    destroy_cq(&id->send_cq, &id->send_cq_channel);
    destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

// The helpers in rdma_verbs.h expect a channel for each CQ, and the id as the CQ's context.
static int ensure_cq(struct rdma_cm_id *id, uint32_t entries, struct ibv_cq **cq, struct ibv_comp_channel **channel) {
    if (*cq)
        return 0;
    *channel = ibv_create_comp_channel(id->verbs);
    if (*channel)
        *cq = ibv_create_cq(id->verbs, entries ? (int)entries : 1, id, *channel, 0);
    return *cq ? 0 : errno;
}

static int supply_cqs(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr) {
    uint32_t receives = attr->cap.max_recv_wr;
    struct ibv_srq_attr shared;
    if (!attr->recv_cq && attr->srq && ibv_query_srq(attr->srq, &shared) == 0)
        receives = shared.max_wr;
    int error = attr->recv_cq ? 0 : ensure_cq(id, receives, &id->recv_cq, &id->recv_cq_channel);
    if (!error && !attr->send_cq)
        error = ensure_cq(id, attr->cap.max_send_wr, &id->send_cq, &id->send_cq_channel);
    if (!attr->recv_cq)
        attr->recv_cq = id->recv_cq;
    if (!attr->send_cq)
        attr->send_cq = id->send_cq;
    return error;
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr) {
    if (id->qp || !id->verbs || !qp_init_attr)
        return cm_result(EINVAL);
    struct ibv_qp_init_attr_ex attr = *qp_init_attr;
    if (!(attr.comp_mask & IBV_QP_INIT_ATTR_PD) || !attr.pd)
        attr.pd = id->pd;
    attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
    if (!attr.pd || attr.pd->context != id->verbs)
        return cm_result(EINVAL);
    if (!attr.srq)
        attr.srq = id->srq;

    int error = supply_cqs(id, &attr);
    struct ibv_qp *qp = error ? NULL : ibv_create_qp_ex(id->verbs, &attr);
    if (!error)
        error = qp ? move_qp(cm_id_of(id), qp, IBV_QPS_INIT) : errno;
    if (qp && !error && qp->qp_type == IBV_QPT_UD)
        error = make_ready(cm_id_of(id), qp);
    if (!qp || error) {
        if (qp)
            ibv_destroy_qp(qp);
        destroy_cqs(id);
        return cm_result(error);
    }
    // Only the sizes go back: the CQs are this id's, and programs use one `qp_init_attr` for many.
    qp_init_attr->cap = attr.cap;
    id->pd = qp->pd;
    id->qp = qp;
    return 0;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr) {
    if (!qp_init_attr)
        return cm_result(EINVAL);
    struct ibv_qp_init_attr_ex attr = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    memcpy(&attr, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
    if (rdma_create_qp_ex(id, &attr))
        return -1;
    qp_init_attr->cap = attr.cap;
    return 0;
}

void rdma_destroy_qp(struct rdma_cm_id *id) {
    if (id->qp) {
        cm_detach_groups(cm_id_of(id));
        ibv_destroy_qp(id->qp);
    }
    id->qp = NULL;
    destroy_cqs(id);
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr) {
    if (id->srq || !id->verbs || !attr)
        return cm_result(EINVAL);
    if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) && attr->srq_type != IBV_SRQT_BASIC)
        return cm_result(EOPNOTSUPP);
    struct ibv_srq_init_attr basic = {.srq_context = attr->srq_context, .attr = attr->attr};
    if (rdma_create_srq(id, attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL, &basic))
        return -1;
    attr->attr = basic.attr;
    return 0;
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr) {
    if (!pd)
        pd = id->pd;
    if (id->srq || !attr || !pd || pd->context != id->verbs)
        return cm_result(EINVAL);
    id->srq = ibv_create_srq(pd, attr);
    if (!id->srq)
        return -1;
    id->pd = pd;
    return 0;
}

void rdma_destroy_srq(struct rdma_cm_id *id) {
    if (id->srq)
        ibv_destroy_srq(id->srq);
    id->srq = NULL;
}
