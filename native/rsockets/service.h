// The thread that does for sockets what the kernel does for its own while the program is elsewhere: handshakes,
// disconnections, keepalives and the UDP side of datagrams. It never touches the bytes of a stream.
#ifndef VERBWAY_RSOCKETS_SERVICE_H
#define VERBWAY_RSOCKETS_SERVICE_H

#include "rsockets/socket.h"

// Starts it if need be. Returns zero or an errno.
int rs_service_start(void);

// Taken before any socket's lock, by whoever destroys a QP or locks two sockets: rdma_cm moves QPs while it hands out
// events. It holds cancellation off.
void rs_service_lock(void);
void rs_service_unlock(void);

// Makes an id whose events go to the socket's `on_event`. Returns zero or an errno.
int rs_service_create_id(struct rs_socket *socket, struct rdma_cm_id **id);
// Gives the socket a descriptor that only keeps its number from other use. Returns zero or an errno.
int rs_service_number(struct rs_socket *socket);

// While the socket's own descriptor is readable, its `on_input` is called. Returns zero or an errno.
int rs_service_watch(const struct rs_socket *socket);
void rs_service_unwatch(int fd);

// Has `on_tick` called each second, for as long as any socket wants it.
void rs_service_tick(void);

#endif
