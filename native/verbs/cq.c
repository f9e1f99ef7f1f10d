// Creating, resizing and destroying completion queues.
#include "verbs/cq.h"

#include "verbs/context.h"
#include "verbs/qp.h"
#include "verbs/work.h"

#include <stdlib.h>

static const uint64_t SUPPORTED_FIELDS =
    IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

// One less than a power of two, as on hardware, whose slack some programs count on.
static uint32_t mask_for(uint32_t cqe) {
    return UINT32_MAX >> __builtin_clz(cqe);
}

static bool is_valid_size(struct ibv_context *context, const char *verb, uint32_t cqe) {
    const uint32_t most = vw_context_of(context)->limits.max_cqe;
    if (cqe > most) {
        vw_explain("%s: %u entries are more than the device's max_cqe of %u", verb, cqe, most);
    }
    return cqe >= 1 && cqe <= most;
}

static void set_storage(struct vw_cq *cq, struct vw_storage storage, uint32_t mask) {
    const uint32_t most = vw_context_of(cq->verbs.context)->limits.max_cqe;
    cq->storage = storage;
    cq->entries = storage.bytes;
    cq->mask = mask;
    cq->verbs.cqe = (int)(mask < most ? mask : most);
}

static struct vw_storage allocate_entries(struct vw_pd *domain, uint32_t mask) {
    return vw_storage_allocate(domain, ((size_t)mask + 1) * sizeof(struct vw_cq_entry));
}

static void count_user(const struct vw_cq *cq, int change) {
    if (cq->verbs.channel != NULL) {
        __atomic_fetch_add(&cq->verbs.channel->refcnt, change, __ATOMIC_RELAXED);
    }
    if (cq->parent_domain != NULL) {
        cq->parent_domain->users += (unsigned)change;
    }
}

static int check_attributes(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr) {
    if ((attr->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) ||
        (attr->wc_flags & ~SUPPORTED_FIELDS) ||
        ((attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) &&
         (attr->flags & ~(uint32_t)IBV_CREATE_CQ_ATTR_SINGLE_THREADED))) {
        return EOPNOTSUPP;
    }
    const bool valid = is_valid_size(context, "ibv_create_cq", attr->cqe) &&
                       attr->comp_vector < VW_COMPLETION_VECTORS &&
                       (attr->channel == NULL || attr->channel->context == context);
    return valid ? 0 : EINVAL;
}

struct ibv_cq_ex *vw_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr) {
    int error = check_attributes(context, attr);
    if (error != 0) {
        return vw_fail_null(error);
    }
    const uint32_t mask = mask_for(attr->cqe);
    struct vw_cq *cq = calloc(1, sizeof *cq);
    struct vw_pd *domain = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD ? vw_pd_of(attr->parent_domain) : NULL;
    const struct vw_storage storage = allocate_entries(domain, mask);
    const struct vw_create_cq_request request = {.cqe = attr->cqe};
    struct vw_create_cq_reply reply;
    error = cq == NULL || storage.bytes == NULL
                ? ENOMEM
                : VW_COMMAND(context, "ibv_create_cq", VW_CMD_CREATE_CQ, &request, &reply);
    if (error != 0) {
        vw_storage_free(domain, storage);
        free(cq);
        return vw_fail_null(error);
    }
    cq->verbs.context = context;
    cq->verbs.channel = attr->channel;
    cq->verbs.cq_context = attr->cq_context;
    cq->verbs.handle = reply.cq;
    pthread_mutex_init(&cq->verbs.mutex, NULL);
    pthread_cond_init(&cq->verbs.cond, NULL);
    cq->session = vw_session_of(context);
    cq->wants_timestamps = (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS) != 0;
    cq->parent_domain = domain;
    set_storage(cq, storage, mask);
    vw_cq_init_extended(cq);
    count_user(cq, 1);
    return &cq->extended;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context, struct ibv_comp_channel *channel,
                             int comp_vector) {
    struct ibv_cq_init_attr_ex attr = {
        .cqe = (uint32_t)cqe, .cq_context = cq_context, .channel = channel, .comp_vector = (uint32_t)comp_vector};
    return ibv_cq_ex_to_cq(vw_create_cq_ex(context, &attr));
}

