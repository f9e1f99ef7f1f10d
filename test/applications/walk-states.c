// One QP, moved about by ibv_modify_qp with masks and values that are often wrong.
#include "walk.h"
#include <unistd.h>

static const char *const MASK_NAMES[] = {"STATE",
                                         "CUR_STATE",
                                         "EN_SQD_ASYNC_NOTIFY",
                                         "ACCESS_FLAGS",
                                         "PKEY_INDEX",
                                         "PORT",
                                         "QKEY",
                                         "AV",
                                         "PATH_MTU",
                                         "TIMEOUT",
                                         "RETRY_CNT",
                                         "RNR_RETRY",
                                         "RQ_PSN",
                                         "MAX_QP_RD_ATOMIC",
                                         "ALT_PATH",
                                         "MIN_RNR_TIMER",
                                         "SQ_PSN",
                                         "MAX_DEST_RD_ATOMIC",
                                         "PATH_MIG_STATE",
                                         "CAP",
                                         "DEST_QPN"};

#define SET(field, ...) (attr->field = ONE_OF(__VA_ARGS__), (void)printf(" " #field "=%u", (unsigned)attr->field))

// Changes the field of one bit of the mask.
static void stretch(struct ibv_qp_attr *attr, int bit) {
    switch (bit) {
    case IBV_QP_CUR_STATE:
        return SET(cur_qp_state, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS);
    case IBV_QP_ACCESS_FLAGS:
        return SET(qp_access_flags, 0, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_MW_BIND, 1 << 15);
    case IBV_QP_PKEY_INDEX:
        return SET(pkey_index, 1, 200);
    case IBV_QP_PORT:
        return SET(port_num, 0, 2);
    case IBV_QP_QKEY:
        return SET(qkey, 0, 0x7fffffff);
    case IBV_QP_AV:
        return below(2)   ? SET(ah_attr.is_global, 0)
               : below(2) ? SET(ah_attr.port_num, 0, 2)
                          : SET(ah_attr.grh.sgid_index, 200);
    case IBV_QP_PATH_MTU:
        return SET(path_mtu, 0, IBV_MTU_256, IBV_MTU_4096, 6);
    case IBV_QP_TIMEOUT:
        return SET(timeout, 0, 31, 32);
    case IBV_QP_RETRY_CNT:
        return SET(retry_cnt, 0, 7, 8);
    case IBV_QP_RNR_RETRY:
        return SET(rnr_retry, 7, 8);
    case IBV_QP_RQ_PSN:
        return SET(rq_psn, 0xffffff, 0x1000005);
    case IBV_QP_SQ_PSN:
        return SET(sq_psn, 0xffffff, 0x1000005);
    case IBV_QP_MAX_QP_RD_ATOMIC:
        return SET(max_rd_atomic, 0, 16, 255);
    case IBV_QP_MAX_DEST_RD_ATOMIC:
        return SET(max_dest_rd_atomic, 0, 16, 255);
    case IBV_QP_MIN_RNR_TIMER:
        return SET(min_rnr_timer, 0, 31, 32);
    case IBV_QP_DEST_QPN:
        return SET(dest_qp_num, 0xfffffe, 0x1000005);
    }
}

// A device may refuse to leave SQD until its send queue has drained.
static enum ibv_qp_state settled_state(struct ibv_qp *qp) {
    const double end = seconds_now() + 2;
    for (struct ibv_qp_attr attr;; usleep(100)) {
        OK(ibv_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
        if (attr.qp_state != IBV_QPS_SQD || !attr.sq_draining || seconds_now() > end)
            return attr.qp_state;
    }
}

static void modify(struct ibv_qp *qp, enum ibv_qp_state from) {
    const enum ibv_qp_state onward = from < IBV_QPS_SQD ? from + 1 : from == IBV_QPS_SQD ? IBV_QPS_RTS : IBV_QPS_RESET;
    const enum ibv_qp_state to = ONE_OF(onward, onward, onward, onward, from, below(IBV_QPS_ERR + 1));
    struct ibv_qp_attr attr = usual_attributes(0xabcdef);
    attr.qp_state = to;
    attr.cur_qp_state = from;
    attr.alt_ah_attr = attr.ah_attr;
    attr.alt_port_num = 1;
    int mask = to == from + 1 ? usual_mask(qp->qp_type, to) : IBV_QP_STATE;
    printf("modify_qp %s %s>%s", type_name(qp->qp_type), state_name(from), state_name(to));
    const unsigned index = 1 + below(COUNT(MASK_NAMES) - 1);
    // One thing at a time, so that it does not matter which a device checks first.
    if (below(3) == 0 || to == from) {
        mask ^= 1 << index;
        printf(" %c%s", mask & 1 << index ? '+' : '-', MASK_NAMES[index]);
    } else if (mask & 1 << index) {
        stretch(&attr, 1 << index);
    }
    outcome(ibv_modify_qp(qp, &attr, mask));
}

static void query(struct ibv_qp *qp, enum ibv_qp_state state) {
    struct ibv_qp_attr attr = {0};
    printf("query_qp %s %s", type_name(qp->qp_type), state_name(state));
    OK(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &(struct ibv_qp_init_attr){0}));
    // A field means something only once the QP's state and type have called for it.
    const bool is_set = state >= IBV_QPS_RTS && state <= IBV_QPS_SQD;
    printf(" => %s", state_name(attr.qp_state));
    if (is_set)
        printf(" port=%u pkey=%u sq_psn=%u", attr.port_num, attr.pkey_index, attr.sq_psn);
    if (is_set && qp->qp_type == IBV_QPT_UD)
        printf(" qkey=%u", attr.qkey);
    else if (is_set)
        printf(" access=%u mtu=%u dest=%u rq_psn=%u gid=%u", attr.qp_access_flags & REMOTE_ACCESS, attr.path_mtu,
               attr.dest_qp_num, attr.rq_psn, attr.ah_attr.grh.sgid_index);
    if (is_set && qp->qp_type == IBV_QPT_RC)
        printf(" timeout=%u retries=%u,%u rnr=%u reads=%u,%u", attr.timeout, attr.retry_cnt, attr.rnr_retry,
               attr.min_rnr_timer, attr.max_rd_atomic, attr.max_dest_rd_atomic);
    puts("");
}

// Only sends that should be refused, since one that runs would change the state in its own time.
static void post_something(struct ibv_qp *qp, enum ibv_qp_state state) {
    if (below(2) && state < IBV_QPS_RTS && qp->qp_type != IBV_QPT_UD) {
        printf("post_send %s %s", type_name(qp->qp_type), state_name(state));
        outcome(ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, &(struct ibv_send_wr *){0}));
    } else {
        printf("post_recv %s %s", type_name(qp->qp_type), state_name(state));
        outcome(ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0}));
    }
}

void walk_states(void) {
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 64, NULL, NULL, 0);
    struct ibv_qp_init_attr wanted = {.send_cq = cq,
                                      .recv_cq = cq,
                                      .cap = {16, 16, 1, 1, 0},
                                      .qp_type = ONE_OF(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)};
    struct ibv_qp *qp = ibv_create_qp(pd, &wanted);
    CHECK(qp);
    for (int step = 0; step < 10; step++)
        modify(qp, settled_state(qp));
    query(qp, queried_state(qp));
    post_something(qp, queried_state(qp));
    OK(ibv_destroy_qp(qp));
    OK(ibv_destroy_cq(cq));
    OK(ibv_dealloc_pd(pd));
}
