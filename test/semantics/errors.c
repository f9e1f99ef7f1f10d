// Bad requests get the status that hardware gives, on both sides, and change no memory.
#include "harness.h"

static const enum ibv_wr_opcode ONE_SIDED[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};

// Posts one request of each one-sided kind on a QP of its own, after `spoil` has changed it.
static void refuse_one_sided(struct peer *first, void (*spoil)(struct peer *, struct ibv_sge *),
                             enum ibv_wc_status status) {
    struct card target = first->remote;
    memset(first->memory, requester ? 1 : 2, 64 * KIB);
    for (size_t index = 0; index < COUNT(ONE_SIDED); index++) {
        struct peer *peer = sibling(first);
        join(peer);
        if (requester) {
            peer->remote.address = target.address;
            peer->remote.rkey = target.rkey;
            struct ibv_sge range = peer_range(peer, 0, 8);
            if (spoil)
                spoil(peer, &range);
            post_request(peer, peer_request(peer, ONE_SIDED[index], &range, 0));
            CHECK_EQ(EXPECT(peer, status).qp_num, peer->qp->qp_num);
            CHECK_EQ(state_of(peer), IBV_QPS_ERR);
            post(peer, IBV_WR_RDMA_WRITE, 0, 8, 0);
            EXPECT(peer, IBV_WC_WR_FLUSH_ERR);
        }
        meet();
        // An atomic with a bad local range may have run before its result finds no place.
        size_t skipped = status == IBV_WC_LOC_PROT_ERR ? 8 : 0;
        CHECK(is_filled(peer->memory + skipped, 64 * KIB - skipped, requester ? 1 : 2));
    }
}

#define SPOILED(name, change, status)                                                                                  \
    static void spoil_##name(struct peer *peer, struct ibv_sge *range) {                                               \
        (void)peer, (void)range, change;                                                                               \
    }                                                                                                                  \
    CASE(name) {                                                                                                       \
        refuse_one_sided(connected(DEFAULTS), spoil_##name, status);                                                   \
    }

SPOILED(a_wrong_rkey_is_refused, peer->remote.rkey ^= 0x5a5a5a00, IBV_WC_REM_ACCESS_ERR)
SPOILED(a_range_before_the_region_is_refused, peer->remote.address -= 8, IBV_WC_REM_ACCESS_ERR)
SPOILED(a_range_past_the_region_is_refused, peer->remote.address += REGION_BYTES, IBV_WC_REM_ACCESS_ERR)
SPOILED(a_range_that_wraps_is_refused, peer->remote.address = UINT64_MAX - 7, IBV_WC_REM_ACCESS_ERR)
SPOILED(a_wrong_lkey_is_a_protection_error, range->lkey ^= 0x5a5a5a00, IBV_WC_LOC_PROT_ERR)
SPOILED(a_local_range_past_the_region_is_a_protection_error, range->addr += REGION_BYTES, IBV_WC_LOC_PROT_ERR)

CASE(a_region_without_remote_access_is_refused) {
    struct peer *peer = connected(DEFAULTS);
    offer_region(peer, ibv_reg_mr(peer->pd, peer->memory, 4096, IBV_ACCESS_LOCAL_WRITE));
    refuse_one_sided(peer, NULL, IBV_WC_REM_ACCESS_ERR);
}

CASE(a_region_of_another_pd_is_refused) {
    struct peer *peer = connected(DEFAULTS);
    offer_region(peer, ibv_reg_mr(ibv_alloc_pd(peer->context), peer->memory, 4096, FULL_ACCESS));
    refuse_one_sided(peer, NULL, IBV_WC_REM_ACCESS_ERR);
}

CASE(a_region_of_another_context_is_refused) {
    struct peer *peer = connected(DEFAULTS);
    offer_region(peer, ibv_reg_mr(ibv_alloc_pd(open_first_device()), peer->memory, 4096, FULL_ACCESS));
    refuse_one_sided(peer, NULL, IBV_WC_REM_ACCESS_ERR);
}

CASE(a_deregistered_region_is_refused) {
    struct peer *peer = connected(DEFAULTS);
    struct ibv_mr *mr = ibv_reg_mr(peer->pd, peer->memory, 4096, FULL_ACCESS);
    offer_region(peer, mr);
    OK(ibv_dereg_mr(mr));
    CHECK(ibv_reg_mr(peer->pd, peer->memory, 4096, FULL_ACCESS));
    refuse_one_sided(peer, NULL, IBV_WC_REM_ACCESS_ERR);
}

CASE(a_qp_without_remote_access_refuses) {
    struct peer *peer = connected(OPTIONS(.no_remote_access = true));
    memset(peer->memory, requester, 8);
    meet();
    if (requester) {
        post(peer, IBV_WR_RDMA_WRITE, 0, 8, 0);
        // Devices differ: the specification allows either.
        enum ibv_wc_status status = next_completion(peer->cq).status;
        CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR);
    }
    meet();
    CHECK(is_filled(peer->memory, 8, requester));
}

