// Keys, windows, re-registration, and what another tenant's numbers are worth.
#include "harness.h"

// The requester writes 100 bytes at `offset`; on success they must stand at `where` in the responder.
static void write_through(struct peer *peer, size_t offset, enum ibv_wc_status status, const uint8_t *where) {
    static uint64_t seed;
    seed++;
    meet();
    if (requester) {
        fill_pattern(peer->memory, 100, seed);
        post(peer, IBV_WR_RDMA_WRITE, 0, 100, offset);
        EXPECT(peer, status);
    }
    meet();
    if (!requester)
        CHECK_EQ(has_pattern(where, 100, seed), status == IBV_WC_SUCCESS);
}

static void offer_key(struct peer *peer, uint64_t address, uint32_t rkey) {
    offer_region(peer, &(struct ibv_mr){.addr = (void *)address, .rkey = rkey});
}

CASE(keys_follow_no_pattern) {
    struct peer *peer = connected(DEFAULTS);
    uint32_t keys[200], varying_bits = 0;
    for (size_t index = 0; index < COUNT(keys); index++) {
        keys[index] = ibv_reg_mr(peer->pd, peer->memory, 64, FULL_ACCESS)->rkey;
        varying_bits |= keys[index] ^ keys[0];
        for (size_t earlier = 0; earlier < index; earlier++)
            CHECK(keys[earlier] >> 8 != keys[index] >> 8);
    }
    CHECK(keys[1] - keys[0] != keys[2] - keys[1] || keys[2] - keys[1] != keys[3] - keys[2]);
    CHECK(__builtin_popcount(varying_bits) >= 20);
}

CASE(a_region_has_the_iova_it_was_given) {
    struct peer *peer = connected(DEFAULTS);
    struct ibv_mr *mr = ibv_reg_mr_iova(peer->pd, peer->memory + 8200, 4096, 0x7000008, FULL_ACCESS);
    CHECK(mr);
    offer_key(peer, 0x7000008, mr->rkey);
    write_through(peer, 50, IBV_WC_SUCCESS, peer->memory + 8250);
}

CASE(a_zero_based_region_starts_at_zero) {
    struct peer *peer = connected(DEFAULTS);
    struct ibv_mr *mr = ibv_reg_mr(peer->pd, peer->memory + 8192, 4096, FULL_ACCESS | IBV_ACCESS_ZERO_BASED);
    CHECK(mr);
    offer_key(peer, 0, mr->rkey);
    write_through(peer, 50, IBV_WC_SUCCESS, peer->memory + 8242);
}

CASE(re_registration_moves_a_region_and_changes_its_access) {
    struct peer *peer = connected(DEFAULTS);
    struct ibv_mr *mr = ibv_reg_mr(peer->pd, peer->memory + MIB, 4096, FULL_ACCESS);
    uint8_t *elsewhere = fresh_pages(8192);
    OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, elsewhere, 8192, 0));
    offer_region(peer, mr);
    write_through(peer, 8000, IBV_WC_SUCCESS, elsewhere + 8000);
    OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
    offer_region(peer, mr);
    write_through(peer, 0, IBV_WC_REM_ACCESS_ERR, elsewhere);
}

