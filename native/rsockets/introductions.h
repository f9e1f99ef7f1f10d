// The UDP side of a datagram socket, by which peers learn each other's QP. The socket's number is that of its UDP
// socket.
#ifndef VERBWAY_RSOCKETS_INTRODUCTIONS_H
#define VERBWAY_RSOCKETS_INTRODUCTIONS_H

#include "rsockets/mailbox.h"

struct rs_datagrams {
    struct rs_mailbox mailbox;
    struct rs_peers peers;
    int udp_fd;
    bool stopped_reading;
    bool stopped_writing;
};

static inline struct rs_datagrams *rs_datagrams_of(const struct rs_socket *socket) {
    return socket->body;
}

// Carries the transfer's datagram, unless that is NULL. Returns zero or an errno.
int rs_introduce(struct rs_socket *socket, const struct sockaddr_in6 *to, const struct sockaddr_in6 *source,
                 struct rs_transfer *transfer);
void rs_take_introductions(struct rs_socket *socket);

#endif
