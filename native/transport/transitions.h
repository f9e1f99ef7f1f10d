// Which changes ibv_modify_qp may make (IBTA vol. 1, Modify Queue Pair).
#ifndef VERBWAY_TRANSPORT_TRANSITIONS_H
#define VERBWAY_TRANSPORT_TRANSITIONS_H

#include "transport/qp.h"

struct vw_refusal {
    char text[320]; // The cause and the cure. Empty where programs probe, and expect the failure.
};

// What an XRC queue pair has no use for. As the kernel does, take these out of the mask first.
int vw_ignored_attributes(const struct vw_qp *qp);

// Returns 0, or an errno with its explanation.
int vw_check_change(const struct vw_qp *qp, const struct ibv_qp_attr *attr, int mask, uint32_t max_read_depth,
                    struct vw_refusal *refusal);

#endif
