// Completion queues, receive queues and QPs: making them, their states, and all but sending.
#include "fabric.h"

#include <arpa/inet.h>
#include <err.h>
#include <stdlib.h>
#include <unistd.h>

struct channel {
    struct ibv_comp_channel verbs;
    uint32_t mailbox;
};

// The lowest, so that numbers are used again at once.
#define FREE_PLACE(table) free_place(&(table)[0].owner, sizeof(table)[0])
static int free_place(const struct owner *first, size_t stride) {
    for (int index = 0; index < MAX_QUEUES; index++) {
        if (((const struct owner *)((const char *)first + index * stride))->pid == 0)
            return index;
    }
    return -1;
}

static struct owner owned(struct ibv_context *context, void *object) {
    return (struct owner){own_pid, ((struct context *)context)->place->events, object};
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    LOCKED;
    uint32_t mailbox;
    const int fd = open_mailbox(&mailbox);
    if (fd < 0)
        return NULL;
    struct channel *channel = malloc(sizeof *channel);
    *channel = (struct channel){{context, fd, 0}, mailbox};
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *verbs) {
    close_mailbox(((struct channel *)verbs)->mailbox, verbs->fd);
    free(verbs);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *tag, struct ibv_comp_channel *channel,
                             int vector) {
    LOCKED;
    struct device *device = device_of(context);
    if (is_gone(context) || entries < 1 || channel == NULL || vector < 0 || vector >= context->num_comp_vectors)
        return refuse(is_gone(context) ? EIO : EINVAL);
    const int index = FREE_PLACE(device->cqs);
    struct cq cq = {.channel = ((struct channel *)channel)->mailbox};
    if (index < 0 || !open_ring(&cq.ring, entries, sizeof(struct completion)))
        return refuse(ENOMEM);
    struct ibv_cq *verbs = malloc(sizeof *verbs);
    *verbs = (struct ibv_cq){context, channel, tag, index, entries, .comp_events_completed = 0};
    cq.owner = owned(context, verbs);
    device->cqs[index] = cq;
    device->vectors_used |= 1U << vector;
    return verbs;
}

int ibv_destroy_cq(struct ibv_cq *verbs) {
    LOCKED;
    struct cq *cq = &device_of(verbs->context)->cqs[verbs->handle];
    if (verbs->comp_events_completed != 0)
        errx(1, "strict device: a CQ with unacknowledged events was destroyed, which would never return");
    close_ring(&cq->ring);
    cq->owner.pid = 0;
    free(verbs);
    return 0;
}

int req_notify_cq(struct ibv_cq *verbs, int solicited_only) {
    LOCKED;
    device_of(verbs->context)->cqs[verbs->handle].armed = true;
    return solicited_only ? EOPNOTSUPP : 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **tag) {
    if (read(channel->fd, cq, sizeof(void *)) != sizeof(void *))
        return -1;
    (*cq)->comp_events_completed++;
    *tag = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {
    cq->comp_events_completed -= count;
}

static void free_entries(struct device *device, const struct completion *completion) {
    struct qp *qp = &device->qps[completion->wc.qp_num - FIRST_QPN];
    if (completion->queue == OF_SENDS)
        qp->sends.freed = completion->send_position + 1;
    else if (completion->queue == OF_RECEIVES)
        (qp->srq >= 0 ? &device->srqs[qp->srq].ring : &qp->receives)->freed++;
}

int poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *found) {
    struct device *device = device_of(verbs->context);
    struct ring *ring = &device->cqs[verbs->handle].ring;
    if (ring->head == ring->tail)
        return 0;
    LOCKED;
    int count = 0;
    uint32_t head = ring->head;
    for (; count < most && head != ring->tail; head++) {
        const struct completion *completion = entry_at(ring, head);
        if (completion->queue == OF_NOBODY)
            continue;
        free_entries(device, completion);
        // As the mlx5 provider does: to the request's address in this process, whatever its key says.
        if (completion->carried_bytes != 0)
            memcpy((void *)completion->carried_to, completion->carried, completion->carried_bytes);
        found[count++] = completion->wc;
    }
    atomic_store_explicit(&ring->head, head, memory_order_release);
    return count;
}

static size_t receive_bytes(uint32_t max_sge) {
    return sizeof(struct receive_entry) + max_sge * sizeof(struct ibv_sge);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted) {
    LOCKED;
    struct device *device = device_of(pd->context);
    const struct profile *profile = profile_of(device);
    if (!profile->has_srq)
        return refuse(EOPNOTSUPP);
    if (wanted->attr.max_wr == 0 || wanted->attr.max_wr >= profile->max_wr || wanted->attr.max_sge > profile->max_sge)
        return refuse(EINVAL);
    const int index = FREE_PLACE(device->srqs);
    struct srq srq = {.pd = pd->handle, .max_sge = wanted->attr.max_sge};
    if (index < 0 || !open_ring(&srq.ring, wanted->attr.max_wr, receive_bytes(srq.max_sge)))
        return refuse(ENOMEM);
    struct ibv_srq *verbs = malloc(sizeof *verbs);
    *verbs = (struct ibv_srq){pd->context, wanted->srq_context, pd, index, .events_completed = 0};
    srq.owner = owned(pd->context, verbs);
    device->srqs[index] = srq;
    return verbs;
}

