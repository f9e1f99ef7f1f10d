// What the calls of a socket mean for a stream.
#ifndef VERBWAY_RSOCKETS_STREAM_KIND_H
#define VERBWAY_RSOCKETS_STREAM_KIND_H

#include "rsockets/stream.h"

extern const struct rs_kind rs_stream_kind;

// Sends into the peer's mapped buffers from `offset` on, or into the stream if that is NULL. Gives a count, or minus an
// errno.
ssize_t rs_stream_send(struct rs_socket *socket, struct rs_transfer *transfer, const uint64_t *offset);

#endif
