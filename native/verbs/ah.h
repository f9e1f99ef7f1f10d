// Address vectors, between the API's form and the router's.
#ifndef VERBWAY_VERBS_AH_H
#define VERBWAY_VERBS_AH_H

#include "verbs/context.h"

struct vw_address_vector vw_encode_address(const struct ibv_ah_attr *attr);
struct ibv_ah_attr vw_decode_address(const struct vw_address_vector *vector);

#endif
