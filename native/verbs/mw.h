// Memory windows.
#ifndef VERBWAY_VERBS_MW_H
#define VERBWAY_VERBS_MW_H

#include "verbs/context.h"

struct ibv_mw *vw_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int vw_dealloc_mw(struct ibv_mw *mw);

#endif
