// The ibv_wr_* way of posting sends.
#ifndef VERBWAY_VERBS_BUILDER_H
#define VERBWAY_VERBS_BUILDER_H

#include "verbs/objects.h"

// Fills in `qp->builder` and the QP's ibv_wr_* entries. Returns 0 or ENOMEM.
int vw_builder_create(struct vw_verbs_qp *qp);
void vw_builder_destroy(struct vw_builder *builder);

#endif
