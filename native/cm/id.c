// An id's life up to the point where it connects or listens.
#include <stdlib.h>
#include <string.h>

#include "client/route.h"
#include "cm/cm.h"

int cm_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context, enum rdma_port_space space,
                 enum ibv_qp_type type) {
    const bool known_space =
        space == RDMA_PS_TCP || space == RDMA_PS_UDP || space == RDMA_PS_IPOIB || space == RDMA_PS_IB;
    if (!id || !known_space)
        return cm_result(EINVAL);
    const bool synchronous = !channel;
    if (synchronous)
        channel = rdma_create_event_channel();
    if (!channel || (!synchronous && cm_result(cm_session_revive())))
        return -1;

    cm_lock();
    const bool live = cm_channel_is_live(channel);
    struct cm_id *created = live ? cm_id_new(0, channel, space, type) : NULL;
    cm_unlock();
    if (!created) {
        if (synchronous)
            rdma_destroy_event_channel(channel);
        if (!live)
            vw_explain("rdma_create_id: the channel is destroyed, or belongs to the parent process");
        return cm_result(live ? ENOMEM : EBADF);
    }
    created->synchronous = synchronous;
    created->public.context = context;
    *id = &created->public;
    return 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context, enum rdma_port_space ps) {
    const bool datagram = ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB;
    return cm_create_id(channel, id, context, ps, datagram ? IBV_QPT_UD : IBV_QPT_RC);
}

void cm_report_seen_requests(struct cm_id *listener, unsigned least) {
    cm_lock();
    const struct vw_cm_take_request request = {.id = listener->handle, .last = listener->last_request};
    const bool is_due = listener->unreported_requests >= least;
    if (is_due)
        listener->unreported_requests = 0;
    cm_unlock();
    if (is_due)
        (void)cm_tell(listener, NULL, VW_CMD_CM_TAKE, &request, sizeof request, true);
}

int rdma_destroy_id(struct rdma_cm_id *public) {
    struct cm_id *id = cm_id_of(public);
    // Its memory is left too: the parent's queues, copied by fork, still point to it.
    if (cm_is_inherited(id))
        return 0;
    cm_release_held_event(id);

    cm_lock();
    struct rdma_event_channel *channel = public->channel;
    cm_id_unlist(id);
    cm_channel_drop_events(id);
    // The manual has the call wait, and whoever handles an event may still read the channel.
    public->channel = channel;
    while (id->unacknowledged_events > 0)
        cm_wait_for_acknowledgement();
    cm_unlock();

    if (id->known_to_router) {
        cm_report_seen_requests(id, 1);
        // This fails only when the router has gone, and the id with it.
        const struct vw_cm_destroy_request request = {.id = id->handle};
        (void)cm_tell(id, NULL, VW_CMD_CM_DESTROY, &request, sizeof request, !id->names_port);
    }
    if (id->synchronous)
        rdma_destroy_event_channel(channel);
    else if (!channel)
        cm_session_end_if_unused();
    cm_free_groups(id);
    rdma_freeaddrinfo(id->resolved_info);
    free(id);
    return 0;
}

int rdma_migrate_id(struct rdma_cm_id *public, struct rdma_event_channel *channel) {
    struct cm_id *id = cm_id_of(public);
    if (cm_is_inherited(id))
        return cm_result(EIO);
    if (id->synchronous && !channel)
        return cm_result(EINVAL);
    if (channel == public->channel && channel)
        return 0;
    const bool synchronous = !channel;
    if (synchronous)
        channel = rdma_create_event_channel();
    if (!channel)
        return -1;
    struct rdma_event_channel *owned = id->synchronous ? public->channel : NULL;
    if (owned)
        cm_release_held_event(id);

    cm_lock();
    cm_channel_move_events(id, channel);
    // Only events already handed out count: the new channel's reader may be handing out more.
    const unsigned target = id->acknowledged_events + id->unacknowledged_events;
    while ((int)(target - id->acknowledged_events) > 0)
        cm_wait_for_acknowledgement();
    cm_unlock();
    id->synchronous = synchronous;
    rdma_destroy_event_channel(owned);
    return 0;
}

static void note_known_to_router(struct cm_id *id, bool known) {
    cm_lock();
    id->known_to_router = known;
    cm_unlock();
}

