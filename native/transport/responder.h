// The receiving half of a queue pair. It carries out requests in order, and answers each once that is done.
#ifndef VERBWAY_TRANSPORT_RESPONDER_H
#define VERBWAY_TRANSPORT_RESPONDER_H

#include "transport/queues.h"

// Takes a request of a connected QP. The host has checked who sent it, and has cleared what only a switch may say.
void vw_responder_take(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload);

// Sends the next response, else the acknowledgement, else the refusal.
enum vw_step vw_responder_step(struct vw_qp *qp);
// Sends only the acknowledgement, as far as no response is still to come. False if there is no room.
bool vw_responder_acknowledge(struct vw_qp *qp);

// After receives were posted to its own queue: spares the requester the rest of its RNR time.
void vw_responder_posted(struct vw_qp *qp);

// Completes the claimed receive for the last packet of a message.
void vw_deliver(struct vw_qp *qp, const struct vw_packet *packet, uint32_t length, uint8_t network_type);

// Sends the responses that must go before the request, and says whether that is done and the QP has not failed.
bool vw_responder_can_take(struct vw_qp *qp, const struct vw_packet *request);

#endif
