// usage: verbs-walk states|objects|transfer SEED EPISODES [SETTLE_MS]
#include "walk.h"

struct ibv_context *context;
unsigned settle_ms;
static uint64_t random_state;

unsigned below(unsigned bound) {
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (random_state >> 33) % bound;
}

bool outcome(int error) {
    printf(" => %s\n", error == 0 ? "ok" : error < 0 ? "negative" : strerrorname_np(error));
    return error == 0;
}

void *made(void *object) {
    outcome(object ? 0 : errno);
    return object;
}

const char *type_name(enum ibv_qp_type type) {
    return (const char *[]){"RC", "UC", "UD"}[type - IBV_QPT_RC];
}

const char *state_name(enum ibv_qp_state state) {
    return (const char *[]){"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}[state];
}

enum ibv_qp_state queried_state(struct ibv_qp *qp) {
    struct ibv_qp_attr attr;
    OK(ibv_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    return attr.qp_state;
}

struct ibv_qp_attr usual_attributes(uint32_t peer_number) {
    struct ibv_qp_attr attr = {
        .path_mtu = IBV_MTU_1024,
        .qkey = TEST_QKEY,
        .rq_psn = 77,
        .sq_psn = 77,
        .dest_qp_num = peer_number,
        .qp_access_flags = REMOTE_ACCESS,
        .ah_attr = {.grh = {.sgid_index = WALK_GID, .hop_limit = 64}, .is_global = 1, .port_num = 1},
        .max_rd_atomic = 4,
        .max_dest_rd_atomic = 4,
        .min_rnr_timer = 1,
        .port_num = 1,
        .timeout = 17,
        .retry_cnt = 1};
    OK(ibv_query_gid(context, 1, WALK_GID, &attr.ah_attr.grh.dgid));
    return attr;
}

int usual_mask(enum ibv_qp_type type, enum ibv_qp_state state) {
    const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    const bool is_rc = type == IBV_QPT_RC;
    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
        return IBV_QP_STATE | (type == IBV_QPT_UD ? 0 : path) |
               (is_rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    case IBV_QPS_RTS:
        return IBV_QP_STATE | IBV_QP_SQ_PSN | (is_rc ? retries : 0);
    default:
        return IBV_QP_STATE;
    }
}

int main(int argc, char **argv) {
    CHECK(argc >= 4);
    void (*walk)(void) = strcmp(argv[1], "states") == 0    ? walk_states
                         : strcmp(argv[1], "objects") == 0 ? walk_objects
                                                           : walk_transfer;
    settle_ms = argc > 4 ? atoi(argv[4]) : 0;
    context = open_first_device();
    for (int episode = 0; episode < atoi(argv[3]); episode++) {
        random_state = ((uint64_t)atoi(argv[2]) << 32 | episode) * 0x9e3779b97f4a7c15ULL;
        walk();
        puts("");
        fflush(stdout);
    }
    return 0;
}
