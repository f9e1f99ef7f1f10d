// A QP's attributes, in the router's form.
#ifndef VERBWAY_VERBS_QP_ATTRIBUTES_H
#define VERBWAY_VERBS_QP_ATTRIBUTES_H

#include "verbs/ah.h"

struct vw_qp_attributes vw_encode_attributes(const struct ibv_qp_attr *attr, enum ibv_qp_state state);
struct ibv_qp_attr vw_decode_attributes(const struct vw_qp_attributes *attr);

#endif
