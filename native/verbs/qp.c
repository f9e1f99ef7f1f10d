#include "verbs/qp.h"

#include "session/qps.h"
#include "session/traffic.h"
#include "transport/queues.h"
#include "transport/states.h"
#include "transport/transitions.h"
#include "verbs/builder.h"
#include "verbs/qp_attributes.h"
#include "verbs/xrc_target.h"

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

static bool is_reliable(enum ibv_qp_type type) {
    return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
}

static uint32_t operations_of(enum ibv_qp_type type) {
    return is_reliable(type) ? RC_OPERATIONS : type == IBV_QPT_UC ? UC_OPERATIONS : UD_OPERATIONS;
}

static uint32_t opcodes_of(enum ibv_qp_type type) {
    const uint32_t opcodes = operations_of(type) & ~(uint32_t)VW_QP_EX_WITH_ATOMIC_WRITE;
    return is_reliable(type) ? opcodes | 1U << VW_WR_ATOMIC_WRITE : opcodes;
}

static int check_creation(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr) {
    const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    const struct vw_query_device_reply *limits = &vw_context_of(context)->limits;
    const uint64_t absent = vw_is_on_nic(context) ? NOT_ON_NIC_PATH : 0;
    // Sizes come first, as on a kernel device: they are wrong for any type of QP.
    if (attr->cap.max_send_wr > limits->max_qp_wr || attr->cap.max_send_sge > limits->max_sge ||
        (attr->srq == NULL &&
         (attr->cap.max_recv_wr > limits->max_qp_wr || attr->cap.max_recv_sge > limits->max_sge))) {
        vw_explain("ibv_create_qp: a queue holds at most %u requests of %u SGEs; see ibv_query_device",
                   limits->max_qp_wr, limits->max_sge);
        return EINVAL;
    }
    if ((!is_reliable(attr->qp_type) && attr->qp_type != IBV_QPT_UC && attr->qp_type != IBV_QPT_UD) ||
        (attr->comp_mask & ~known) || ((attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr->create_flags != 0) ||
        ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
         (attr->send_ops_flags & (absent | ~(uint64_t)operations_of(attr->qp_type))))) {
        return EOPNOTSUPP;
    }
    const bool complete =
        (attr->comp_mask & IBV_QP_INIT_ATTR_PD) && attr->pd != NULL && attr->send_cq != NULL && attr->recv_cq != NULL;
    return complete ? 0 : EINVAL;
}

static bool allocate_queues(struct vw_qp *core, const struct vw_qp_capacity *cap) {
    const size_t list_bytes = cap->max_send_sge * sizeof(struct vw_sge);
    size_t tail_bytes = list_bytes > sizeof(struct vw_bind) ? list_bytes : sizeof(struct vw_bind);
    tail_bytes = tail_bytes > cap->max_inline_data ? tail_bytes : cap->max_inline_data;
    const size_t send_bytes = vw_queue_shape(&core->requester.queue, cap->max_send_wr, cap->max_send_sge,
                                             sizeof(struct vw_request) + tail_bytes);
    const size_t receive_bytes = vw_queue_shape(&core->own_receives.queue, cap->max_recv_wr, cap->max_recv_sge,
                                                sizeof(struct vw_receive) + cap->max_recv_sge * sizeof(struct vw_sge));
    uint8_t *entries = core->requester.queue.entries = malloc(send_bytes + receive_bytes);
    core->own_receives.queue.entries = entries != NULL ? entries + send_bytes : NULL;
    core->max_inline = cap->max_inline_data;
    return entries != NULL;
}

static struct ibv_qp_cap capacity_of(const struct vw_qp *core) {
    const struct vw_queue *sends = &core->requester.queue;
    const struct vw_queue *receives = &core->own_receives.queue;
    return (struct ibv_qp_cap){sends->depth, receives->depth, sends->max_sge, receives->max_sge, core->max_inline};
}

