// Receiving on a UD queue pair.
#ifndef VERBWAY_TRANSPORT_DATAGRAM_H
#define VERBWAY_TRANSPORT_DATAGRAM_H

#include "transport/qp.h"

// `message` has the packet's `message_bytes`. Anybody may send a datagram, so a bad one is dropped and counted, and
// costs the QP nothing.
VW_APART void vw_take_datagram(struct vw_qp *qp, const struct vw_packet *datagram, const struct vw_envelope *envelope,
                               const uint8_t *message);

#endif
