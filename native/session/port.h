// The process's port on the switch: asking for it, mapping it, and exchanging it for the next router's.
#ifndef VERBWAY_SESSION_PORT_H
#define VERBWAY_SESSION_PORT_H

#include "client/connection.h"
#include "session/state.h"

struct vw_port_files {
    int memory;
    int doorbell;
};

// Returns what `send` does. On success the caller owns the descriptors.
int vw_request_port(vw_send *send, struct vw_port_files *files);

// Maps it where the session has its port, if it has one, and starts the rings afresh. Returns 0 or an errno.
int vw_map_port(struct vw_session *session, int memory_fd);

#endif
