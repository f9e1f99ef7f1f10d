// Requests from another host that wait behind a missing receive, so that they need not cross the network again. They
// are carried out only when their requester asks, as if it had sent them again: RNR retries keep their meaning.
#ifndef VERBWAY_TRANSPORT_KEPT_H
#define VERBWAY_TRANSPORT_KEPT_H

#include "transport/qp.h"

// Followed by its payload.
struct vw_kept {
    struct vw_kept *next;
    struct vw_packet request;
};

// Keeps the request if it is the next after those that are kept, and the process has room. Says whether it did.
bool vw_keep(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload);
// The first is the responder's `expected`. It stays valid, and counts as kept, until it is put back or freed.
struct vw_kept *vw_take_kept(struct vw_qp *qp);
void vw_put_back_kept(struct vw_qp *qp, struct vw_kept *kept);
void vw_free_kept(struct vw_qp *qp, struct vw_kept *kept);
void vw_drop_kept(struct vw_qp *qp);

#endif
