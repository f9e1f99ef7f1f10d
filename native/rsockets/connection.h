// Making a connection, and hearing of its end.
#ifndef VERBWAY_RSOCKETS_CONNECTION_H
#define VERBWAY_RSOCKETS_CONNECTION_H

#include "rsockets/stream.h"

int rs_connect(struct rs_socket *socket, const struct sockaddr_in6 *address);
void rs_connection_on_event(struct rs_socket *socket, const struct rs_event *event);
bool rs_connection_on_tick(struct rs_socket *socket);

#endif
