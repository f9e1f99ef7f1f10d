#include "rsockets/stream.h"

#include "rsockets/inflow.h"
#include "rsockets/service.h"

enum { ENDLESS_RETRIES = 7 };

static int set_option(struct rdma_cm_id *id, int name, void *value, size_t size) {
    return rdma_set_option(id, RDMA_OPTION_ID, name, value, size) ? errno : 0;
}

// As with TCP, an option that comes too late is taken, and has no effect.
int rs_stream_apply_options(struct rs_socket *socket) {
    struct rs_stream *stream = rs_stream_of(socket);
    struct rs_options *options = &socket->options;
    if (!stream->id || stream->phase != RS_IDLE)
        return 0;
    uint8_t type_of_service = (uint8_t)options->type_of_service;
    int error = set_option(stream->id, RDMA_OPTION_ID_TOS, &type_of_service, sizeof type_of_service);
    if (!error && options->reuse_address)
        error = set_option(stream->id, RDMA_OPTION_ID_REUSEADDR, &options->reuse_address, sizeof(int));
    if (!error && options->ipv6_only != RS_UNSET)
        error = set_option(stream->id, RDMA_OPTION_ID_AFONLY, &options->ipv6_only, sizeof(int));
    return error;
}

static int bind_id(struct rs_socket *socket, struct sockaddr_in6 address) {
    struct rdma_cm_id *id = rs_stream_of(socket)->id;
    struct sockaddr_storage plain;
    rs_plain_address(&address, &plain);
    if (rdma_bind_addr(id, (struct sockaddr *)&plain) == 0) {
        socket->local = rs_address_of(rdma_get_local_addr(id));
        return 0;
    }
    if (errno != EADDRNOTAVAIL || address.sin6_port == 0)
        return errno;
    // rdma_cm also says that of a port that a wildcard holds, where sockets say EADDRINUSE.
    address.sin6_port = 0;
    rs_plain_address(&address, &plain);
    return rdma_bind_addr(id, (struct sockaddr *)&plain) == 0 ? EADDRINUSE : EADDRNOTAVAIL;
}

int rs_stream_prepare_id(struct rs_socket *socket) {
    struct rs_stream *stream = rs_stream_of(socket);
    if (stream->id)
        return 0;
    int error = rs_service_create_id(socket, &stream->id);
    if (!error)
        error = rs_stream_apply_options(socket);
    if (!error && stream->is_bound)
        error = bind_id(socket, stream->bound);
    if (error)
        rs_stream_reset(socket);
    return error;
}

int rs_stream_bind(struct rs_socket *socket, const struct sockaddr_in6 *address) {
    struct rs_stream *stream = rs_stream_of(socket);
    if (stream->is_bound || stream->phase != RS_IDLE)
        return EINVAL;
    stream->is_bound = true;
    stream->bound = *address;
    const int error = rs_stream_prepare_id(socket);
    stream->is_bound = !error;
    stream->bound = socket->local;
    return error;
}

int rs_stream_greet(struct rs_socket *socket, int (*call)(struct rdma_cm_id *, struct rdma_conn_param *)) {
    struct rs_stream *stream = rs_stream_of(socket);
    struct rs_greeting ours;
    const int error = rs_flow_open(socket, &stream->flow, stream->id, &ours);
    if (error)
        return error;
    struct rdma_conn_param parameters = {.private_data = &ours,
                                         .private_data_len = sizeof ours,
                                         .flow_control = 1,
                                         .retry_count = ENDLESS_RETRIES,
                                         .rnr_retry_count = ENDLESS_RETRIES};
    return call(stream->id, &parameters) ? errno : 0;
}

void rs_stream_establish(struct rs_socket *socket, const struct rs_greeting *theirs) {
    struct rs_stream *stream = rs_stream_of(socket);
    stream->phase = RS_ESTABLISHED;
    socket->is_connected = true;
    socket->local = rs_address_of(rdma_get_local_addr(stream->id));
    socket->remote = rs_address_of(rdma_get_peer_addr(stream->id));
    rs_flow_meet(socket, &stream->flow, theirs);
    rs_inflow_progress(socket, &stream->flow);
    if (socket->options.keepalive)
        rs_service_tick();
    rs_changed(socket);
}

void rs_stream_reset(struct rs_socket *socket) {
    struct rs_stream *stream = rs_stream_of(socket);
    rs_flow_close(socket, &stream->flow, stream->id);
    if (stream->id)
        rdma_destroy_id(stream->id);
    stream->id = NULL;
    stream->phase = RS_IDLE;
}
