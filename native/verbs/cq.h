// Completion queues. They live wholly in the library; the router only counts them.
#ifndef VERBWAY_VERBS_CQ_H
#define VERBWAY_VERBS_CQ_H

#include "verbs/objects.h"

// All vectors are alike; programs that spread CQs over several find enough.
enum { VW_COMPLETION_VECTORS = 8 };

struct ibv_cq_ex *vw_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);

#endif
