// Listening. As with TCP, a request is answered at once while the backlog has room, and raccept only hands it over.
#ifndef VERBWAY_RSOCKETS_LISTENER_H
#define VERBWAY_RSOCKETS_LISTENER_H

#include "rsockets/stream.h"

// Returns zero or an errno.
int rs_listen(struct rs_socket *socket, int backlog);
// Returns the new socket's number, or minus an errno.
int rs_accept(struct rs_socket *listener, struct sockaddr_in6 *peer);

// With the service's lock.
void rs_listener_take_request(struct rs_socket *listener, const struct rs_event *event);
// For a request that is not established yet. Unlocks it.
void rs_listener_settle(struct rs_socket *request, bool is_established);
void rs_listener_drop_requests(struct rs_socket *listener);

#endif
