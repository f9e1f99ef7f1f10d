#include "rsockets/connection.h"

#include "rsockets/inflow.h"
#include "rsockets/listener.h"
#include "rsockets/waiting.h"

enum { RESOLVE_TIMEOUT_MS = 2000 };

static bool has_outcome(const struct rs_socket *socket) {
    return rs_stream_of(socket)->phase != RS_CONNECTING;
}

static int start_connecting(struct rs_socket *socket, const struct sockaddr_in6 *address) {
    struct rs_stream *stream = rs_stream_of(socket);
    const int error = rs_stream_prepare_id(socket);
    if (error)
        return error;
    struct sockaddr_storage plain;
    rs_plain_address(address, &plain);
    // An id that is bound to the IPv6 wildcard takes IPv4 in its mapped form.
    if (stream->is_bound && !rs_is_ipv4(&stream->bound))
        memcpy(&plain, address, sizeof *address);
    if (rdma_resolve_addr(stream->id, NULL, (struct sockaddr *)&plain, RESOLVE_TIMEOUT_MS)) {
        const int refusal = errno;
        rs_stream_reset(socket);
        return refusal;
    }
    stream->phase = RS_CONNECTING;
    stream->owes_success = true;
    return 0;
}

int rs_connect(struct rs_socket *socket, const struct sockaddr_in6 *address) {
    struct rs_stream *stream = rs_stream_of(socket);
    const bool starts = stream->phase == RS_IDLE && !socket->error;
    int error = !address ? EAFNOSUPPORT : starts ? start_connecting(socket, address) : 0;
    struct rs_wait wait = {has_outcome, &socket->options.send_timeout, 0};
    while (!error && !has_outcome(socket))
        error = rs_may_block(socket, 0) ? rs_wait(socket, &wait) : EAGAIN;
    if (error)
        return error != EAGAIN ? error : starts ? EINPROGRESS : EALREADY;
    if (stream->phase == RS_IDLE)
        return socket->error ? rs_take_error(socket) : ECONNABORTED;
    const bool is_news = stream->owes_success && stream->phase == RS_ESTABLISHED;
    stream->owes_success = false;
    return is_news ? 0 : EISCONN;
}

// Returns zero, or why the attempt has failed.
static int advance(struct rs_socket *socket, const struct rs_event *event) {
    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        socket->local = rs_address_of(rdma_get_local_addr(event->id));
        return rdma_resolve_route(event->id, RESOLVE_TIMEOUT_MS) ? errno : 0;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return rs_stream_greet(socket, rdma_connect);
    case RDMA_CM_EVENT_ESTABLISHED:
        if (!rs_greeting_is_valid(&event->greeting))
            return EPROTO;
        rs_stream_establish(socket, &event->greeting);
        return 0;
    case RDMA_CM_EVENT_ADDR_ERROR:
        return event->status == -ENETUNREACH ? ENETUNREACH : EHOSTUNREACH;
    case RDMA_CM_EVENT_REJECTED:
        return ECONNREFUSED;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return ENETDOWN;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return 0;
    default:
        return event->status < 0 ? -event->status : ECONNRESET;
    }
}

// What has arrived still counts, and may be the peer's last word.
static void end(struct rs_socket *socket) {
    struct rs_stream *stream = rs_stream_of(socket);
    rs_inflow_progress(socket, &stream->flow);
    (void)rdma_disconnect(stream->id);
    rs_inflow_progress(socket, &stream->flow);
    rs_flow_break(socket, &stream->flow);
}

void rs_connection_on_event(struct rs_socket *socket, const struct rs_event *event) {
    struct rs_stream *stream = rs_stream_of(socket);
    const bool is_removal = event->type == RDMA_CM_EVENT_DEVICE_REMOVAL;
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        rs_listener_take_request(socket, event);
    } else if (event->id != stream->id) {
        // It was about an earlier attempt.
    } else if (stream->phase == RS_HELD || stream->phase == RS_ACCEPTING) {
        rs_listener_settle(socket, event->type == RDMA_CM_EVENT_ESTABLISHED);
        return;
    } else if (stream->phase == RS_CONNECTING && (socket->error = advance(socket, event))) {
        rs_stream_reset(socket);
        rs_changed(socket);
    } else if (stream->phase == RS_ESTABLISHED && (is_removal || event->type == RDMA_CM_EVENT_DISCONNECTED)) {
        end(socket);
    } else if (stream->phase == RS_LISTENING && is_removal) {
        socket->error = ENETDOWN;
        rs_changed(socket);
    }
    rs_unlock(socket);
}

// An empty WRITE needs nothing of the peer's program, and fails if its QP is gone.
bool rs_connection_on_tick(struct rs_socket *socket) {
    struct rs_stream *stream = rs_stream_of(socket);
    struct rs_flow *flow = &stream->flow;
    if (!socket->options.keepalive || stream->phase != RS_ESTABLISHED || flow->is_broken || flow->said_disconnect)
        return false;
    stream->idle_seconds = socket->changes == stream->changes_at_tick ? stream->idle_seconds + 1 : 0;
    if (stream->idle_seconds >= (unsigned)socket->options.keepalive_seconds) {
        stream->idle_seconds = 0;
        rs_inflow_progress(socket, flow);
        if (rs_flow_has_room(socket, flow, 0))
            rs_flow_write(socket, flow, &(struct rs_write){0});
    }
    stream->changes_at_tick = socket->changes;
    return true;
}
