#include "rsockets/stream_kind.h"

#include "rsockets/connection.h"
#include "rsockets/inflow.h"
#include "rsockets/listener.h"
#include "rsockets/outflow.h"
#include "rsockets/service.h"
#include "rsockets/waiting.h"

static void progress(struct rs_socket *socket) {
    struct rs_stream *stream = rs_stream_of(socket);
    if (stream->phase != RS_ESTABLISHED)
        return;
    rs_inflow_progress(socket, &stream->flow);
    if (stream->flow.unannounced_offers > 0)
        rs_outflow_announce(socket, &stream->flow);
}

static bool is_readable(const struct rs_socket *socket) {
    const struct rs_stream *stream = rs_stream_of(socket);
    if (stream->phase != RS_ESTABLISHED)
        return stream->phase != RS_CONNECTING;
    return rs_unread(&stream->flow) > 0 || rs_inflow_has_ended(&stream->flow);
}

static bool is_writable(const struct rs_socket *socket) {
    const struct rs_stream *stream = rs_stream_of(socket);
    if (stream->phase != RS_ESTABLISHED)
        return stream->phase != RS_CONNECTING;
    return rs_outflow_can_write(socket, &stream->flow) || rs_outflow_has_ended(&stream->flow);
}

static bool can_place(const struct rs_socket *socket) {
    const struct rs_flow *flow = &rs_stream_of(socket)->flow;
    return rs_outflow_can_place(socket, flow) || rs_outflow_has_ended(flow);
}

// As TCP's: the peer's orderly close is an end of input, and no hang-up.
static short readiness(const struct rs_socket *socket) {
    const struct rs_stream *stream = rs_stream_of(socket);
    const struct rs_flow *flow = &stream->flow;
    int events = socket->error ? POLLERR | POLLIN : 0;
    if (stream->phase == RS_LISTENING)
        return (short)(events | (stream->acceptable > 0 ? POLLIN : 0));
    if (stream->phase != RS_ESTABLISHED)
        return (short)(events | (stream->phase == RS_IDLE ? POLLOUT | POLLHUP : 0));
    events |= (is_readable(socket) ? POLLIN : 0) | (is_writable(socket) ? POLLOUT : 0);
    if (rs_inflow_has_ended(flow))
        events |= POLLRDHUP | (flow->stopped_writing || (flow->is_broken && !flow->peer_stopped_writing) ? POLLHUP : 0);
    return (short)events;
}

static int error_or(struct rs_socket *socket, int otherwise) {
    return socket->error ? rs_take_error(socket) : otherwise;
}

// Sends until it would have to wait, which it reports as EAGAIN.
static int send_some(struct rs_socket *socket, struct rs_cursor *cursor, const uint64_t *end_offset) {
    struct rs_stream *stream = rs_stream_of(socket);
    struct rs_flow *flow = &stream->flow;
    if (stream->phase != RS_ESTABLISHED)
        return stream->phase == RS_CONNECTING ? EAGAIN : socket->error ? socket->error : ENOTCONN;
    bool (*can_go)(const struct rs_socket *, const struct rs_flow *) =
        end_offset ? rs_outflow_can_place : rs_outflow_can_write;
    for (;;) {
        // Completions free the outbox, which a short message does not use.
        if (end_offset || !can_go(socket, flow) || cursor->left > (size_t)socket->options.inline_bytes)
            progress(socket);
        if (rs_outflow_has_ended(flow))
            return socket->error ? socket->error : EPIPE;
        if (cursor->left == 0)
            return 0;
        if (!can_go(socket, flow))
            return EAGAIN;
        if (!end_offset)
            rs_outflow_write(socket, flow, cursor);
        else if (!rs_outflow_place(socket, flow, cursor, *end_offset - cursor->left))
            return EINVAL;
        if (cursor->left == 0)
            return 0;
    }
}

ssize_t rs_stream_send(struct rs_socket *socket, struct rs_transfer *transfer, const uint64_t *offset) {
    struct rs_cursor *cursor = &transfer->cursor;
    const size_t total = cursor->left;
    const uint64_t end_offset = offset ? *offset + total : 0;
    struct rs_wait wait = {offset ? can_place : is_writable, &socket->options.send_timeout, 0};
    int error = 0;
    while ((error = send_some(socket, cursor, offset ? &end_offset : NULL)) == EAGAIN &&
           rs_may_block(socket, transfer->flags) && (error = rs_wait(socket, &wait)) == 0) {
    }
    if (cursor->left < total || !error)
        return (ssize_t)(total - cursor->left);
    return error != EBADF && error == socket->error ? -rs_take_error(socket) : -error;
}