CASE(a_write_that_ends_past_the_region_lands_nothing_and_tells_the_target) {
    struct peer *peer = connected(DEFAULTS);
    if (requester) {
        memset(peer->memory, 1, MIB);
        post(peer, IBV_WR_RDMA_WRITE, 0, MIB, REGION_BYTES - MIB + 1);
        EXPECT(peer, IBV_WC_REM_ACCESS_ERR);
        return;
    }
    expect_event(peer, IBV_EVENT_QP_ACCESS_ERR);
    CHECK_EQ(state_of(peer), IBV_QPS_ERR);
    CHECK(is_filled(peer->memory, REGION_BYTES, 0));
}

CASE(a_refused_write_with_immediate_fails_the_receive_that_it_would_have_used) {
    struct peer *first = connected(DEFAULTS);
    const struct {
        uint32_t key_change;
        uint32_t length;
        size_t offset;
    } writes[] = {{0x5a5a5a00, 32, 0}, {0x5a5a5a00, MIB, 0}, {0, 32, REGION_BYTES - 31}};
    memset(first->memory, requester, REGION_BYTES);
    for (size_t index = 0; index < COUNT(writes); index++) {
        struct peer *peer = sibling(first);
        join(peer);
        if (!requester)
            post_receive(peer, 7, 0, 16);
        meet();
        peer->remote.rkey ^= writes[index].key_change;
        if (requester)
            post(peer, IBV_WR_RDMA_WRITE_WITH_IMM, 0, writes[index].length, writes[index].offset);
        CHECK_EQ(EXPECT(peer, requester ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_ACCESS_ERR).wr_id, requester ? 0 : 7);
        CHECK_EQ(state_of(peer), IBV_QPS_ERR);
    }
    CHECK(is_filled(first->memory, REGION_BYTES, requester));
}

CASE(a_misaligned_atomic_is_an_invalid_request) {
    struct peer *peer = connected(DEFAULTS);
    if (requester) {
        post(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8, 4);
        EXPECT(peer, IBV_WC_REM_INV_REQ_ERR);
    }
    meet();
    CHECK(is_filled(peer->memory, 16, 0));
}

CASE(a_read_into_a_region_without_local_write_is_a_protection_error) {
    struct peer *peer = connected(DEFAULTS);
    if (!requester)
        memset(peer->memory, 1, 64);
    meet();
    if (!requester)
        return;
    CHECK((peer->mr = ibv_reg_mr(peer->pd, peer->memory, 4096, 0)));
    post(peer, IBV_WR_RDMA_READ, 0, 64, 0);
    EXPECT(peer, IBV_WC_LOC_PROT_ERR);
    CHECK(is_filled(peer->memory, 64, 0));
}