// Signaled sends on their way count too: hardware would have finished those just posted.
static uint64_t entries_needed(struct vw_cq *cq) {
    uint64_t needed = (uint32_t)(cq->added - cq->taken);
    const struct vw_table *qps = &cq->session->qps;
    for (struct vw_entry *at = vw_table_next(qps, NULL); at != NULL; at = vw_table_next(qps, at)) {
        const struct vw_qp *qp = vw_qp_at(at);
        const int32_t on_their_way = (int32_t)(qp->signaled_sends - qp->send_completions);
        if (qp->verbs.qp_base.send_cq == &cq->verbs && on_their_way > 0) {
            needed += (uint32_t)on_their_way;
        }
    }
    return needed;
}

// Returns whichever storage is left over.
static struct vw_storage move_entries(struct vw_cq *cq, struct vw_storage storage, uint32_t cqe) {
    struct vw_cq_entry *entries = storage.bytes;
    const uint32_t mask = mask_for(cqe);
    vw_spin_lock(&cq->lock);
    pthread_mutex_lock(&cq->session->work_mutex);
    vw_work_serve(cq->session);
    struct vw_storage left_over = storage;
    if (cqe >= (uint32_t)cq->verbs.cqe || cqe >= entries_needed(cq)) {
        for (uint32_t i = cq->taken; i != cq->added; i++) {
            entries[i & mask] = cq->entries[i & cq->mask];
        }
        left_over = cq->storage;
        set_storage(cq, storage, mask);
    }
    pthread_mutex_unlock(&cq->session->work_mutex);
    vw_spin_unlock(&cq->lock);
    return left_over;
}

int ibv_resize_cq(struct ibv_cq *verbs, int cqe) {
    if (!is_valid_size(verbs->context, "ibv_resize_cq", (uint32_t)cqe)) {
        return vw_fail(EINVAL);
    }
    struct vw_cq *cq = vw_cq_of(verbs);
    const struct vw_storage storage = allocate_entries(cq->parent_domain, mask_for((uint32_t)cqe));
    struct vw_resize_cq_request request = {.cq = verbs->handle, .cqe = (uint32_t)cqe};
    struct vw_resize_cq_reply reply;
    int error = storage.bytes == NULL ? ENOMEM
                                      : VW_COMMAND(verbs->context, "ibv_resize_cq", VW_CMD_RESIZE_CQ, &request, &reply);
    const struct vw_storage left_over = error == 0 ? move_entries(cq, storage, (uint32_t)cqe) : storage;
    if (error == 0 && left_over.bytes == storage.bytes) {
        request.cqe = (uint32_t)verbs->cqe;
        (void)VW_COMMAND(verbs->context, "ibv_resize_cq", VW_CMD_RESIZE_CQ, &request, &reply);
        error = EINVAL;
    }
    vw_storage_free(cq->parent_domain, left_over);
    return error != 0 ? vw_fail(error) : 0;
}

int ibv_destroy_cq(struct ibv_cq *verbs) {
    struct vw_cq *cq = vw_cq_of(verbs);
    const struct vw_destroy_cq_request request = {.cq = verbs->handle};
    const int error = VW_DESTROY(verbs->context, "ibv_destroy_cq", VW_CMD_DESTROY_CQ, &request);
    if (error != 0) {
        return error;
    }
    pthread_mutex_lock(&cq->session->work_mutex);
    const bool busy = cq->users != 0; // Only without a router, which refuses it itself.
    vw_cq_set_arming(cq, VW_UNARMED);
    pthread_mutex_unlock(&cq->session->work_mutex);
    if (busy) {
        return vw_fail(EBUSY);
    }
    vw_event_queue_forget(&vw_context_of(verbs->context)->events, verbs);
    if (verbs->channel != NULL) {
        vw_event_queue_forget(&VW_CONTAINER(verbs->channel, struct vw_channel, verbs)->events, verbs);
    }
    vw_await_acknowledgements(&verbs->mutex, &verbs->cond, &verbs->comp_events_completed,
                              cq->completion_events_delivered);
    vw_await_acknowledgements(&verbs->mutex, &verbs->cond, &verbs->async_events_completed, cq->async_events_delivered);
    vw_storage_free(cq->parent_domain, cq->storage);
    count_user(cq, -1);
    free(cq);
    return 0;
}
