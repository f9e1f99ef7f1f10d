#include "verbs/qp.h"

#include "verbs/ah.h"
#include "verbs/builder.h"
#include "verbs/cq.h"
#include "verbs/mr.h"
#include "verbs/srq.h"

#include <stdlib.h>

// An ibv_qp_create_send_ops_flags bit has the position of its opcode, but for atomic write.
enum {
    UD_OPERATIONS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
    UC_OPERATIONS = UD_OPERATIONS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                    IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV,
    RC_OPERATIONS = UC_OPERATIONS | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                    IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | VW_QP_EX_WITH_ATOMIC_WRITE,
    NOT_ON_NIC_PATH =
        IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV | VW_QP_EX_WITH_ATOMIC_WRITE,
};

static uint32_t operations_of(enum ibv_qp_type type) {
    return type == IBV_QPT_RC ? RC_OPERATIONS : type == IBV_QPT_UC ? UC_OPERATIONS : UD_OPERATIONS;
}

static uint32_t opcodes_of(enum ibv_qp_type type) {
    const uint32_t opcodes = operations_of(type) & ~(uint32_t)VW_QP_EX_WITH_ATOMIC_WRITE;
    return type == IBV_QPT_RC ? opcodes | 1U << VW_WR_ATOMIC_WRITE : opcodes;
}

static struct ibv_qp_cap decode_capacity(const struct vw_qp_capacity *cap) {
    return (struct ibv_qp_cap){cap->max_send_wr, cap->max_recv_wr, cap->max_send_sge, cap->max_recv_sge,
                               cap->max_inline_data};
}

static int check_creation(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr) {
    const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    const struct vw_query_device_reply *limits = &vw_context_of(context)->limits;
    const uint64_t absent = vw_endpoint_of(context)->data_path == VW_DATA_PATH_NIC ? NOT_ON_NIC_PATH : 0;
    // Sizes come first, as on a kernel device: they are wrong for any type of QP.
    if (attr->cap.max_send_wr > limits->max_qp_wr || attr->cap.max_send_sge > limits->max_sge ||
        (attr->srq == NULL &&
         (attr->cap.max_recv_wr > limits->max_qp_wr || attr->cap.max_recv_sge > limits->max_sge))) {
        vw_explain("ibv_create_qp: a queue holds at most %u requests of %u SGEs; see ibv_query_device",
                   limits->max_qp_wr, limits->max_sge);
        return EINVAL;
    }
    if ((attr->qp_type != IBV_QPT_RC && attr->qp_type != IBV_QPT_UC && attr->qp_type != IBV_QPT_UD) ||
        (attr->comp_mask & ~known) || ((attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr->create_flags != 0) ||
        ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
         (attr->send_ops_flags & (absent | ~(uint64_t)operations_of(attr->qp_type))))) {
        return EOPNOTSUPP;
    }
    const bool complete =
        (attr->comp_mask & IBV_QP_INIT_ATTR_PD) && attr->pd != NULL && attr->send_cq != NULL && attr->recv_cq != NULL;
    return complete ? 0 : EINVAL;
}

static int create_in_router(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct ibv_qp *qp) {
    const struct ibv_qp_cap *cap = &attr->cap;
    const struct vw_create_qp_request request = {
        .pd = attr->pd->handle,
        .send_cq = attr->send_cq->handle,
        .recv_cq = attr->recv_cq->handle,
        .srq = attr->srq != NULL ? attr->srq->handle : 0,
        .qp_type = attr->qp_type,
        .cap = {cap->max_send_wr, cap->max_recv_wr, cap->max_send_sge, cap->max_recv_sge, cap->max_inline_data},
        .sq_sig_all = attr->sq_sig_all != 0};
    struct vw_create_qp_reply reply;
    const int error = VW_COMMAND(context, "ibv_create_qp", VW_CMD_CREATE_QP, &request, &reply);
    if (error != 0) {
        return error;
    }
    attr->cap = decode_capacity(&reply.cap);
    *qp = (struct ibv_qp){.context = context,
                          .qp_context = attr->qp_context,
                          .pd = attr->pd,
                          .send_cq = attr->send_cq,
                          .recv_cq = attr->recv_cq,
                          .srq = attr->srq,
                          .handle = reply.qp,
                          .qp_num = reply.qp_num,
                          .state = IBV_QPS_RESET,
                          .qp_type = attr->qp_type};
    pthread_mutex_init(&qp->mutex, NULL);
    pthread_cond_init(&qp->cond, NULL);
    return 0;
}

