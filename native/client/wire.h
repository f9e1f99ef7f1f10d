// Packets on the router's socket. Callers take turns.
#ifndef VERBWAY_CLIENT_WIRE_H
#define VERBWAY_CLIENT_WIRE_H

#include "client/client.h"

// In place of an errno: the socket is of no more use.
enum { VW_BROKEN = -1 };

// How long a router that is silent, or has left its socket behind, is waited for by a process that has no device yet.
enum { VW_HELLO_NOTICE_MS = 1500, VW_HELLO_PATIENCE_MS = 30000 };

// Returns 0 or an errno.
int vw_wire_connect(int fd, const char *path);

bool vw_wire_send(int fd, const struct vw_call *call, uint32_t context, uint16_t tag);

// Returns the command's errno, or VW_BROKEN.
int vw_wire_receive(int fd, struct vw_call *call, uint16_t tag);

bool vw_becomes_readable(int fd, int milliseconds);

void vw_close_descriptors(struct vw_call *call);

#endif
