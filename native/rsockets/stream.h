// A stream socket: its rdma_cm id, and how far its connection has got.
#ifndef VERBWAY_RSOCKETS_STREAM_H
#define VERBWAY_RSOCKETS_STREAM_H

#include "rsockets/flow.h"

enum rs_phase {
    RS_IDLE,
    RS_CONNECTING,
    RS_LISTENING,
    RS_HELD, // Requested, and waiting for room in its listener's backlog.
    RS_ACCEPTING,
    RS_ESTABLISHED,
};

struct rs_stream {
    struct rs_flow flow;
    enum rs_phase phase;
    struct rdma_cm_id *id;
    bool is_bound; // By the program, to `bound`, which outlasts a failed attempt.
    struct sockaddr_in6 bound;
    bool owes_success; // A connect that did not wait: the next one gives zero.
    unsigned idle_seconds;
    uint32_t changes_at_tick;

    // A listener's requests, oldest first, and a request's place among them. Under the service's lock.
    struct rs_socket *requests;
    unsigned backlog;
    unsigned admitted;
    unsigned held;
    unsigned acceptable; // Under the listener's lock too.
    struct rs_socket *listener;
    struct rs_socket *next_request;
    struct rs_greeting greeting;
};

static inline struct rs_stream *rs_stream_of(const struct rs_socket *socket) {
    return socket->body;
}

// These return zero or an errno.
// Makes the id if there is none, with the options and the address that the program has set.
int rs_stream_prepare_id(struct rs_socket *socket);
int rs_stream_apply_options(struct rs_socket *socket);
int rs_stream_bind(struct rs_socket *socket, const struct sockaddr_in6 *address);
// Makes the queues, and connects or accepts.
int rs_stream_greet(struct rs_socket *socket, int (*call)(struct rdma_cm_id *, struct rdma_conn_param *));

void rs_stream_establish(struct rs_socket *socket, const struct rs_greeting *theirs);
// Frees the id and all that hangs on it.
void rs_stream_reset(struct rs_socket *socket);

#endif
