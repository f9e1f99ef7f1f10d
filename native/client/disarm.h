// What rsockets ask of libibverbs when they go back to polling.
#ifndef VERBWAY_CLIENT_DISARM_H
#define VERBWAY_CLIENT_DISARM_H

#include <stdbool.h>

struct ibv_cq;

// Takes back ibv_req_notify_cq, since peers wake a process for every packet while any of its CQs is armed. False if the
// event has been raised already.
__attribute__((visibility("default"))) bool vw_client_disarm(struct ibv_cq *cq);

#endif
