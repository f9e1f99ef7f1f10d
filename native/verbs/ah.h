// Address vectors, in the router's form.
#ifndef VERBWAY_VERBS_AH_H
#define VERBWAY_VERBS_AH_H

#include "verbs/context.h"

struct vw_address_vector vw_encode_address(const struct ibv_ah_attr *attr);

#endif
