// Sending: a request is carried out whole, or waits for its retry timer.
#include "fabric.h"

#include <err.h>
#include <signal.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

// Outcomes, beside the statuses.
enum { NO_ANSWER = -1, NOT_READY = -2 };
enum { PSN_MASK = 0xffffff, FIRST_VENDOR_ERROR = 0x80 };

struct end {
    struct device *device;
    struct qp *qp;
};

// Bytes of some process. Pid 0 is for those that are safe to touch here.
struct spans {
    pid_t pid;
    uint32_t count;
    uint64_t length;
    struct iovec parts[MAX_SGE];
};

void overrun(struct device *device, struct cq *cq) {
    cq->overrun = true;
    raise_event(&cq->owner, IBV_EVENT_CQ_ERR);
    const uint32_t index = cq - device->cqs;
    for (struct qp *qp = device->qps; qp != device->qps + MAX_QUEUES; qp++) {
        if (qp->owner.pid != 0 && (qp->send_cq == index || qp->receive_cq == index))
            qp->attr.qp_state = IBV_QPS_ERR;
    }
}

// Only the id, the status, the QP and the vendor's code are valid in an error.
static struct completion *complete(struct end end, bool sent, uint64_t id, enum ibv_wc_status status) {
    static struct completion lost;
    struct cq *cq = &end.device->cqs[sent ? end.qp->send_cq : end.qp->receive_cq];
    if (!cq->overrun && cq->ring.tail - cq->ring.head == cq->ring.capacity)
        overrun(end.device, cq);
    if (cq->overrun)
        return &lost;
    // A poller reads entries under the lock, so the caller may still add to this one.
    struct completion *completion = entry_at(&cq->ring, cq->ring.tail++);
    completion->wc = (struct ibv_wc){id, status, .qp_num = FIRST_QPN + (end.qp - end.device->qps)};
    if (status != IBV_WC_SUCCESS) {
        completion->wc.vendor_err = FIRST_VENDOR_ERROR + status;
        completion->wc.opcode = completion->wc.byte_len = completion->wc.wc_flags = 0x7f;
    }
    completion->queue = sent ? OF_SENDS : OF_RECEIVES;
    completion->send_position = end.qp->sends.head;
    completion->carried_bytes = 0;
    if (cq->armed)
        post_mail(cq->channel, &cq->owner.object, sizeof(void *));
    cq->armed = false;
    return completion;
}

void fail_qp(struct device *device, struct qp *qp) {
    const struct end end = {device, qp};
    const bool is_news = qp->attr.qp_state != IBV_QPS_ERR;
    qp->attr.qp_state = IBV_QPS_ERR;
    qp->retry_at = 0;
    for (; qp->sends.head != qp->sends.tail; qp->sends.head++)
        complete(end, true, ((struct send_entry *)entry_at(&qp->sends, qp->sends.head))->id, IBV_WC_WR_FLUSH_ERR);
    while (qp->receives.head != qp->receives.tail)
        complete(end, false, *(uint64_t *)entry_at(&qp->receives, qp->receives.head++), IBV_WC_WR_FLUSH_ERR);
    if (is_news && qp->srq >= 0)
        raise_event(&qp->owner, IBV_EVENT_QP_LAST_WQE_REACHED);
}

// Looks up the first `most` bytes of a list.
static bool find(const struct device *device, uint32_t pd, const struct ibv_sge *list, uint32_t count, uint32_t access,
                 uint64_t most, struct spans *spans) {
    spans->pid = 0;
    spans->length = spans->count = 0;
    for (const struct ibv_sge *sge = list; sge != list + count && spans->length < most; sge++) {
        const struct region *region = &device->regions[(sge->lkey >> 8) % MAX_REGIONS];
        const uint64_t offset = sge->addr - region->iova;
        const uint64_t length = sge->length < most - spans->length ? sge->length : most - spans->length;
        if (length == 0)
            continue;
        if (sge->lkey == 0 || region->key != sge->lkey || region->pd != pd || (region->access & access) != access ||
            offset > region->length || length > region->length - offset)
            return false;
        if (region->pid != own_pid || region->may_shrink)
            spans->pid = region->pid;
        spans->parts[spans->count++] = (struct iovec){region->bytes + offset, length};
        spans->length += length;
    }
    return true;
}

