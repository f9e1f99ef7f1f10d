// Shared receive queues.
#ifndef VERBWAY_VERBS_SRQ_H
#define VERBWAY_VERBS_SRQ_H

#include "verbs/objects.h"

struct ibv_srq *vw_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
int vw_get_srq_num(struct ibv_srq *srq, uint32_t *srq_num);

#endif
