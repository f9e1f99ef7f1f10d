#include "rsockets/listener.h"

#include "rsockets/service.h"
#include "rsockets/waiting.h"

enum { MOST_BACKLOG = 4096, MOST_HELD = 4096 };

int rs_listen(struct rs_socket *socket, int backlog) {
    struct rs_stream *stream = rs_stream_of(socket);
    if (stream->phase != RS_IDLE && stream->phase != RS_LISTENING)
        return EINVAL;
    // Linux too takes one more than it is told.
    stream->backlog = (backlog >= 0 && backlog < MOST_BACKLOG ? backlog : MOST_BACKLOG) + 1;
    if (stream->phase == RS_LISTENING)
        return 0;
    const struct sockaddr_in6 wildcard = rs_wildcard(socket->family);
    const int error = stream->is_bound ? rs_stream_prepare_id(socket) : rs_stream_bind(socket, &wildcard);
    if (error)
        return error;
    if (rdma_listen(stream->id, 0))
        return errno == EADDRNOTAVAIL ? EADDRINUSE : errno;
    stream->phase = RS_LISTENING;
    return 0;
}

// The link that leads to the first request in that phase, or to the end.
static struct rs_socket **first_in(struct rs_stream *listener, enum rs_phase phase) {
    struct rs_socket **link = &listener->requests;
    while (*link && rs_stream_of(*link)->phase != phase)
        link = &rs_stream_of(*link)->next_request;
    return link;
}

static void take_out(struct rs_stream *listener, struct rs_socket *request) {
    struct rs_stream *stream = rs_stream_of(request);
    struct rs_socket **link = &listener->requests;
    while (*link != request)
        link = &rs_stream_of(*link)->next_request;
    *link = stream->next_request;
    listener->held -= stream->phase == RS_HELD;
    listener->admitted -= stream->phase != RS_HELD;
    listener->acceptable -= stream->phase == RS_ESTABLISHED;
    stream->listener = NULL;
}

// Destroying its id refuses the peer.
static void drop(struct rs_stream *listener, struct rs_socket *request) {
    take_out(listener, request);
    rs_free(request);
}

static void admit(struct rs_socket *socket) {
    struct rs_stream *listener = rs_stream_of(socket);
    while (listener->held > 0 && listener->admitted < listener->backlog) {
        struct rs_socket *request = *first_in(listener, RS_HELD);
        if (!request)
            return;
        rs_lock(request);
        request->options = socket->options;
        rs_stream_of(request)->phase = RS_ACCEPTING;
        listener->held--;
        listener->admitted++;
        if (rs_stream_greet(request, rdma_accept))
            drop(listener, request);
        else
            rs_unlock(request);
    }
}

void rs_listener_take_request(struct rs_socket *socket, const struct rs_event *event) {
    struct rs_stream *listener = rs_stream_of(socket);
    const bool is_welcome = listener->held < MOST_HELD && rs_greeting_is_valid(&event->greeting);
    struct rs_socket *request = is_welcome ? rs_new(socket->kind, sizeof *listener, socket->family) : NULL;
    if (!request) {
        (void)rdma_reject(event->id, NULL, 0);
        rdma_destroy_id(event->id);
        return;
    }
    event->id->context = request;
    *rs_stream_of(request) =
        (struct rs_stream){.phase = RS_HELD, .id = event->id, .listener = socket, .greeting = event->greeting};
    *first_in(listener, RS_IDLE) = request;
    listener->held++;
    rs_unlock(request);
    admit(socket);
}

void rs_listener_settle(struct rs_socket *request, bool is_established) {
    struct rs_socket *socket = rs_stream_of(request)->listener;
    rs_lock(socket);
    if (is_established) {
        rs_stream_establish(request, &rs_stream_of(request)->greeting);
        rs_unlock(request);
        rs_stream_of(socket)->acceptable++;
        rs_changed(socket);
    } else {
        drop(rs_stream_of(socket), request);
        admit(socket);
    }
    rs_unlock(socket);
}

void rs_listener_drop_requests(struct rs_socket *socket) {
    struct rs_stream *listener = rs_stream_of(socket);
    while (listener->requests) {
        rs_lock(listener->requests);
        drop(listener, listener->requests);
    }
}

static bool accept_would_return(const struct rs_socket *socket) {
    return rs_stream_of(socket)->acceptable > 0 || rs_stream_of(socket)->phase != RS_LISTENING || socket->error;
}

// With both locks.
static int hand_over(struct rs_socket *socket, struct sockaddr_in6 *peer) {
    struct rs_stream *listener = rs_stream_of(socket);
    struct rs_socket *request = *first_in(listener, RS_ESTABLISHED);
    if (!request)
        return -EAGAIN;
    rs_lock(request);
    const int error = rs_service_number(request);
    const int fd = request->fd;
    if (!error)
        take_out(listener, request);
    *peer = request->remote;
    rs_unlock(request);
    admit(socket);
    return error ? -error : fd;
}

int rs_accept(struct rs_socket *socket, struct sockaddr_in6 *peer) {
    const uint32_t generation = socket->generation;
    struct rs_wait wait = {accept_would_return, &socket->options.receive_timeout, 0};
    for (;;) {
        if (socket->error)
            return -socket->error;
        if (rs_stream_of(socket)->phase != RS_LISTENING)
            return -EINVAL;
        if (rs_stream_of(socket)->acceptable == 0) {
            const int error = rs_may_block(socket, 0) ? rs_wait(socket, &wait) : EAGAIN;
            if (error)
                return -error;
            continue;
        }
        rs_unlock(socket);
        rs_service_lock();
        rs_lock(socket);
        const int result = socket->generation == generation ? hand_over(socket, peer) : -EBADF;
        rs_service_unlock();
        if (result != -EAGAIN)
            return result;
    }
}
