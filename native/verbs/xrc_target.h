// XRC receive QPs. Any process of the domain may hold and change one, so its state and attributes are the router's.
#ifndef VERBWAY_VERBS_XRC_TARGET_H
#define VERBWAY_VERBS_XRC_TARGET_H

#include "verbs/objects.h"

struct ibv_qp *vw_create_target(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
struct ibv_qp *vw_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr);
int vw_modify_target(struct ibv_qp *verbs, const struct ibv_qp_attr *attr, int mask);
int vw_query_target(struct ibv_qp *verbs, struct ibv_qp_attr *attr);
int vw_close_target(struct ibv_qp *verbs);

#endif
