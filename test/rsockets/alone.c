// What our rsockets ask of our libibverbs, for running on rdma-core's.
#include <stdio.h>

#include "client/client.h"
#include "client/disarm.h"
#include "client/peek.h"
#include "rsockets/socket.h"

// Shows a test that the program's calls came here.
__attribute__((destructor)) static void say_if_used(void) {
    if (rs_all())
        (void)fputs("our rsockets were used\n", stderr);
}

bool vw_client_disarm(struct ibv_cq *cq) {
    (void)cq;
    return false;
}

unsigned vw_client_own_signals(void) {
    return 0;
}

void vw_explain(const char *format, ...) {
    (void)fprintf(stderr, "%s\n", format);
}
