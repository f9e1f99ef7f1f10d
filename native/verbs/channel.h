// Arming a CQ for its completion channel.
#ifndef VERBWAY_VERBS_CHANNEL_H
#define VERBWAY_VERBS_CHANNEL_H

#include "verbs/objects.h"

int vw_req_notify_cq(struct ibv_cq *verbs, int solicited_only);

#endif
