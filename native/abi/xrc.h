/* How XRC travels. A target QP has a *leg* for each SRQ of its domain: an RC responder in the SRQ's process, with a
 * number and a route of its own. The initiator is an RC requester that turns from leg to leg. */
#ifndef VERBWAY_ABI_XRC_H
#define VERBWAY_ABI_XRC_H

#include <stdint.h>

enum vw_xrc_role { VW_NOT_XRC, VW_XRC_INITIATOR, VW_XRC_LEG };

#define VW_LEG_BIT 0x80000000U /* in a leg's number, and in no QP's */

/* The router gives out only target and SRQ numbers for which these differ: see its verbs/xrc/domain.ts. */
static inline uint32_t vw_leg_number(uint32_t target_qpn, uint32_t srq_number) {
    return (srq_number * 0x9e3779b1U + target_qpn) | VW_LEG_BIT;
}

/* The payload of VW_LEG, which comes before the first request on a leg's route. */
struct vw_leg {
    uint32_t srq; /* its handle */
    uint32_t target_qpn;
    uint32_t access;
    uint32_t min_rnr_timer;
};

#endif
