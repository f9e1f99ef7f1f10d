#include "transport/kept.h"

#include <stdlib.h>
#include <string.h>

// For all of a process's QPs. Beyond it, requests are dropped and sent again.
enum { MOST_KEPT_BYTES = 2 * VW_LINK_WINDOW_BYTES };

static size_t size_when_kept(const struct vw_packet *request) {
    return sizeof(struct vw_kept) + request->payload_bytes;
}

VW_APART bool vw_keep(struct vw_qp *qp, const struct vw_packet *request, const uint8_t *payload) {
    struct vw_responder *responder = &qp->responder;
    const uint32_t next = responder->first_kept != NULL ? responder->last_kept->request.psn + 1 : responder->expected;
    const size_t size = size_when_kept(request);
    struct vw_kept *kept =
        request->psn == next && qp->transport->kept_bytes + size <= MOST_KEPT_BYTES ? malloc(size) : NULL;
    if (kept == NULL) {
        responder->has_gap |= responder->first_kept != NULL && !vw_psn_before(request->psn, next);
        return false;
    }
    *kept = (struct vw_kept){NULL, *request};
    if (request->payload_bytes != 0) {
        memcpy(kept + 1, payload, request->payload_bytes);
    }
    *(responder->first_kept != NULL ? &responder->last_kept->next : &responder->first_kept) = kept;
    responder->last_kept = kept;
    qp->transport->kept_bytes += size;
    return true;
}

struct vw_kept *vw_take_kept(struct vw_qp *qp) {
    struct vw_kept *first = qp->responder.first_kept;
    qp->responder.first_kept = first != NULL ? first->next : NULL;
    return first;
}

void vw_put_back_kept(struct vw_qp *qp, struct vw_kept *kept) {
    qp->responder.first_kept = kept;
}

void vw_free_kept(struct vw_qp *qp, struct vw_kept *kept) {
    qp->transport->kept_bytes -= size_when_kept(&kept->request);
    free(kept);
}

VW_APART void vw_drop_kept(struct vw_qp *qp) {
    for (struct vw_kept *kept; (kept = vw_take_kept(qp)) != NULL;) {
        vw_free_kept(qp, kept);
    }
    qp->responder.has_gap = false;
}