int ibv_destroy_srq(struct ibv_srq *verbs) {
    LOCKED;
    struct srq *srq = &device_of(verbs->context)->srqs[verbs->handle];
    close_ring(&srq->ring);
    srq->owner.pid = 0;
    free(verbs);
    return 0;
}

static int add_receives(struct ring *ring, uint32_t max_sge, struct ibv_recv_wr *request,
                        struct ibv_recv_wr **refused) {
    for (; request; request = request->next) {
        *refused = request;
        if ((uint32_t)request->num_sge > max_sge)
            return EINVAL;
        if (ring->tail - ring->freed == ring->capacity)
            return ENOMEM;
        struct receive_entry *entry = entry_at(ring, ring->tail++);
        *entry = (struct receive_entry){request->wr_id, request->num_sge};
        for (int index = 0; index < request->num_sge; index++)
            entry->list[index] = request->sg_list[index];
    }
    return 0;
}

int post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    LOCKED;
    struct srq *srq = &device_of(verbs->context)->srqs[verbs->handle];
    return add_receives(&srq->ring, srq->max_sge, request, refused);
}

int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    LOCKED;
    struct device *device = device_of(verbs->context);
    struct qp *qp = &device->qps[verbs->handle];
    *refused = request;
    if (qp->srq >= 0 || qp->attr.qp_state == IBV_QPS_RESET)
        return EINVAL;
    const int error = add_receives(&qp->receives, qp->capacity.max_recv_sge, request, refused);
    if (qp->attr.qp_state == IBV_QPS_ERR)
        fail_qp(device, qp);
    return error;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted) {
    LOCKED;
    struct device *device = device_of(pd->context);
    const struct profile *profile = profile_of(device);
    const struct ibv_qp_cap size = wanted->cap;
    if (is_gone(pd->context))
        return refuse(EIO);
    if (wanted->qp_type != IBV_QPT_RC && (wanted->qp_type != IBV_QPT_UC || !profile->has_uc))
        return refuse(EINVAL);
    if (size.max_send_wr > profile->max_wr || size.max_recv_wr > profile->max_wr ||
        size.max_send_sge > profile->max_sge || size.max_recv_sge > profile->max_sge ||
        size.max_inline_data > profile->max_inline)
        return refuse(EINVAL);
    const char *setting = getenv("MLX5_SCATTER_TO_CQE");
    const bool is_told = setting && strcmp(setting, "0") == 0;
    struct qp qp = {
        .capacity = size,
        .type = wanted->qp_type,
        .pd = pd->handle,
        .send_cq = wanted->send_cq->handle,
        .receive_cq = wanted->recv_cq->handle,
        .srq = wanted->srq ? (int)wanted->srq->handle : -1,
        .scatters = profile->scatters == SCATTERS_ALWAYS || (profile->scatters == SCATTERS_UNLESS_TOLD && !is_told),
    };
    const size_t list_bytes = size.max_send_sge * sizeof(struct ibv_sge);
    const size_t data_bytes = list_bytes > size.max_inline_data ? list_bytes : size.max_inline_data;
    const int index = FREE_PLACE(device->qps);
    if (index < 0 || !open_ring(&qp.sends, size.max_send_wr, sizeof(struct send_entry) + data_bytes))
        return refuse(ENOMEM);
    if (!open_ring(&qp.receives, size.max_recv_wr, receive_bytes(size.max_recv_sge))) {
        close_ring(&qp.sends);
        return refuse(ENOMEM);
    }
    struct ibv_qp *verbs = malloc(sizeof *verbs);
    *verbs = (struct ibv_qp){.context = pd->context, .pd = pd, .handle = index, .qp_num = FIRST_QPN + index};
    qp.owner = owned(pd->context, verbs);
    device->qps[index] = qp;
    return verbs;
}

// Like the providers, it takes the QP's completions out of its CQs.
static void reset(struct device *device, struct qp *qp) {
    const uint32_t cqs[] = {qp->send_cq, qp->receive_cq};
    for (int which = 0; which < 2; which++) {
        const struct ring *ring = &device->cqs[cqs[which]].ring;
        for (uint32_t at = ring->head; at != ring->tail; at++) {
            struct completion *completion = entry_at(ring, at);
            if (completion->wc.qp_num == FIRST_QPN + (qp - device->qps)) {
                free_entries(device, completion);
                completion->queue = OF_NOBODY;
            }
        }
    }
    qp->sends.head = qp->sends.freed = qp->sends.tail;
    qp->receives.head = qp->receives.freed = qp->receives.tail;
    qp->attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET};
    qp->retry_at = qp->retries = qp->rnr_retries = 0;
    qp->established = false;
}