static void here(struct spans *spans, void *bytes, size_t length) {
    spans->pid = 0;
    spans->count = 1;
    spans->length = length;
    spans->parts[0] = (struct iovec){bytes, length};
}

// One side is always this process's. False if the other process has gone; pages that a file has lost are skipped.
static bool copy(const struct spans *to, const struct spans *from) {
    if (to->pid != 0 || from->pid != 0) {
        const bool writes = to->pid != 0 && (to->pid != own_pid || from->pid == 0);
        return (writes ? process_vm_writev(to->pid, from->parts, from->count, to->parts, to->count, 0)
                       : process_vm_readv(from->pid, to->parts, to->count, from->parts, from->count, 0)) >= 0 ||
               errno == EFAULT;
    }
    size_t written = 0;
    size_t taken = 0;
    for (const struct iovec *target = to->parts, *source = from->parts;
         target != to->parts + to->count && source != from->parts + from->count;) {
        const size_t room = target->iov_len - written;
        const size_t length = room < source->iov_len - taken ? room : source->iov_len - taken;
        memmove((char *)target->iov_base + written, (char *)source->iov_base + taken, length);
        if ((written += length) == target->iov_len)
            target++, written = 0;
        if ((taken += length) == source->iov_len)
            source++, taken = 0;
    }
    return true;
}

static bool travels_in_completion(const struct qp *qp, const struct ibv_sge *list, uint32_t count, uint64_t length) {
    return qp->scatters && length != 0 && length <= SCATTER_BYTES && count != 0 && length <= list->length;
}

static void carry(struct completion *completion, const struct ibv_sge *list, const struct spans *from) {
    struct spans inside;
    here(&inside, completion->carried, from->length);
    copy(&inside, from);
    completion->carried_bytes = from->length;
    completion->carried_to = list->addr;
}

