// What the transport asks of the program that it is linked into: the library, or a test.
#ifndef VERBWAY_TRANSPORT_HOST_H
#define VERBWAY_TRANSPORT_HOST_H

#include "transport/qp.h"

// Nanoseconds, never 0. It is read only after a loss, an RNR NAK or, on UC, now and then.
uint64_t vw_host_now(struct vw_qp *qp);
// Calls vw_requester_on_timer at `when` or, if an earlier time is still set, at that.
void vw_host_set_timer(struct vw_qp *qp, uint64_t when);

// The place for the packet's payload, or NULL if there is no room. vw_host_send follows, with VW_VOID to give it up.
// A host that returns NULL offers the half another step when there is room.
uint8_t *vw_host_reserve(struct vw_qp *qp, const struct vw_packet *packet);
// Returns false for a datagram that nobody will acknowledge.
bool vw_host_send(struct vw_qp *qp, struct vw_packet *packet, uint8_t *payload);

// Access to the program's memory, which returns false if that is gone. A copy stores its last byte last. Other QPs may
// be used during a copy, so keys, shared queues and completion queues can change in it.
bool vw_host_copy(struct vw_qp *qp, void *to, const void *from, uint32_t length);
bool vw_host_atomic(void *target, bool adds, struct vw_operands operands, uint64_t *found);

// A half may have something to send: offer it steps until it is idle.
void vw_host_wake_requester(struct vw_qp *qp);
void vw_host_wake_responder(struct vw_qp *qp);

void vw_host_complete(struct vw_qp *qp, const struct vw_completion *completion);
// IBV_EVENT_SRQ_LIMIT_REACHED is for the QP's SRQ.
void vw_host_raise(struct vw_qp *qp, enum ibv_event_type event);
// `failure` is set if the QP went to ERR by itself.
void vw_host_changed(struct vw_qp *qp, enum vw_failure failure);

#endif