static ssize_t send_to_stream(struct rs_socket *socket, struct rs_transfer *transfer) {
    return rs_stream_send(socket, transfer, NULL);
}

static ssize_t receive(struct rs_socket *socket, struct rs_transfer *transfer) {
    struct rs_stream *stream = rs_stream_of(socket);
    struct rs_cursor *cursor = &transfer->cursor;
    const size_t total = cursor->left;
    const bool peeks = transfer->flags & MSG_PEEK;
    const bool fills = (transfer->flags & MSG_WAITALL) && !peeks;
    struct rs_wait wait = {is_readable, &socket->options.receive_timeout, 0};
    int error = 0;
    while (!error) {
        if (stream->phase == RS_ESTABLISHED) {
            (peeks ? rs_inflow_peek : rs_inflow_read)(socket, &stream->flow, cursor);
            if (cursor->left == 0 || (cursor->left < total && !fills))
                break;
            if (rs_inflow_has_ended(&stream->flow)) {
                error = cursor->left < total ? 0 : rs_take_error(socket);
                break;
            }
        } else if (stream->phase != RS_CONNECTING) {
            return -error_or(socket, ENOTCONN);
        }
        error = rs_may_block(socket, transfer->flags) ? rs_wait(socket, &wait) : EAGAIN;
    }
    return cursor->left < total ? (ssize_t)(total - cursor->left) : -error;
}

// Servers shut a listener down to wake the threads that are accepting.
static int stop_listening(struct rs_socket *socket) {
    const uint32_t generation = socket->generation;
    rs_unlock(socket);
    rs_service_lock();
    rs_lock(socket);
    const bool is_open = socket->generation == generation;
    if (is_open) {
        rs_listener_drop_requests(socket);
        rs_stream_reset(socket);
        rs_changed(socket);
    }
    rs_service_unlock();
    return is_open ? 0 : EBADF;
}

static int shut_down(struct rs_socket *socket, bool reading, bool writing) {
    struct rs_stream *stream = rs_stream_of(socket);
    struct rs_flow *flow = &stream->flow;
    if (stream->phase == RS_LISTENING)
        return reading ? stop_listening(socket) : 0;
    if (stream->phase != RS_ESTABLISHED)
        return ENOTCONN;
    flow->stopped_reading |= reading;
    if (writing || flow->stopped_writing)
        rs_outflow_say(socket, flow, flow->stopped_reading ? RS_DISCONNECT : RS_SHUTDOWN);
    rs_changed(socket);
    return 0;
}

static bool is_flushed(const struct rs_socket *socket) {
    const struct rs_flow *flow = &rs_stream_of(socket)->flow;
    return flow->completed == flow->posted || flow->is_broken || flow->peer_stopped_reading;
}

// All that was sent had room at the peer, so this needs nothing of the peer's program.
static void flush(struct rs_socket *socket, const struct timeval *timeout) {
    const struct linger *linger = &socket->options.linger;
    if (rs_stream_of(socket)->phase != RS_ESTABLISHED || (linger->l_onoff && linger->l_linger == 0))
        return;
    progress(socket);
    shut_down(socket, true, true);
    const struct timeval lingering = {.tv_sec = linger->l_linger};
    struct rs_wait wait = {is_flushed, linger->l_onoff ? &lingering : timeout, 0};
    while (!is_flushed(socket)) {
        const int error = rs_wait(socket, &wait);
        if (error && error != EINTR)
            return;
    }
}

static void destroy(struct rs_socket *socket) {
    rs_listener_drop_requests(socket);
    rs_stream_reset(socket);
}

const struct rs_kind rs_stream_kind = {.type = SOCK_STREAM,
                                       .bind = rs_stream_bind,
                                       .connect = rs_connect,
                                       .shutdown = shut_down,
                                       .send = send_to_stream,
                                       .receive = receive,
                                       .progress = progress,
                                       .readiness = readiness,
                                       .flush = flush,
                                       .destroy = destroy,
                                       .on_event = rs_connection_on_event,
                                       .on_tick = rs_connection_on_tick};