int rdma_bind_addr(struct rdma_cm_id *public, struct sockaddr *addr) {
    struct cm_id *id = cm_id_of(public);
    if (id->progress != CM_IDLE)
        return cm_result(EINVAL);
    struct vw_cm_bind_request request = {.id = id->handle};
    struct vw_cm_bind_reply reply;
    int error = cm_describe_binding(id, addr, &request.binding);
    if (error)
        return cm_result(error);
    error = cm_command(id, "rdma_bind_addr", VW_CMD_CM_BIND, &request, sizeof request, &reply, sizeof reply);
    if (error)
        return cm_result(error);
    note_known_to_router(id, true);
    id->progress = CM_BOUND;
    id->names_port |= request.binding.local.port != 0;
    cm_apply_local_route(id, &reply.route);
    return 0;
}

static int report_resolved(struct cm_id *id, const struct vw_cm_route *route) {
    struct cm_event *event = cm_event_new(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
    if (event)
        event->record.route = *route;
    return cm_report(id, event);
}

static int refuse_mixed_families(void) {
    vw_explain("rdma_resolve_addr: the source and the destination must be of one address family");
    return cm_result(EINVAL);
}

int rdma_resolve_addr(struct rdma_cm_id *public, struct sockaddr *src_addr, struct sockaddr *dst_addr, int timeout_ms) {
    struct cm_id *id = cm_id_of(public);
    const enum cm_progress before = id->progress;
    if (before != CM_IDLE && before != CM_BOUND)
        return cm_result(EINVAL);
    struct vw_cm_resolve_request request = {
        .id = id->handle, .timeout_ms = timeout_ms > 0 ? timeout_ms : 0, .bind = before == CM_IDLE};
    struct vw_cm_resolve_reply reply;
    int error = cm_address_to_wire(dst_addr, &request.remote);
    if (error)
        return cm_result(error);
    const struct sockaddr_storage wildcard = {.ss_family = dst_addr->sa_family};
    const bool has_source = src_addr && src_addr->sa_family != AF_UNSPEC;
    if (request.bind && has_source && src_addr->sa_family != dst_addr->sa_family)
        return rdma_bind_addr(public, src_addr) ? -1 : refuse_mixed_families();
    if (!request.bind && id->family != dst_addr->sa_family)
        return refuse_mixed_families();
    if (request.bind)
        error = cm_describe_binding(id, has_source ? src_addr : (const struct sockaddr *)&wildcard, &request.binding);
    else
        request.binding.port_space = public->ps;
    if (error)
        return cm_result(error);
    struct sockaddr_storage routed;
    if (vw_routed_source(dst_addr, cm_address_size(dst_addr), &routed))
        (void)cm_address_to_wire((struct sockaddr *)&routed, &request.routed_source);
    if (cm_link_local(dst_addr))
        id->scope = cm_link_local(dst_addr)->sin6_scope_id;

    // Set first, and not touched after: another thread may handle the event before the command returns.
    const struct sockaddr_storage peer_before = public->route.addr.dst_storage;
    memmove(&public->route.addr.dst_storage, dst_addr, cm_address_size(dst_addr));
    id->progress = CM_RESOLVING;
    id->names_port |= request.binding.local.port != 0;
    note_known_to_router(id, true);
    const bool synchronous = id->synchronous;
    error = cm_command(id, "rdma_resolve_addr", VW_CMD_CM_RESOLVE, &request, sizeof request, &reply, sizeof reply);
    if (!error && reply.resolved)
        return report_resolved(id, &reply.route);
    if (!error)
        return synchronous ? cm_await(id) : 0;
    id->progress = before;
    public->route.addr.dst_storage = peer_before;
    note_known_to_router(id, before == CM_BOUND);
    return cm_result(error);
}

// On RoCE the route follows from the addresses.
int rdma_resolve_route(struct rdma_cm_id *public, int timeout_ms) {
    (void)timeout_ms;
    struct cm_id *id = cm_id_of(public);
    if (id->progress != CM_ADDRESS_RESOLVED)
        return cm_result(EINVAL);
    id->progress = CM_ROUTE_RESOLVED;
    return cm_report(id, cm_event_new(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0));
}

int rdma_listen(struct rdma_cm_id *public, int backlog) {
    struct cm_id *id = cm_id_of(public);
    struct sockaddr_in wildcard = {.sin_family = AF_INET};
    if (id->progress == CM_IDLE && rdma_bind_addr(public, (struct sockaddr *)&wildcard))
        return -1;
    if (id->progress != CM_BOUND)
        return cm_result(EINVAL);
    cm_lock();
    id->backlog = backlog > 0 && backlog < CM_MAX_BACKLOG ? backlog : CM_MAX_BACKLOG;
    cm_unlock();
    id->names_port = true;
    const struct vw_cm_listen_request request = {.id = id->handle, .backlog = backlog};
    const int error = cm_tell(id, "rdma_listen", VW_CMD_CM_LISTEN, &request, sizeof request, false);
    if (!error)
        id->progress = CM_LISTENING;
    return cm_result(error);
}
