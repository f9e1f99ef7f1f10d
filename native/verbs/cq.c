// Creating, resizing and destroying completion queues.
#include "verbs/cq.h"

#include "session/traffic.h"
#include "transport/queues.h"
#include "verbs/poll.h"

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

static void set_storage(struct vw_verbs_cq *cq, struct vw_storage storage, uint32_t mask) {
    const uint32_t most = vw_context_of(cq->verbs.context)->limits.max_cqe;
    cq->storage = storage;
    cq->queue.entries = storage.bytes;
    cq->queue.mask = mask;
    cq->queue.capacity = mask < most ? mask : most;
    cq->verbs.cqe = (int)cq->queue.capacity;
}

static struct vw_storage allocate_entries(struct vw_pd *domain, uint32_t mask) {
    return vw_storage_allocate(domain, ((size_t)mask + 1) * sizeof(struct vw_cq_entry));
}

static void count_user(const struct vw_verbs_cq *cq, int change) {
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

static void abandon_cq(struct vw_owned *owned) {
    vw_cq_set_arming(&VW_CONTAINER(owned, struct vw_verbs_cq, owned)->queue, VW_UNARMED);
}

struct ibv_cq_ex *vw_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr) {
    int error = check_attributes(context, attr);
    if (error != 0) {
        return vw_fail_null(error);
    }
    const uint32_t mask = mask_for(attr->cqe);
    struct vw_verbs_cq *cq = calloc(1, sizeof *cq);
    struct vw_pd *domain = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD ? vw_pd_of(attr->parent_domain) : NULL;
    const struct vw_storage storage = allocate_entries(domain, mask);
    const struct vw_create_cq_request request = {0};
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
    cq->queue.session = vw_session_of(context);
    cq->queue.subject = vw_subject_in(context, &cq->verbs);
    if (attr->channel != NULL) {
        cq->queue.notifications = (struct vw_subject){&vw_channel_of(attr->channel)->listener.events, &cq->verbs, 0};
    }
    cq->queue.wants_timestamps = (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS) != 0;
    cq->parent_domain = domain;
    set_storage(cq, storage, mask);
    vw_cq_init_extended(cq);
    count_user(cq, 1);
    vw_enter(cq->queue.session);
    vw_own(context, &cq->owned, abandon_cq);
    vw_leave(cq->queue.session);
    return &cq->extended;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context, struct ibv_comp_channel *channel,
                             int comp_vector) {
    struct ibv_cq_init_attr_ex attr = {
        .cqe = (uint32_t)cqe, .cq_context = cq_context, .channel = channel, .comp_vector = (uint32_t)comp_vector};
    return ibv_cq_ex_to_cq(vw_create_cq_ex(context, &attr));
}

// Signaled sends on their way count too: hardware would have finished those just posted.
static uint64_t entries_needed(const struct vw_cq *cq) {
    uint64_t needed = cq->written - cq->taken;
    for (const struct vw_hosted_qp *qp = NULL; (qp = vw_next_qp(cq->session, qp)) != NULL;) {
        const struct vw_queue *sends = &qp->core.requester.queue;
        for (uint32_t index = sends->head; qp->send_cq == cq && index != sends->posted; index++) {
            needed += (vw_request_at(&qp->core, index)->flags & IBV_SEND_SIGNALED) != 0;
        }
    }
    return needed;
}

int ibv_resize_cq(struct ibv_cq *verbs, int cqe) {
    if (!is_valid_size(verbs->context, "ibv_resize_cq", (uint32_t)cqe)) {
        return vw_fail(EINVAL);
    }
    int error = vw_context_check(verbs->context, "ibv_resize_cq");
    if (error != 0) {
        return error;
    }
    struct vw_verbs_cq *cq = vw_cq_of(verbs);
    struct vw_cq *queue = &cq->queue;
    const uint32_t mask = mask_for((uint32_t)cqe);
    struct vw_storage storage = allocate_entries(cq->parent_domain, mask);
    if (storage.bytes == NULL) {
        return vw_fail(ENOMEM);
    }
    vw_spin_lock(&queue->lock);
    vw_enter(queue->session);
    error = cqe >= verbs->cqe || (uint32_t)cqe >= entries_needed(queue) ? 0 : EINVAL;
    if (error == 0) {
        for (uint32_t i = queue->taken; i != queue->written; i++) {
            ((struct vw_cq_entry *)storage.bytes)[i & mask] = queue->entries[i & queue->mask];
        }
        const struct vw_storage old = cq->storage;
        set_storage(cq, storage, mask);
        storage = old;
    }
    vw_leave(queue->session);
    vw_spin_unlock(&queue->lock);
    vw_storage_free(cq->parent_domain, storage);
    return error != 0 ? vw_fail(error) : 0;
}

int ibv_destroy_cq(struct ibv_cq *verbs) {
    struct vw_verbs_cq *cq = vw_cq_of(verbs);
    const struct vw_destroy_cq_request request = {.cq = verbs->handle};
    const int error = VW_DESTROY(verbs->context, "ibv_destroy_cq", VW_CMD_DESTROY_CQ, &request);
    if (error != 0 || cq->users != 0) { // Only without a router, which refuses it itself.
        return error != 0 ? error : vw_refuse_busy("ibv_destroy_cq", "CQ", cq->users);
    }
    vw_disown(verbs->context, &cq->owned);
    vw_event_queue_forget(cq->queue.subject.events, verbs);
    if (verbs->channel != NULL) {
        vw_event_queue_forget(cq->queue.notifications.events, verbs);
    }
    vw_await_acknowledgements(&verbs->mutex, &verbs->cond, &verbs->comp_events_completed,
                              cq->queue.notifications.delivered);
    vw_await_acknowledgements(&verbs->mutex, &verbs->cond, &verbs->async_events_completed, cq->queue.subject.delivered);
    vw_storage_free(cq->parent_domain, cq->storage);
    count_user(cq, -1);
    free(cq);
    return 0;
}