static int create_in_router(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                            struct vw_verbs_qp *qp) {
    const struct ibv_qp_cap *cap = &attr->cap;
    const struct vw_create_qp_request request = {
        .pd = attr->pd->handle,
        .send_cq = attr->send_cq->handle,
        .recv_cq = attr->recv_cq->handle,
        .srq = attr->srq != NULL ? attr->srq->handle : 0,
        .qp_type = attr->qp_type,
        .cap = {cap->max_send_wr, cap->max_recv_wr, cap->max_send_sge, cap->max_recv_sge, cap->max_inline_data}};
    struct vw_create_qp_reply reply;
    const int error = VW_COMMAND(context, "ibv_create_qp", VW_CMD_CREATE_QP, &request, &reply);
    if (error != 0) {
        return error;
    }
    if (!allocate_queues(&qp->hosted.core, &reply.cap)) {
        (void)VW_DESTROY(context, NULL, VW_CMD_DESTROY_QP, &(struct vw_destroy_qp_request){.qp = reply.qp});
        return ENOMEM;
    }
    qp->verbs.qp_base = (struct ibv_qp){.context = context,
                                        .qp_context = attr->qp_context,
                                        .pd = attr->pd,
                                        .send_cq = attr->send_cq,
                                        .recv_cq = attr->qp_type != IBV_QPT_XRC_SEND ? attr->recv_cq : NULL,
                                        .srq = attr->srq,
                                        .handle = reply.qp,
                                        .qp_num = reply.qp_num,
                                        .state = IBV_QPS_RESET,
                                        .qp_type = attr->qp_type};
    qp->handle = reply.qp;
    pthread_mutex_init(&qp->verbs.qp_base.mutex, NULL);
    pthread_cond_init(&qp->verbs.qp_base.cond, NULL);
    qp->hosted.status = &vw_session_of(context)->port->board.qps[reply.slot % VW_MAX_QP_SLOTS];
    return 0;
}

static void count_user(struct ibv_qp *qp, int change) {
    vw_cq_of(qp->send_cq)->users += (unsigned)change;
    if (qp->recv_cq != NULL) {
        vw_cq_of(qp->recv_cq)->users += (unsigned)change;
    }
    if (qp->srq != NULL) {
        vw_srq_of(qp->srq)->users += (unsigned)change;
    }
}

static void free_qp(struct vw_verbs_qp *qp) {
    vw_builder_destroy(qp->builder);
    free(qp->hosted.core.requester.queue.entries);
    free(qp);
}

static void abandon_qp(struct vw_owned *owned) {
    vw_evict_qp(&VW_CONTAINER(owned, struct vw_verbs_qp, owned)->hosted);
}

static void host_qp(struct vw_verbs_qp *qp, const struct ibv_qp_init_attr_ex *attr) {
    struct ibv_qp *verbs = &qp->verbs.qp_base;
    struct vw_hosted_qp *hosted = &qp->hosted;
    struct vw_qp *core = &hosted->core;
    core->qpn = verbs->qp_num;
    core->pd = core->own_receives.pd = verbs->pd->handle;
    core->xrc = verbs->qp_type == IBV_QPT_XRC_SEND ? VW_XRC_INITIATOR : VW_NOT_XRC;
    core->type = core->xrc ? IBV_QPT_RC : verbs->qp_type;
    core->carriage = verbs->qp_type == IBV_QPT_UD   ? VW_COPIED
                     : vw_is_on_nic(verbs->context) ? VW_ON_DEVICE
                     : vw_is_mapped(verbs->context) ? VW_REFERENCED
                                                    : VW_COPIED;
    core->signals_all = attr->sq_sig_all != 0;
    core->has_srq = verbs->srq != NULL;
    core->responder.receives = core->has_srq ? &vw_srq_of(verbs->srq)->shared.receives : &core->own_receives;
    hosted->send_cq = &vw_cq_of(verbs->send_cq)->queue;
    hosted->receive_cq = &vw_cq_of(attr->recv_cq)->queue;
    hosted->subject = vw_subject_in(verbs->context, verbs);
    struct vw_session *session = vw_session_of(verbs->context);
    vw_enter(session);
    vw_host_qp(session, hosted);
    vw_own(verbs->context, &qp->owned, abandon_qp);
    vw_leave(session);
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr) {
    int error = check_creation(context, attr);
    if (error != 0) {
        return vw_fail_null(error);
    }
    struct vw_verbs_qp *qp = calloc(1, sizeof *qp);
    if (qp == NULL) {
        return NULL;
    }
    error = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? vw_builder_create(qp) : 0;
    if (error == 0) {
        error = create_in_router(context, attr, qp);
    }
    if (error != 0) {
        free_qp(qp);
        return vw_fail_null(error);
    }
    qp->opcodes = opcodes_of(attr->qp_type);
    attr->cap = capacity_of(&qp->hosted.core);
    count_user(&qp->verbs.qp_base, 1);
    host_qp(qp, attr);
    return &qp->verbs.qp_base;
}

