// What comes in on a connection: completions, the peer's messages, and the bytes for the program.
#ifndef VERBWAY_RSOCKETS_INFLOW_H
#define VERBWAY_RSOCKETS_INFLOW_H

#include "rsockets/flow.h"

void rs_inflow_progress(struct rs_socket *socket, struct rs_flow *flow);

static inline uint64_t rs_unread(const struct rs_flow *flow) {
    return flow->arrived_bytes - flow->read_bytes;
}

static inline bool rs_inflow_has_ended(const struct rs_flow *flow) {
    return flow->peer_stopped_writing || flow->stopped_reading || flow->is_broken;
}

// Gives the program what has arrived, and what arrives meanwhile. Never waits.
void rs_inflow_read(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor);
void rs_inflow_peek(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor);

#endif
