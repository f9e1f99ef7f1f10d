// Attributes that are out of range are refused, change nothing, and leave the object usable.
#include "harness.h"

struct change {
    struct ibv_qp_attr attr;
    int mask;
};

#define REFUSE_CHANGE(peer, good, spoil, error)                                                                        \
    do {                                                                                                               \
        struct change change = good;                                                                                   \
        const enum ibv_qp_state before = state_of(peer);                                                               \
        spoil;                                                                                                         \
        CHECK_EQ(ibv_modify_qp((peer)->qp, &change.attr, change.mask), error);                                         \
        CHECK_EQ(state_of(peer), before);                                                                              \
    } while (0)

static struct ibv_device_attr device_of(const struct peer *peer) {
    struct ibv_device_attr device;
    OK(ibv_query_device(peer->context, &device));
    return device;
}

CASE(transitions_refuse_values_out_of_range) {
    static struct peer peer;
    peer_open(&peer, DEFAULTS, fresh_pages(4096), 4096);
    const struct card own = peer_card(&peer);
    const struct ibv_device_attr device = device_of(&peer);
    struct change to_rtr = {{.qp_state = IBV_QPS_RTR,
                             .path_mtu = IBV_MTU_1024,
                             .dest_qp_num = own.qp_number,
                             .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = own.gid, .hop_limit = 1}}},
                            IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER};
    struct change to_rts = {{.qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 7},
                            IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                IBV_QP_MAX_QP_RD_ATOMIC};
    REFUSE_CHANGE(&peer, to_rts, (void)0, EINVAL);
    REFUSE_CHANGE(&peer, to_rtr, change.attr.qp_state = 9, EINVAL);
    REFUSE_CHANGE(&peer, to_rtr, change.mask &= ~IBV_QP_DEST_QPN, EINVAL);
    REFUSE_CHANGE(&peer, to_rtr, change.mask |= IBV_QP_QKEY, EINVAL);
    REFUSE_CHANGE(&peer, to_rtr, change.mask |= IBV_QP_ALT_PATH, EINVAL);
    REFUSE_CHANGE(&peer, to_rtr, change.attr.path_mtu = 6, EINVAL);
    REFUSE_CHANGE(&peer, to_rtr, change.attr.max_dest_rd_atomic = device.max_qp_rd_atom + 1, EINVAL);
    REFUSE_CHANGE(&peer, to_rtr, change.attr.min_rnr_timer = 32, EINVAL);
    OK(ibv_modify_qp(peer.qp, &to_rtr.attr, to_rtr.mask));
    REFUSE_CHANGE(&peer, to_rts, change.attr.timeout = 32, EINVAL);
    REFUSE_CHANGE(&peer, to_rts, change.attr.retry_cnt = 8, EINVAL);
    REFUSE_CHANGE(&peer, to_rts, change.attr.rnr_retry = 8, EINVAL);
    REFUSE_CHANGE(&peer, to_rts, change.attr.max_rd_atomic = device.max_qp_init_rd_atom + 1, EINVAL);
    OK(ibv_modify_qp(peer.qp, &to_rts.attr, to_rts.mask));

    move_to(&peer, IBV_QPS_ERR);
    const struct change to_init = {{.qp_state = IBV_QPS_INIT, .port_num = 1},
                                   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS};
    REFUSE_CHANGE(&peer, to_init, (void)0, EINVAL);
    move_to(&peer, IBV_QPS_RESET);
    struct ibv_qp_attr attr;
    OK(ibv_query_qp(peer.qp, &attr, IBV_QP_DEST_QPN, &(struct ibv_qp_init_attr){0}));
    CHECK_EQ(attr.dest_qp_num, 0);
    peer_to_init(&peer);
    join(&peer);
    post(&peer, IBV_WR_RDMA_WRITE, 0, 8, 8);
    DONE(&peer);
}

CASE(a_cq_has_from_one_entry_to_the_devices_most) {
    static struct peer peer;
    peer_open(&peer, DEFAULTS, fresh_pages(4096), 4096);
    const int sizes[] = {0, -1, device_of(&peer).max_cqe + 1}, entries = peer.cq->cqe;
    for (size_t index = 0; index < COUNT(sizes); index++) {
        CHECK(!ibv_create_cq(peer.context, sizes[index], NULL, NULL, 0) && errno == EINVAL);
        CHECK_EQ(ibv_resize_cq(peer.cq, sizes[index]), EINVAL);
        CHECK_EQ(peer.cq->cqe, entries);
    }
}

CASE(an_srq_keeps_its_limit_within_its_size) {
    static struct peer peer;
    peer_open(&peer, OPTIONS(.with_srq = true, .depth = 16), fresh_pages(4096), 4096);
    struct ibv_srq_attr attr;
    OK(ibv_query_srq(peer.srq, &attr));
    CHECK_EQ(ibv_modify_srq(peer.srq, &(struct ibv_srq_attr){.srq_limit = attr.max_wr + 1}, IBV_SRQ_LIMIT), EINVAL);
    attr.max_wr = device_of(&peer).max_srq_wr + 1;
    CHECK_EQ(ibv_modify_srq(peer.srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
    OK(ibv_modify_srq(peer.srq, &(struct ibv_srq_attr){.max_wr = 200, .srq_limit = 100},
                      IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT));
    CHECK_EQ(ibv_modify_srq(peer.srq, &(struct ibv_srq_attr){.max_wr = 20}, IBV_SRQ_MAX_WR), EINVAL);
    OK(ibv_query_srq(peer.srq, &attr));
    CHECK(attr.max_wr >= 200 && attr.srq_limit == 100);
}

CASE(registration_refuses_unknown_access_and_ranges_that_wrap) {
    struct ibv_pd *pd = ibv_alloc_pd(open_first_device());
    uint8_t *pages = fresh_pages(4096);
    CHECK(!ibv_reg_mr(pd, pages, 4096, 1 << 12) && errno == EINVAL);
    CHECK(!ibv_reg_mr_iova(pd, pages, 4096, UINT64_MAX - 7, 0) && errno == EINVAL);
    CHECK(!ibv_reg_mr(pd, pages, SIZE_MAX - 7, 0) && errno == EINVAL);
    OK(ibv_dealloc_pd(pd));
}

CASE(a_region_holds_the_pd_that_it_was_last_given) {
    struct ibv_context *context = open_first_device();
    struct ibv_pd *first = ibv_alloc_pd(context), *second = ibv_alloc_pd(context);
    struct ibv_mr *mr = ibv_reg_mr(first, fresh_pages(4096), 4096, 0);
    CHECK(mr);
    const int both = IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS;
    CHECK_EQ(ibv_rereg_mr(mr, both, second, NULL, 0, IBV_ACCESS_REMOTE_WRITE), IBV_REREG_MR_ERR_INPUT);
    CHECK_EQ(ibv_dealloc_pd(first), EBUSY);
    OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, second, NULL, 0, 0));
    OK(ibv_dealloc_pd(first));
    CHECK_EQ(ibv_dealloc_pd(second), EBUSY);
}