CASE(a_send_longer_than_the_receive_fails_on_both_sides) {
    struct peer *peer = connected(DEFAULTS);
    if (requester) {
        memset(peer->memory, 1, 101);
        post(peer, IBV_WR_SEND, 0, 101, 0);
        EXPECT(peer, IBV_WC_REM_INV_REQ_ERR);
        return;
    }
    post_receive(peer, 5, 0, 100);
    CHECK_EQ(EXPECT(peer, IBV_WC_LOC_LEN_ERR).wr_id, 5);
    CHECK_EQ(peer->memory[100], 0);
}

CASE(a_receive_with_a_wrong_lkey_fails_on_both_sides) {
    struct peer *peer = connected(DEFAULTS);
    if (requester) {
        post(peer, IBV_WR_SEND, 0, 100, 0);
        EXPECT(peer, IBV_WC_REM_OP_ERR);
        return;
    }
    peer->mr = &(struct ibv_mr){.lkey = peer->mr->lkey ^ 0x5a5a5a00};
    post_receive(peer, 5, 0, 100);
    EXPECT(peer, IBV_WC_LOC_PROT_ERR);
}

CASE(no_receive_and_no_rnr_retries_is_an_error) {
    struct peer *peer = connected(OPTIONS(.no_rnr_retry = true));
    if (!requester)
        return;
    post(peer, IBV_WR_SEND, 0, 10, 0);
    EXPECT(peer, IBV_WC_RNR_RETRY_EXC_ERR);
}

CASE(a_send_waits_for_a_late_receive_and_what_follows_waits_too) {
    struct peer *peer = connected(DEFAULTS);
    if (requester) {
        fill_pattern(peer->memory, MIB, 3);
        post(peer, IBV_WR_SEND, 0, MIB, 0);
        post(peer, IBV_WR_RDMA_WRITE, 0, 100, 2 * MIB);
        expect_silence(peer);
        meet();
        DONE(peer);
        DONE(peer);
        meet();
        return;
    }
    meet();
    CHECK(is_filled(peer->memory + 2 * MIB, 100, 0));
    post_receive(peer, 0, 0, MIB);
    DONE(peer);
    meet();
    CHECK(has_pattern(peer->memory, MIB, 3) && has_pattern(peer->memory + 2 * MIB, 100, 3));
}

static void exhaust_retries(void (*silence)(struct peer *)) {
    struct peer *peer = connected(OPTIONS(.timeout = 10));
    if (!requester)
        silence(peer);
    meet();
    if (!requester)
        return;
    post(peer, IBV_WR_RDMA_WRITE, 0, 10, 0);
    post(peer, IBV_WR_RDMA_WRITE, 0, 10, 0);
    EXPECT(peer, IBV_WC_RETRY_EXC_ERR);
    EXPECT(peer, IBV_WC_WR_FLUSH_ERR);
}

static void destroy(struct peer *peer) {
    OK(ibv_destroy_qp(peer->qp));
}
static void reset(struct peer *peer) {
    move_to(peer, IBV_QPS_RESET);
}
static void break_down(struct peer *peer) {
    move_to(peer, IBV_QPS_ERR);
}
CASE(retries_run_out_on_a_destroyed_qp) {
    exhaust_retries(destroy);
}
CASE(retries_run_out_on_a_reset_qp) {
    exhaust_retries(reset);
}
CASE(retries_run_out_on_a_qp_in_error) {
    exhaust_retries(break_down);
}

CASE(retries_bridge_a_target_that_is_ready_late) {
    static struct peer peer;
    peer_open(&peer, OPTIONS(.timeout = 17), fresh_pages(4096), 4096);
    struct card card = peer_card(&peer);
    trade(&card, sizeof card);
    if (!requester)
        meet();
    OK(peer_to_rtr(&peer, card));
    if (requester) {
        peer_to_rts(&peer);
        fill_pattern(peer.memory, 100, 1);
        post(&peer, IBV_WR_RDMA_WRITE, 0, 100, 0);
        expect_silence(&peer);
        meet();
        DONE(&peer);
    }
    meet();
    CHECK(has_pattern(peer.memory, 100, 1));
}