int ibv_destroy_qp(struct ibv_qp *verbs) {
    LOCKED;
    struct qp *qp = &device_of(verbs->context)->qps[verbs->handle];
    reset(device_of(verbs->context), qp);
    close_ring(&qp->sends);
    close_ring(&qp->receives);
    qp->owner.pid = 0;
    free(verbs);
    return 0;
}

// The kernel's table of required and optional attributes, without alternate paths and SQD.
static bool is_transition(const struct qp *qp, enum ibv_qp_state to, int mask) {
    enum { AT_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS };
    const enum ibv_qp_state from = qp->attr.qp_state;
    const int reliable = qp->type == IBV_QPT_RC ? ~0 : 0;
    int required = 0;
    int optional = 0;
    if (to == IBV_QPS_INIT && from <= IBV_QPS_INIT) {
        *(from == IBV_QPS_RESET ? &required : &optional) = AT_INIT;
    } else if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) {
        required = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   (reliable & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
        optional = IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX;
    } else if (to == IBV_QPS_RTS && (from == IBV_QPS_RTR || from == IBV_QPS_RTS)) {
        const int retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        required = from == IBV_QPS_RTR ? IBV_QP_SQ_PSN | (reliable & retrying) : 0;
        optional = IBV_QP_ACCESS_FLAGS | (reliable & IBV_QP_MIN_RNR_TIMER);
    } else if (to != IBV_QPS_RESET && (to != IBV_QPS_ERR || from == IBV_QPS_RESET)) {
        return false;
    }
    return (mask & required) == required && (mask & ~(required | optional | IBV_QP_STATE)) == 0;
}

// The fabric has no IP routers, and its subnets are /24 or /64.
static int resolve(const struct device *device, const struct ibv_ah_attr *address, int *peer) {
    const bool infiniband = profile_of(device)->infiniband;
    const union ibv_gid *source = gid_at(device, address->grh.sgid_index);
    const union ibv_gid *target = &address->grh.dgid;
    if (!address->is_global || address->port_num != 1 || source == NULL || address->sl > 15)
        return EINVAL;
    const bool ipv4 = IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)source);
    if (ipv4 != IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)target))
        return EINVAL;
    if (memcmp(source, target, ipv4 ? 15 : 8) != 0)
        return ENETUNREACH;
    for (*peer = MAX_DEVICES - 1; *peer >= 0; --*peer) {
        const struct device *other = &fabric->devices[*peer];
        for (uint32_t index = 0; index < other->address_count; index++) {
            if (memcmp(&other->addresses[index], target, sizeof *target) == 0 &&
                lid_of(other) == (infiniband ? address->dlid : 0))
                return 0;
        }
    }
    return infiniband ? 0 : ETIMEDOUT;
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask) {
    LOCKED;
    struct device *device = device_of(verbs->context);
    struct qp *qp = &device->qps[verbs->handle];
    const enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : qp->attr.qp_state;
    if (is_gone(verbs->context))
        return EIO;
    if (!is_transition(qp, to, mask) || (mask & IBV_QP_PORT && attr->port_num != 1) ||
        (mask & IBV_QP_PKEY_INDEX && attr->pkey_index > profile_of(device)->infiniband) ||
        (mask & IBV_QP_PATH_MTU && (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > profile_of(device)->mtu)) ||
        (mask & IBV_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > 16) ||
        (mask & IBV_QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > 16))
        return EINVAL;
    const int error = mask & IBV_QP_AV ? resolve(device, &attr->ah_attr, &qp->peer_device) : 0;
    if (error != 0)
        return error;
#define TAKE(bit, field) (mask & IBV_QP_##bit ? (void)(qp->attr.field = attr->field) : (void)0)
    TAKE(ACCESS_FLAGS, qp_access_flags), TAKE(PKEY_INDEX, pkey_index), TAKE(AV, ah_attr), TAKE(PATH_MTU, path_mtu);
    TAKE(DEST_QPN, dest_qp_num), TAKE(RQ_PSN, rq_psn), TAKE(SQ_PSN, sq_psn), TAKE(MIN_RNR_TIMER, min_rnr_timer);
    TAKE(TIMEOUT, timeout), TAKE(RETRY_CNT, retry_cnt), TAKE(RNR_RETRY, rnr_retry);
    if (to == IBV_QPS_RESET)
        reset(device, qp);
    else if (to == IBV_QPS_ERR)
        fail_qp(device, qp);
    else
        qp->attr.qp_state = to;
    return 0;
}

int ibv_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *made) {
    LOCKED;
    (void)mask, (void)made;
    *attr = device_of(verbs->context)->qps[verbs->handle].attr;
    return is_gone(verbs->context) ? EIO : 0;
}
