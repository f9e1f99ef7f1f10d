// The legs of an XRC SRQ (abi/xrc.h). Each is made when the switch announces it, and the program sees none of them.
#ifndef VERBWAY_SESSION_LEGS_H
#define VERBWAY_SESSION_LEGS_H

#include "session/state.h"

struct vw_legs {
    struct vw_cq *cq;
    struct vw_node all;
    uint32_t count;
    uint32_t sweep_at; // The count at which the ended ones are next looked for.
};

// With the session's lock: takes VW_LEG for `known`, or for a new leg if that is NULL. False if there is no memory.
VW_APART bool vw_take_leg(struct vw_session *session, struct vw_hosted_qp *known, const struct vw_packet *packet,
                          const struct vw_leg *leg);
// With the lock, and no copy under way.
void vw_evict_legs(struct vw_legs *legs);
// Afterwards, with the CQ's lock too: removes their completions.
void vw_purge_legs(struct vw_legs *legs);
void vw_free_legs(struct vw_legs *legs);

#endif