struct ibv_qp *vw_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr) {
    if (attr->qp_type != IBV_QPT_XRC_SEND) {
        return attr->qp_type == IBV_QPT_XRC_RECV ? vw_create_target(context, attr) : create_qp(context, attr);
    }
    // What it is given for receiving is ignored.
    struct ibv_qp_init_attr_ex sender = {
        .comp_mask = attr->comp_mask & ~(uint32_t)IBV_QP_INIT_ATTR_XRCD,
        .pd = attr->pd,
        .create_flags = attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0,
        .send_ops_flags = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? attr->send_ops_flags : 0};
    memcpy(&sender, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
    sender.recv_cq = sender.send_cq;
    sender.srq = NULL;
    sender.cap.max_recv_wr = sender.cap.max_recv_sge = 0;
    struct ibv_qp *qp = create_qp(context, &sender);
    attr->cap = sender.cap;
    return qp;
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

// For a QP that adds no more completions. Those of an SRQ give their slots back.
static void purge_completions(struct vw_hosted_qp *qp) {
    struct vw_cq *queues[] = {qp->send_cq, qp->receive_cq};
    for (size_t i = 0; i < VW_COUNT(queues); i++) {
        vw_spin_lock(&queues[i]->lock);
        vw_enter(qp->session);
        vw_cq_purge(queues[i], &qp->core);
        vw_leave(qp->session);
        vw_spin_unlock(&queues[i]->lock);
    }
}

// Fields outside the mask may be uninitialized, and stay in the process.
static int tell_router(struct vw_verbs_qp *qp, const struct ibv_qp_attr *attr, int mask, enum ibv_qp_state state) {
    struct ibv_qp_attr changed = qp->hosted.core.attributes;
    vw_take_attributes(&changed, attr, mask);
    const struct vw_modify_qp_request request = {.qp = qp->verbs.qp_base.handle,
                                                 .mask = (uint32_t)mask,
                                                 .epoch = (uint8_t)(qp->hosted.epoch + (state == IBV_QPS_RESET)),
                                                 .attr = vw_encode_attributes(&changed, state)};
    struct vw_modify_qp_reply reply;
    return VW_COMMAND(qp->verbs.qp_base.context, "ibv_modify_qp", VW_CMD_MODIFY_QP, &request, &reply);
}

static int reset(struct vw_verbs_qp *qp, const struct ibv_qp_attr *attr) {
    struct vw_hosted_qp *hosted = &qp->hosted;
    const bool on_device = hosted->core.carriage == VW_ON_DEVICE;
    vw_finish_answers(hosted->session);
    const int error = qp->has_route || on_device ? tell_router(qp, attr, IBV_QP_STATE, IBV_QPS_RESET) : 0;
    if (error != 0) {
        return error;
    }
    qp->has_route = false;
    vw_enter(hosted->session);
    vw_quiesce(hosted->session);
    vw_move_traffic(hosted->session, VW_EVERYTHING);
    vw_reset_hosted_qp(hosted);
    hosted->epoch++;
    vw_resume(hosted->session);
    vw_leave(hosted->session);
    purge_completions(hosted);
    __atomic_store_n(&hosted->core.own_receives.queue.retired, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&hosted->core.requester.queue.retired, 0, __ATOMIC_RELAXED);
    return 0;
}

// The router has a part in a change that gives the QP a route, or that a real QP or the switch must follow.
static bool concerns_router(const struct vw_verbs_qp *qp, int mask, enum ibv_qp_state to) {
    const struct vw_qp *core = &qp->hosted.core;
    return core->carriage == VW_ON_DEVICE || (mask & IBV_QP_AV) || to == IBV_QPS_RTR ||
           (core->carriage == VW_REFERENCED && qp->has_route && (to == IBV_QPS_ERR || (mask & IBV_QP_ACCESS_FLAGS)));
}

// Packets can arrive as soon as the router has done its part. So the change is made first, and undone if it refuses.
static int change(struct vw_verbs_qp *qp, const struct ibv_qp_attr *attr, int mask) {
    struct vw_hosted_qp *hosted = &qp->hosted;
    struct vw_qp *core = &hosted->core;
    struct vw_refusal refusal;
    if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_ERR) {
        vw_enter(hosted->session);
        vw_move_traffic(hosted->session, VW_EVERYTHING); // What has been acknowledged is not to be flushed.
        vw_leave(hosted->session);
    }
    vw_enter_qp(hosted);
    const struct ibv_qp_attr before = core->attributes;
    const enum ibv_qp_state from = core->state;
    const enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
    int error =
        vw_check_change(core, attr, mask, vw_context_of(qp->verbs.qp_base.context)->limits.max_qp_rd_atom, &refusal);
    const bool asks = error == 0 && to != IBV_QPS_RESET && concerns_router(qp, mask, to);
    // The switch must have finished with the buffers of `mapped` memory before they are flushed.
    const bool asks_first = asks && (to == IBV_QPS_ERR ? core->carriage == VW_REFERENCED
                                                       : to == IBV_QPS_RTS && core->carriage == VW_ON_DEVICE);
    if (error == 0 && to != IBV_QPS_RESET && !asks_first) {
        vw_qp_change(core, attr, mask);
    } else if (asks_first && to == IBV_QPS_ERR) {
        __atomic_store_n(hosted->status, IBV_QPS_ERR, __ATOMIC_RELEASE); // Or the switch would go on serving it.
    }
    vw_leave(hosted->session);
    if (error != 0 && refusal.text[0] != '\0') {
        vw_explain("ibv_modify_qp: %s", refusal.text);
    }
    if (!asks) {
        return error == 0 && to == IBV_QPS_RESET ? reset(qp, attr) : error;
    }
    error = tell_router(qp, attr, mask, to);
    qp->has_route |= error == 0 && to == IBV_QPS_RTR;
    vw_enter_qp(hosted);
    if (core->state != IBV_QPS_ERR && asks_first && error == 0) {
        vw_qp_change(core, attr, mask);
    } else if (core->state != IBV_QPS_ERR && error != 0) {
        core->attributes = before;
        core->state = from;
        vw_publish_status(hosted);
    }
    vw_move_traffic(hosted->session, VW_EVERYTHING);
    vw_leave(hosted->session);
    return error;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask) {
    int error = vw_context_check(qp->context, "ibv_modify_qp");
    if (error == 0) {
        error = qp->qp_type == IBV_QPT_XRC_RECV
                    ? vw_modify_target(qp, attr, attr_mask)
                    : change(vw_qp_of(qp), attr, attr_mask & ~vw_ignored_attributes(&vw_qp_of(qp)->hosted.core));
    }
    if (error == 0 && (attr_mask & IBV_QP_STATE)) {
        qp->state = attr->qp_state;
    }
    return error != 0 ? vw_fail(error) : 0;
}

static int query(struct ibv_qp *qp, struct ibv_qp_attr *attr) {
    struct vw_hosted_qp *hosted = &vw_qp_of(qp)->hosted;
    const struct vw_qp *core = &hosted->core;
    const struct vw_check_qp_request request = {.qp = qp->handle};
    struct vw_check_qp_reply reply;
    const int error = core->carriage == VW_ON_DEVICE
                          ? VW_COMMAND(qp->context, "ibv_query_qp", VW_CMD_CHECK_QP, &request, &reply)
                          : vw_context_check(qp->context, "ibv_query_qp");
    if (error != 0) {
        return error;
    }
    vw_enter(hosted->session);
    vw_move_traffic(hosted->session, VW_EVERYTHING);
    *attr = core->attributes;
    attr->qp_state = attr->cur_qp_state = core->state;
    attr->sq_draining = core->state == IBV_QPS_SQD && vw_qp_is_busy(core);
    attr->cap = capacity_of(core);
    vw_leave(hosted->session);
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask, struct ibv_qp_init_attr *init_attr) {
    const int error = qp->qp_type == IBV_QPT_XRC_RECV ? vw_query_target(qp, attr) : query(qp, attr);
    if (error != 0) {
        return error;
    }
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
                                               .sq_sig_all = vw_qp_of(qp)->hosted.core.signals_all};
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

// A cap can hold a QP's requests on their lane until the device has given its number to another.
static void disown_unread_requests(struct vw_hosted_qp *qp) {
    struct vw_ring lane = qp->session->lanes[VW_LANE_REQUESTS].ring;
    lane.position -= vw_ring_unread(&lane);
    for (struct vw_packet packet; vw_ring_peek(&lane, &packet) == VW_PEEK_PACKET; vw_ring_consume(&lane, &packet)) {
        if (packet.source_qpn == qp->core.qpn) {
            __atomic_store_n(&((struct vw_packet *)vw_ring_at(&lane, lane.position))->source_qpn, 0, __ATOMIC_RELAXED);
        }
    }
}

int ibv_destroy_qp(struct ibv_qp *verbs) {
    struct vw_verbs_qp *qp = vw_qp_of(verbs);
    struct vw_hosted_qp *hosted = &qp->hosted;
    if (vw_session_inherited(hosted->session)) {
        return vw_context_check(verbs->context, "ibv_destroy_qp");
    }
    if (verbs->qp_type == IBV_QPT_XRC_RECV) {
        return vw_close_target(verbs);
    }
    const struct vw_destroy_qp_request request = {.qp = verbs->handle};
    vw_finish_answers(hosted->session);
    // The router may refuse a UD QP, for its groups, and only its reply shows that nobody else uses the buffers.
    struct vw_call call = {.command = VW_CMD_DESTROY_QP,
                           .request = &request,
                           .request_size = sizeof request,
                           .verb = "ibv_destroy_qp",
                           .post = hosted->core.carriage == VW_COPIED && hosted->core.type != IBV_QPT_UD &&
                                   verbs->handle == qp->handle};
    const int error = vw_context_call_destroy(verbs->context, &call);
    if (error != 0) {
        return error;
    }
    vw_enter(hosted->session);
    vw_move_traffic(hosted->session, VW_EVERYTHING); // A real QP's last receives hold slots of its SRQ.
    if (hosted->core.carriage == VW_ON_DEVICE) {
        hosted->core.halted = true;
        disown_unread_requests(hosted);
    }
    vw_leave(hosted->session);
    vw_disown(verbs->context, &qp->owned);
    purge_completions(hosted);
    count_user(verbs, -1);
    vw_event_queue_forget(hosted->subject.events, verbs);
    vw_await_acknowledgements(&verbs->mutex, &verbs->cond, &verbs->events_completed, hosted->subject.delivered);
    free_qp(qp);
    return 0;
}
