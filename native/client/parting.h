// What librdmacm asks of libibverbs before it shows a peer's disconnection.
#ifndef VERBWAY_CLIENT_PARTING_H
#define VERBWAY_CLIENT_PARTING_H

#include <stdbool.h>
#include <stdint.h>

struct ibv_context;

// Takes in what has arrived. True while this process has an RC QP of that number with requests that its peer has
// neither acknowledged nor refused.
__attribute__((visibility("default"))) bool vw_client_awaits_answers(struct ibv_context *context, uint32_t qp_num);

#endif
