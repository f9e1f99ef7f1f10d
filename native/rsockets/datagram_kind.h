// What the calls of a socket mean for datagrams.
#ifndef VERBWAY_RSOCKETS_DATAGRAM_KIND_H
#define VERBWAY_RSOCKETS_DATAGRAM_KIND_H

#include "rsockets/introductions.h"

extern const struct rs_kind rs_datagram_kind;

// Gives a new socket its UDP socket, and with that its number. Returns zero or an errno.
int rs_datagrams_open(struct rs_socket *socket);

#endif