// The second datagram is a good one: once it has arrived, the first has been dropped.
static void drop_first_datagram(struct peer *peer, struct ibv_send_wr first) {
    uint32_t header = peer->options.type == IBV_QPT_UD ? GRH_BYTES : 0;
    if (!requester)
        post_receive(peer, 0, 0, 200);
    meet();
    if (!requester) {
        CHECK_EQ(DONE(peer).byte_len, 20 + header);
        return;
    }
    post_request(peer, first);
    DONE(peer);
    post(peer, IBV_WR_SEND, 0, 20, 0);
    DONE(peer);
}

CASE(a_datagram_with_a_wrong_qkey_is_dropped) {
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UD));
    struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND, NULL, 0);
    request.wr.ud.remote_qkey++;
    drop_first_datagram(peer, request);
}

CASE(a_datagram_for_no_qp_is_dropped) {
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UD));
    struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND, NULL, 0);
    request.wr.ud.remote_qpn ^= 0x555555;
    drop_first_datagram(peer, request);
}

static void drop_long_datagram(bool with_srq) {
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UD, .with_srq = with_srq));
    struct ibv_sge range = peer_range(peer, 0, 200 - GRH_BYTES + 1);
    drop_first_datagram(peer, peer_request(peer, IBV_WR_SEND, &range, 0));
    CHECK_EQ(state_of(peer), IBV_QPS_RTS);
}
CASE(a_datagram_longer_than_the_receive_is_dropped_and_leaves_it_for_the_next) {
    drop_long_datagram(false);
}
CASE(a_datagram_longer_than_a_shared_receive_is_dropped_and_leaves_it_for_the_next) {
    drop_long_datagram(true);
}

CASE(uc_without_a_receive_completes_and_drops) {
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UC));
    if (requester) {
        post(peer, IBV_WR_SEND, 0, 100, 0);
        DONE(peer);
    }
    meet();
    expect_silence(peer);
    CHECK_EQ(state_of(peer), IBV_QPS_RTS);
}

CASE(a_datagram_over_the_mtu_is_refused) {
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UD));
    struct ibv_sge range = peer_range(peer, 0, 4097);
    struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND, &range, 0);
    if (ibv_post_send(peer->qp, &request, &(struct ibv_send_wr *){0}) == 0)
        EXPECT(peer, IBV_WC_LOC_LEN_ERR);
}

// The object is unharmed, and goes once its handle is right again.
#define DESTROY_BY_WRONG_HANDLE_FIRST(object, destroy)                                                                 \
    do {                                                                                                               \
        (object)->handle ^= 0x7fff0000;                                                                                \
        CHECK_EQ(destroy(object), ENOENT);                                                                             \
        (object)->handle ^= 0x7fff0000;                                                                                \
        OK(destroy(object));                                                                                           \
    } while (0)

CASE(destroying_an_unknown_handle_gives_enoent) {
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UD, .with_srq = true));
    struct ibv_device_attr device;
    OK(ibv_query_device(peer->context, &device));
    if (device.max_mw > 0) {
        struct ibv_mw *window = ibv_alloc_mw(peer->pd, IBV_MW_TYPE_1);
        CHECK(window);
        DESTROY_BY_WRONG_HANDLE_FIRST(window, ibv_dealloc_mw);
    }
    DESTROY_BY_WRONG_HANDLE_FIRST(peer->qp, ibv_destroy_qp);
    DESTROY_BY_WRONG_HANDLE_FIRST(peer->ah, ibv_destroy_ah);
    DESTROY_BY_WRONG_HANDLE_FIRST(peer->srq, ibv_destroy_srq);
    DESTROY_BY_WRONG_HANDLE_FIRST(peer->mr, ibv_dereg_mr);
    DESTROY_BY_WRONG_HANDLE_FIRST(peer->cq, ibv_destroy_cq);
    DESTROY_BY_WRONG_HANDLE_FIRST(peer->pd, ibv_dealloc_pd);
}
