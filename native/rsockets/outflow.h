// What goes out on a connection: the program's bytes, its offers of buffers, and the last words. Nothing here waits.
#ifndef VERBWAY_RSOCKETS_OUTFLOW_H
#define VERBWAY_RSOCKETS_OUTFLOW_H

#include "rsockets/flow.h"

static inline bool rs_outflow_has_ended(const struct rs_flow *flow) {
    return flow->stopped_writing || flow->peer_stopped_reading || flow->is_broken;
}

// Whether rs_outflow_write, or rs_outflow_place, would get anywhere.
bool rs_outflow_can_write(const struct rs_socket *socket, const struct rs_flow *flow);
bool rs_outflow_can_place(const struct rs_socket *socket, const struct rs_flow *flow);

// Sends one piece of the stream.
void rs_outflow_write(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor);
// Sends one piece into the buffer that the peer has mapped at `offset`. False if there is none.
bool rs_outflow_place(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor, uint64_t offset);

// Tells the peer of as many new offers as there is credit for. Bytes wait for the rest.
void rs_outflow_announce(struct rs_socket *socket, struct rs_flow *flow);

// RS_SHUTDOWN or RS_DISCONNECT, once each. There is always room.
void rs_outflow_say(struct rs_socket *socket, struct rs_flow *flow, uint32_t last_word);

#endif