// A UC responder drops what an RC one refuses.
static int reject(struct end responder, enum ibv_wc_status status) {
    if (responder.qp->type == IBV_QPT_RC) {
        raise_event(&responder.qp->owner,
                    status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
        fail_qp(responder.device, responder.qp);
    }
    return status;
}

static int receive(struct end responder, struct ring *ring, const struct send_entry *request,
                   const struct spans *data) {
    const struct receive_entry *entry = entry_at(ring, ring->head);
    const uint32_t pd = responder.qp->srq >= 0 ? responder.device->srqs[responder.qp->srq].pd : responder.qp->pd;
    const bool is_send = request->opcode != IBV_WR_RDMA_WRITE_WITH_IMM;
    const bool carried = is_send && travels_in_completion(responder.qp, entry->list, entry->count, data->length);
    enum ibv_wc_status status = IBV_WC_SUCCESS;
    if (is_send && !carried) {
        struct spans target;
        if (!find(responder.device, pd, entry->list, entry->count, IBV_ACCESS_LOCAL_WRITE, data->length, &target))
            status = IBV_WC_LOC_PROT_ERR;
        else if (target.length < data->length)
            status = IBV_WC_LOC_LEN_ERR;
        else if (!copy(&target, data))
            return NO_ANSWER;
    }
    ring->head++;
    struct completion *completion = complete(responder, false, entry->id, status);
    if (status != IBV_WC_SUCCESS) {
        fail_qp(responder.device, responder.qp);
        return status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
    }
    completion->wc.opcode = is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
    completion->wc.byte_len = data->length;
    completion->wc.wc_flags = request->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM;
    completion->wc.imm_data = request->immediate;
    if (carried)
        carry(completion, entry->list, data);
    return IBV_WC_SUCCESS;
}

static bool is_atomic(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool reads(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

static bool run_atomic(const struct send_entry *request, const struct spans *target, const struct spans *result) {
    uint64_t word = 0;
    struct spans own;
    here(&own, &word, sizeof word);
    if (!copy(&own, target) || !copy(result, &own))
        return false;
    if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP && word != request->compare_add)
        return true;
    word = request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? request->swap : word + request->compare_add;
    return copy(target, &own);
}

static int respond(struct end responder, const struct send_entry *request, const struct spans *local) {
    struct qp *qp = responder.qp;
    const enum ibv_wr_opcode opcode = request->opcode;
    struct ring *receives = qp->srq >= 0 ? &responder.device->srqs[qp->srq].ring : &qp->receives;
    const bool needs_receive = opcode != IBV_WR_RDMA_WRITE && !reads(opcode);
    if (needs_receive && receives->head == receives->tail)
        return NOT_READY;
    if (opcode != IBV_WR_SEND && opcode != IBV_WR_SEND_WITH_IMM) {
        const uint32_t access = is_atomic(opcode) ? IBV_ACCESS_REMOTE_ATOMIC
                                : reads(opcode)   ? IBV_ACCESS_REMOTE_READ
                                                  : IBV_ACCESS_REMOTE_WRITE;
        const struct ibv_sge range = {request->remote_address, request->length, request->rkey};
        struct spans target;
        if (!(qp->attr.qp_access_flags & access) ||
            (is_atomic(opcode) && (range.addr % 8 != 0 || !profile_of(responder.device)->has_atomics)))
            return reject(responder, IBV_WC_REM_INV_REQ_ERR);
        if (!find(responder.device, qp->pd, &range, 1, access, range.length, &target))
            return reject(responder, IBV_WC_REM_ACCESS_ERR);
        if (!(is_atomic(opcode) ? run_atomic(request, &target, local)
              : reads(opcode)   ? copy(local, &target)
                                : copy(&target, local)))
            return NO_ANSWER;
    }
    return needs_receive ? receive(responder, receives, request, local) : IBV_WC_SUCCESS;
}

static bool passes(const struct device *device, uint32_t packet_bytes) {
    return !device->down && device->life % 2 == 1 && packet_bytes < device->largest_packet;
}

// As on a fabric, the responder does not check who is sending, and answers the QP that it is connected to.
static int transmit(struct end requester, struct send_entry *request, const struct spans *local, uint8_t *rnr_timer) {
    struct ibv_qp_attr *own = &requester.qp->attr;
    const uint32_t mtu = 128U << own->path_mtu;
    const uint32_t packet_bytes = request->length < mtu ? request->length : mtu;
    if (request->delivered || requester.qp->peer_device < 0 || own->dest_qp_num - FIRST_QPN >= MAX_QUEUES)
        return NO_ANSWER;
    struct device *device = &fabric->devices[requester.qp->peer_device];
    struct qp *qp = &device->qps[own->dest_qp_num - FIRST_QPN];
    const struct end responder = {device, qp};
    if (!passes(requester.device, packet_bytes) || !passes(device, packet_bytes) || qp->owner.pid == 0 ||
        (qp->attr.qp_state != IBV_QPS_RTR && qp->attr.qp_state != IBV_QPS_RTS) || qp->type != requester.qp->type ||
        qp->attr.pkey_index != own->pkey_index || (qp->type == IBV_QPT_RC && qp->attr.rq_psn != own->sq_psn) ||
        (qp->owner.pid != own_pid && request->length == 0 && kill(qp->owner.pid, 0) != 0))
        return NO_ANSWER;
    if (qp->attr.qp_state == IBV_QPS_RTR && !qp->established)
        raise_event(&qp->owner, IBV_EVENT_COMM_EST);
    qp->established = true;
    *rnr_timer = qp->attr.min_rnr_timer;
    const bool fits = qp->attr.path_mtu == own->path_mtu || request->length <= (128U << qp->attr.path_mtu);
    const int outcome = fits ? respond(responder, request, local) : reject(responder, IBV_WC_REM_INV_REQ_ERR);
    const bool is_answered = &fabric->devices[qp->peer_device] == requester.device &&
                             qp->attr.dest_qp_num == FIRST_QPN + (requester.qp - requester.device->qps);
    if (outcome == IBV_WC_SUCCESS) {
        qp->attr.rq_psn = (own->sq_psn + (request->length ? (request->length + mtu - 1) / mtu : 1)) & PSN_MASK;
        own->sq_psn = is_answered ? qp->attr.rq_psn : own->sq_psn;
        request->delivered = true;
        device->bytes_received += request->length;
        device->last_sender.ah_attr = own->ah_attr;
        device->last_sender.pkey_index = own->pkey_index;
    }
    return is_answered ? outcome : NO_ANSWER;
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static void retry_at(struct qp *qp, uint64_t when);

static uint64_t rnr_delay(uint8_t code) {
    const unsigned step = code == 0 ? 32 : code;
    return step == 1 ? 10000 : (step % 2 ? 15000ULL : 10000ULL) << (step / 2);
}

// Returns the request's status, or a negative outcome if it will be tried again.
static int attempt(struct end end, struct send_entry *request, const struct spans *local) {
    struct qp *qp = end.qp;
    uint8_t rnr_timer = 0;
    const int outcome = transmit(end, request, local, &rnr_timer);
    if (qp->type == IBV_QPT_UC)
        return IBV_WC_SUCCESS;
    if (outcome == NOT_READY) {
        if (qp->attr.rnr_retry != 7 && qp->rnr_retries++ == qp->attr.rnr_retry)
            return IBV_WC_RNR_RETRY_EXC_ERR;
        retry_at(qp, now() + rnr_delay(rnr_timer));
    } else if (outcome == NO_ANSWER) {
        if (qp->retries++ > qp->attr.retry_cnt)
            return IBV_WC_RETRY_EXC_ERR;
        retry_at(qp, qp->attr.timeout == 0 ? UINT64_MAX : now() + (4096ULL << qp->attr.timeout));
    }
    return outcome;
}

static void run(struct end end) {
    static const enum ibv_wc_opcode COMPLETED[] = {IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,     IBV_WC_SEND,
                                                   IBV_WC_RDMA_READ,  IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD};
    struct qp *qp = end.qp;
    while (qp->attr.qp_state == IBV_QPS_RTS && qp->retry_at == 0 && qp->sends.head != qp->sends.tail) {
        struct send_entry *request = entry_at(&qp->sends, qp->sends.head);
        const bool signaled = request->flags & IBV_SEND_SIGNALED;
        const bool carried = reads(request->opcode) && signaled &&
                             travels_in_completion(qp, request->list, request->count, request->length);
        const uint32_t access = reads(request->opcode) ? IBV_ACCESS_LOCAL_WRITE : 0;
        uint8_t response[SCATTER_BYTES];
        struct spans local;
        bool found = true;
        if (carried || request->flags & IBV_SEND_INLINE)
            here(&local, carried ? (void *)response : request->list, request->length);
        else
            found = find(end.device, qp->pd, request->list, request->count, access, request->length, &local);
        const int status = found ? attempt(end, request, &local) : IBV_WC_LOC_PROT_ERR;
        // A QP that is connected to itself has been flushed as the responder.
        if (status < 0 || qp->attr.qp_state != IBV_QPS_RTS)
            return;
        struct completion *completion = signaled || status != 0 ? complete(end, true, request->id, status) : NULL;
        atomic_store_explicit(&qp->sends.head, qp->sends.head + 1, memory_order_relaxed);
        qp->retries = qp->rnr_retries = 0;
        if (status != IBV_WC_SUCCESS) {
            fail_qp(end.device, qp);
        } else if (completion) {
            completion->wc.opcode = COMPLETED[request->opcode];
            completion->wc.byte_len = reads(request->opcode) ? request->length : 0;
            if (carried)
                carry(completion, request->list, &local);
        }
    }
}

static int timer = -1;
static uint64_t timer_at = UINT64_MAX;
static struct {
    uint32_t count;
    struct qp *qps[MAX_DEVICES * MAX_QUEUES];
    bool has[MAX_DEVICES][MAX_QUEUES];
} waiting;

static struct device *device_with(const struct qp *qp) {
    return &fabric->devices[((const char *)qp - (const char *)fabric->devices) / sizeof(struct device)];
}

static bool *is_waiting(const struct qp *qp) {
    return &waiting.has[device_with(qp) - fabric->devices][qp - device_with(qp)->qps];
}

static void *retry(void *unused) {
    for (uint64_t ticks; read(timer, &ticks, sizeof ticks) > 0 || errno == EINTR;) {
        LOCKED;
        const uint32_t count = waiting.count;
        timer_at = UINT64_MAX;
        waiting.count = 0;
        // Each is put back at most once, and so at or before its old place.
        for (uint32_t index = 0; index < count; index++) {
            struct qp *qp = waiting.qps[index];
            *is_waiting(qp) = false;
            if (qp->owner.pid != own_pid || qp->retry_at == 0)
                continue;
            if (qp->retry_at > now()) {
                retry_at(qp, qp->retry_at);
            } else {
                qp->retry_at = 0;
                run((struct end){device_with(qp), qp});
            }
        }
    }
    return unused;
}

static void retry_at(struct qp *qp, uint64_t when) {
    pthread_t thread;
    if (timer < 0 &&
        ((timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0 || pthread_create(&thread, NULL, retry, NULL) != 0))
        err(1, "strict device: no retry timer");
    qp->retry_at = when;
    if (!*is_waiting(qp))
        waiting.qps[waiting.count++] = qp;
    *is_waiting(qp) = true;
    if (when < timer_at) {
        const struct itimerspec time = {.it_value = {(time_t)(when / 1000000000), (long)(when % 1000000000)}};
        timerfd_settime(timer, TFD_TIMER_ABSTIME, &time, NULL);
        timer_at = when;
    }
}

static int add_request(struct end end, const struct ibv_send_wr *request) {
    struct qp *qp = end.qp;
    const bool is_inline = request->send_flags & IBV_SEND_INLINE;
    const bool atomic = is_atomic(request->opcode);
    if (qp->attr.qp_state < IBV_QPS_RTS || request->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD ||
        (!is_inline && (uint32_t)request->num_sge > qp->capacity.max_send_sge) ||
        (reads(request->opcode) && (is_inline || qp->type != IBV_QPT_RC)) ||
        (atomic && !profile_of(end.device)->has_atomics))
        return EINVAL;
    uint64_t length = 0;
    for (int index = 0; index < request->num_sge; index++)
        length += request->sg_list[index].length;
    if (qp->sends.tail - qp->sends.freed == qp->sends.capacity || (is_inline && length > qp->capacity.max_inline_data))
        return ENOMEM;
    struct send_entry *entry = entry_at(&qp->sends, qp->sends.tail);
    *entry = (struct send_entry){
        .id = request->wr_id,
        .remote_address = request->wr.rdma.remote_addr,
        .compare_add = request->wr.atomic.compare_add,
        .swap = request->wr.atomic.swap,
        .rkey = atomic ? request->wr.atomic.rkey : request->wr.rdma.rkey,
        .immediate = request->imm_data,
        .flags = request->send_flags,
        .length = length,
        .count = request->num_sge,
        .opcode = request->opcode,
    };
    uint8_t *next = (uint8_t *)entry->list;
    for (int index = 0; index < request->num_sge; index++) {
        const struct ibv_sge *sge = &request->sg_list[index];
        next = is_inline ? mempcpy(next, (void *)sge->addr, sge->length) : mempcpy(next, sge, sizeof *sge);
    }
    atomic_store_explicit(&qp->sends.tail, qp->sends.tail + 1, memory_order_relaxed);
    return 0;
}

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused) {
    LOCKED;
    const struct end end = {device_of(verbs->context), &device_of(verbs->context)->qps[verbs->handle]};
    int error = 0;
    for (; request && error == 0; request = request->next) {
        *refused = request;
        error = add_request(end, request);
    }
    if (is_gone(verbs->context))
        return error;
    if (end.qp->attr.qp_state == IBV_QPS_ERR)
        fail_qp(end.device, end.qp);
    run(end);
    return error;
}