// Binds a window over 1000 bytes at offset MIB of a region that has no remote access of its own.
static struct ibv_mw *offer_window(struct peer *peer, enum ibv_mw_type type) {
    struct ibv_mr *mr = ibv_reg_mr(peer->pd, peer->memory, 2 * MIB, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct ibv_mw *window = ibv_alloc_mw(peer->pd, type);
    CHECK(mr && window);
    struct ibv_mw_bind_info range = {mr, (uintptr_t)peer->memory + MIB, 1000, IBV_ACCESS_REMOTE_WRITE};
    if (type == IBV_MW_TYPE_1) {
        OK(ibv_bind_mw(peer->qp, window, &(struct ibv_mw_bind){.send_flags = IBV_SEND_SIGNALED, .bind_info = range}));
    } else {
        struct ibv_send_wr request = {.opcode = IBV_WR_BIND_MW,
                                      .send_flags = IBV_SEND_SIGNALED,
                                      .bind_mw = {window, ibv_inc_rkey(window->rkey), range}};
        post_request(peer, request);
        window->rkey = request.bind_mw.rkey;
    }
    CHECK_EQ(DONE(peer).opcode, IBV_WC_BIND_MW);
    CHECK_EQ(ibv_dereg_mr(mr), EBUSY);
    offer_key(peer, range.addr, window->rkey);
    write_through(peer, 900, IBV_WC_SUCCESS, peer->memory + MIB + 900);
    return window;
}

CASE(a_type_1_window_opens_its_range_only) {
    struct peer *peer = connected(DEFAULTS);
    offer_window(peer, IBV_MW_TYPE_1);
    write_through(peer, 901, IBV_WC_REM_ACCESS_ERR, peer->memory + MIB + 901);
}

CASE(a_freed_window_is_closed) {
    struct peer *peer = connected(DEFAULTS);
    OK(ibv_dealloc_mw(offer_window(peer, IBV_MW_TYPE_1)));
    write_through(peer, 0, IBV_WC_REM_ACCESS_ERR, peer->memory + MIB);
}

CASE(a_type_2_window_closes_on_local_invalidate) {
    struct peer *peer = connected(DEFAULTS);
    uint32_t rkey = offer_window(peer, IBV_MW_TYPE_2)->rkey;
    post_request(peer, (struct ibv_send_wr){
                           .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = rkey});
    CHECK_EQ(DONE(peer).opcode, IBV_WC_LOCAL_INV);
    write_through(peer, 0, IBV_WC_REM_ACCESS_ERR, peer->memory + MIB);
}

CASE(a_type_2_window_closes_on_send_with_invalidate) {
    struct peer *peer = connected(DEFAULTS);
    uint32_t rkey = offer_window(peer, IBV_MW_TYPE_2)->rkey;
    struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND_WITH_INV, NULL, 0);
    request.invalidate_rkey = peer->remote.rkey;
    if (requester)
        post_request(peer, request);
    else
        post_receive(peer, 0, 0, 0);
    struct ibv_wc completion = DONE(peer);
    CHECK(requester || ((completion.wc_flags & IBV_WC_WITH_INV) && completion.invalidated_rkey == rkey));
    write_through(peer, 0, IBV_WC_REM_ACCESS_ERR, peer->memory + MIB);
}

CASE(a_type_2_window_serves_its_own_qp_only) {
    struct peer *peer = connected(DEFAULTS), *other = sibling(peer);
    join(other);
    offer_window(peer, IBV_MW_TYPE_2);
    other->remote = peer->remote;
    write_through(other, 0, IBV_WC_REM_ACCESS_ERR, peer->memory + MIB);
}

CASE(a_type_2_window_outlasts_a_local_invalidate_on_another_qp) {
    struct peer *peer = connected(DEFAULTS), *other = sibling(peer);
    join(other);
    uint32_t rkey = offer_window(peer, IBV_MW_TYPE_2)->rkey;
    post_request(other, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = rkey});
    EXPECT(other, IBV_WC_MW_BIND_ERR);
    write_through(peer, 0, IBV_WC_SUCCESS, peer->memory + MIB);
}

CASE(a_type_2_window_outlasts_a_send_with_invalidate_to_another_qp) {
    struct peer *peer = connected(DEFAULTS), *other = sibling(peer);
    join(other);
    offer_window(peer, IBV_MW_TYPE_2);
    struct ibv_send_wr request = peer_request(other, IBV_WR_SEND_WITH_INV, NULL, 0);
    request.invalidate_rkey = peer->remote.rkey;
    if (requester)
        post_request(other, request);
    else
        post_receive(other, 0, 0, 0);
    EXPECT(other, requester ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_ACCESS_ERR);
    write_through(peer, 0, IBV_WC_SUCCESS, peer->memory + MIB);
}

// Aims a QP at `target`; either the connection is refused or the write is never acknowledged.
static void fail_to_reach(const struct peer *first, struct card target) {
    struct peer *intruder = sibling(first);
    intruder->options.timeout = 10;
    if (peer_to_rtr(intruder, target) != 0)
        return;
    peer_to_rts(intruder);
    memset(intruder->memory + MIB, 0xee, 64);
    post(intruder, IBV_WR_RDMA_WRITE, MIB, 64, 0);
    EXPECT(intruder, IBV_WC_RETRY_EXC_ERR);
}

CASE(a_third_qp_cannot_enter_a_connection) {
    struct peer *peer = connected(DEFAULTS);
    if (requester)
        fail_to_reach(peer, peer->remote);
    meet();
    CHECK(is_filled(peer->memory, 64, 0));
    write_through(peer, 0, IBV_WC_SUCCESS, peer->memory);
}

// The runner checks that the other tenant's traffic and memory are unharmed.
CASE(another_tenant_is_out_of_reach) {
    CHECK(foreign_card.qp_number != 0);
    struct peer *peer = connected(DEFAULTS);
    fail_to_reach(peer, foreign_card);
    meet();
    peer->remote.address = foreign_card.address;
    peer->remote.rkey = foreign_card.rkey;
    write_through(peer, 0, IBV_WC_REM_ACCESS_ERR, peer->memory);
}
