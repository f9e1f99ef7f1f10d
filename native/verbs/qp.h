// Creating, changing and destroying queue pairs. The router numbers them, and gives them their routes.
#ifndef VERBWAY_VERBS_QP_H
#define VERBWAY_VERBS_QP_H

#include "verbs/objects.h"

struct ibv_qp *vw_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);

#endif
