// Handing completions to the program, by ibv_poll_cq or ibv_start_poll. A poll also moves the session's traffic.
#ifndef VERBWAY_VERBS_POLL_H
#define VERBWAY_VERBS_POLL_H

#include "verbs/objects.h"

int vw_poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *wc);
void vw_cq_init_extended(struct vw_verbs_cq *cq);

#endif