// With the work mutex held.
static void count_user(struct ibv_qp *qp, int change) {
    vw_cq_of(qp->send_cq)->users += (unsigned)change;
    vw_cq_of(qp->recv_cq)->users += (unsigned)change;
    if (qp->srq != NULL) {
        vw_srq_of(qp->srq)->users += (unsigned)change;
    }
}

static void free_qp(struct vw_qp *qp) {
    vw_builder_destroy(qp->builder);
    free(qp);
}

struct ibv_qp *vw_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr) {
    int error = check_creation(context, attr);
    if (error != 0) {
        return vw_fail_null(error);
    }
    struct vw_qp *qp = calloc(1, sizeof *qp);
    if (qp == NULL) {
        return NULL;
    }
    struct ibv_qp *verbs = &qp->verbs.qp_base;
    error = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? vw_builder_create(qp) : 0;
    if (error == 0) {
        error = create_in_router(context, attr, verbs);
    }
    if (error != 0) {
        free_qp(qp);
        return vw_fail_null(error);
    }
    qp->session = vw_session_of(context);
    qp->protection = vw_pd_of(attr->pd)->protection;
    qp->opcodes = opcodes_of(attr->qp_type);
    qp->max_inline = attr->cap.max_inline_data;
    qp->always_signaled = attr->sq_sig_all ? IBV_SEND_SIGNALED : 0;
    qp->sends.depth = attr->cap.max_send_wr;
    qp->sends.max_sge = attr->cap.max_send_sge;
    qp->own_receives.depth = attr->cap.max_recv_wr;
    qp->own_receives.max_sge = attr->cap.max_recv_sge;
    qp->receives = attr->srq != NULL ? &vw_srq_of(attr->srq)->receives : &qp->own_receives;
    pthread_mutex_lock(&qp->session->work_mutex);
    vw_table_insert(&qp->session->qps, &qp->entry, verbs->qp_num);
    count_user(verbs, 1);
    pthread_mutex_unlock(&qp->session->work_mutex);
    return verbs;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr) {
    struct ibv_qp_init_attr_ex attr = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    memcpy(&attr, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
    struct ibv_qp *qp = vw_create_qp_ex(pd->context, &attr);
    qp_init_attr->cap = attr.cap;
    return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) {
    return vw_qp_of(qp)->builder != NULL ? &vw_qp_of(qp)->verbs : NULL;
}

// The router answers only once we have served all that the engine had queued for the QP.
static void purge_completions(struct vw_qp *qp) {
    const struct ibv_qp *verbs = &qp->verbs.qp_base;
    vw_cq_purge(vw_cq_of(verbs->send_cq), qp);
    if (verbs->recv_cq != verbs->send_cq) {
        vw_cq_purge(vw_cq_of(verbs->recv_cq), qp);
    }
}

static void reset_queues(struct vw_qp *qp) {
    purge_completions(qp);
    vw_spin_lock(&qp->session->submit_lock);
    pthread_mutex_lock(&qp->session->work_mutex);
    qp->sends.posted = qp->own_receives.posted = qp->signaled_sends = qp->send_completions = 0;
    qp->sends.retired = 0;
    qp->own_receives.retired = 0;
    qp->fenced = false;
    qp->send_poison = qp->receive_poison = VW_UNPOISONED;
    qp->overrun = VW_NO_OVERRUN;
    pthread_mutex_unlock(&qp->session->work_mutex);
    vw_spin_unlock(&qp->session->submit_lock);
}

// A field that has the same meaning in ibv_qp_attr and vw_qp_attributes, with its mask bit.
// clang-format off
#define QP_ATTRIBUTES(X) \
    X(STATE, qp_state) X(CUR_STATE, cur_qp_state) X(PATH_MTU, path_mtu) \
    X(PATH_MIG_STATE, path_mig_state) X(QKEY, qkey) X(RQ_PSN, rq_psn) \
    X(SQ_PSN, sq_psn) X(DEST_QPN, dest_qp_num) X(ACCESS_FLAGS, qp_access_flags) \
    X(PKEY_INDEX, pkey_index) X(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify) X(MAX_QP_RD_ATOMIC, max_rd_atomic) \
    X(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic) X(MIN_RNR_TIMER, min_rnr_timer) X(PORT, port_num) \
    X(TIMEOUT, timeout) X(RETRY_CNT, retry_cnt) X(RNR_RETRY, rnr_retry)
// clang-format on

// Fields outside the mask may be uninitialized, and stay in the process.
static struct vw_qp_attributes encode_attributes(const struct ibv_qp_attr *attr, int mask) {
    struct vw_qp_attributes encoded = {0};
#define ENCODE(bit, field) encoded.field = mask & IBV_QP_##bit ? attr->field : 0;
    QP_ATTRIBUTES(ENCODE)
    encoded.en_sqd_async_notify = encoded.en_sqd_async_notify != 0;
    if (mask & IBV_QP_AV) {
        encoded.ah_attr = vw_encode_address(&attr->ah_attr);
    }
    return encoded;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask) {
    const struct vw_modify_qp_request request = {
        .qp = qp->handle, .mask = (uint32_t)attr_mask, .attr = encode_attributes(attr, attr_mask)};
    struct vw_modify_qp_reply reply;
    const int error = VW_COMMAND(qp->context, "ibv_modify_qp", VW_CMD_MODIFY_QP, &request, &reply);
    if (error != 0) {
        return error;
    }
    qp->state = reply.qp_state;
    if (attr_mask & IBV_QP_RNR_RETRY || (qp->state == IBV_QPS_RTR && qp->qp_type != IBV_QPT_UD)) {
        const bool retries_forever = (attr_mask & IBV_QP_RNR_RETRY) && attr->rnr_retry == 7;
        vw_qp_of(qp)->awaits_receives = vw_endpoint_of(qp->context)->data_path == VW_DATA_PATH_NIC && !retries_forever;
    }
    if (qp->state == IBV_QPS_RESET) {
        reset_queues(vw_qp_of(qp));
    }
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask, struct ibv_qp_init_attr *init_attr) {
    const struct vw_query_qp_request request = {.qp = qp->handle};
    struct vw_query_qp_reply reply;
    const int error = VW_COMMAND(qp->context, "ibv_query_qp", VW_CMD_QUERY_QP, &request, &reply);
    if (error != 0) {
        return error;
    }
    *attr = (struct ibv_qp_attr){.cap = decode_capacity(&reply.cap),
                                 .ah_attr = vw_decode_address(&reply.attr.ah_attr),
                                 .sq_draining = reply.attr.sq_draining};
#define DECODE(bit, field) attr->field = reply.attr.field;
    QP_ATTRIBUTES(DECODE)
    if (attr_mask & IBV_QP_STATE) {
        qp->state = attr->qp_state;
    }
    if (init_attr != NULL) {
        *init_attr = (struct ibv_qp_init_attr){.qp_context = qp->qp_context,
                                               .send_cq = qp->send_cq,
                                               .recv_cq = qp->recv_cq,
                                               .srq = qp->srq,
                                               .cap = attr->cap,
                                               .qp_type = qp->qp_type,
                                               .sq_sig_all = vw_qp_of(qp)->always_signaled != 0};
    }
    return 0;
}

// A message's last byte lands last, but the bytes before it come in no order.
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags) {
    (void)qp;
    (void)op;
    (void)flags;
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *verbs) {
    struct vw_qp *qp = vw_qp_of(verbs);
    const struct vw_destroy_qp_request request = {.qp = verbs->handle};
    const int error = VW_DESTROY(verbs->context, "ibv_destroy_qp", VW_CMD_DESTROY_QP, &request);
    if (error != 0) {
        return error;
    }
    pthread_mutex_lock(&qp->session->work_mutex);
    vw_table_remove(&qp->session->qps, &qp->entry);
    count_user(verbs, -1);
    pthread_mutex_unlock(&qp->session->work_mutex);
    purge_completions(qp);
    vw_event_queue_forget(&vw_context_of(verbs->context)->events, verbs);
    vw_await_acknowledgements(&verbs->mutex, &verbs->cond, &verbs->events_completed, qp->events_delivered);
    free_qp(qp);
    return 0;
}
