// What our rsockets ask of our libibverbs, for running on rdma-core's.
#include <stdio.h>

#include "client/client.h"
#include "client/disarm.h"

bool vw_client_disarm(struct ibv_cq *cq) {
    (void)cq;
    return false;
}

void vw_explain(const char *format, ...) {
    (void)fprintf(stderr, "%s\n", format);
}
