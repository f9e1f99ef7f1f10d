// Any memory can be registered, and copies start and stop when they should.
#include "harness.h"

static const size_t GIB = (size_t)1024 * MIB;

// Both ends register `bytes`; the requester writes and reads back, and the responder sees the bytes.
static void use_range(struct peer *peer, uint8_t *bytes, uint32_t length) {
    struct ibv_mr *mr = ibv_reg_mr(peer->pd, bytes, length, FULL_ACCESS);
    offer_region(peer, mr);
    if (requester) {
        fill_pattern(bytes, length, length);
        struct ibv_sge range = {(uintptr_t)bytes, length, mr->lkey};
        post_request(peer, peer_request(peer, IBV_WR_RDMA_WRITE, &range, 0));
        DONE(peer);
        memset(bytes, 0, length);
        post_request(peer, peer_request(peer, IBV_WR_RDMA_READ, &range, 0));
        DONE(peer);
    }
    meet();
    CHECK(has_pattern(bytes, length, length));
    OK(ibv_dereg_mr(mr));
    CHECK(has_pattern(bytes, length, length));
}

CASE(heap_stack_and_bss_register_unaligned) {
    static uint8_t bss[20000];
    uint8_t stack[9000], *heap = malloc(16);
    struct peer *peer = connected(DEFAULTS);
    use_range(peer, heap, 16);
    use_range(peer, bss + 1, sizeof bss - 3);
    use_range(peer, stack + 5, sizeof stack - 9);
    use_range(peer, peer->memory + 4001, 70000);
    free(heap);
}

CASE(a_shared_mapping_registers) {
    uint8_t *shared = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    use_range(connected(DEFAULTS), shared + 9, 100000);
}

CASE(unmapped_and_read_only_ranges_fail_at_registration) {
    struct peer *peer = connected(DEFAULTS);
    uint8_t *pages = fresh_pages(5 * 4096);
    OK(mprotect(pages + 3 * 4096, 4096, PROT_READ));
    OK(mprotect(pages + 4 * 4096, 4096, PROT_NONE));
    CHECK(!ibv_reg_mr(peer->pd, pages + 3 * 4096, 10, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    CHECK(!ibv_reg_mr(peer->pd, pages + 4 * 4096, 10, 0) && errno == EFAULT);
    CHECK(ibv_reg_mr(peer->pd, pages + 3 * 4096, 10, IBV_ACCESS_REMOTE_READ));
    CHECK(!ibv_reg_mr(peer->pd, pages, 10, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
    OK(munmap(pages + 4096, 4096));
    CHECK(!ibv_reg_mr(peer->pd, pages, 3 * 4096, 0) && errno == EFAULT);
}

CASE(a_region_of_5_gib_is_reached_at_both_ends_and_across_4_gib) {
    const size_t offsets[] = {0, 4 * GIB - 50, 5 * GIB - 100};
    struct peer *peer = connected(DEFAULTS);
    uint8_t *large = requester ? NULL : fresh_pages(5 * GIB);
    offer_region(peer, requester ? peer->mr : ibv_reg_mr(peer->pd, large, 5 * GIB, FULL_ACCESS));
    for (size_t index = 0; index < COUNT(offsets); index++) {
        fill_pattern(peer->memory, 100, index);
        if (requester)
            post(peer, IBV_WR_RDMA_WRITE, 0, 100, offsets[index]), DONE(peer);
        meet();
        if (!requester)
            CHECK(has_pattern(large + offsets[index], 100, index));
    }
}

CASE(a_message_of_1_gib_arrives_whole) {
    static struct peer peer;
    peer_open(&peer, DEFAULTS, fresh_pages(GIB), GIB);
    join(&peer);
    if (requester)
        fill_pattern(peer.memory, GIB, 6), post(&peer, IBV_WR_SEND, 0, GIB, 0);
    else
        post_receive(&peer, 0, 0, GIB);
    struct ibv_wc completion = DONE(&peer);
    CHECK(requester || (completion.byte_len == GIB && has_pattern(peer.memory, GIB, 6)));
}

CASE(a_hundred_thousand_small_regions_exist_at_once) {
    enum { REGIONS = 100000 };
    static struct ibv_mr *regions[REGIONS];
    struct peer *peer = connected(DEFAULTS);
    for (size_t index = 0; !requester && index < REGIONS; index++)
        CHECK((regions[index] = ibv_reg_mr(peer->pd, peer->memory + index * 32, 24, FULL_ACCESS)));
    for (size_t index = 0; index < REGIONS; index += 33333) {
        offer_region(peer, requester ? peer->mr : regions[index]);
        if (requester)
            fill_pattern(peer->memory, 24, index), post(peer, IBV_WR_RDMA_WRITE, 0, 24, 0), DONE(peer);
        meet();
        if (!requester)
            CHECK(has_pattern(peer->memory + index * 32, 24, index));
    }
}

CASE(the_last_byte_lands_last_with_no_call_by_the_target) {
    struct peer *peer = connected(DEFAULTS);
    for (uint8_t round = 1; round <= 60; round++) {
        uint32_t size = 1u << (round % 21);
        if (requester) {
            memset(peer->memory, round, size);
            post(peer, IBV_WR_RDMA_WRITE, 0, size, 0);
            DONE(peer);
        } else {
            while (__atomic_load_n(peer->memory + size - 1, __ATOMIC_ACQUIRE) != round) {
            }
            CHECK(is_filled(peer->memory, size, round));
        }
        meet();
    }
}

// Once `stop` has returned in the responder, under a stream of writes, its memory must stay as it is.
static void stop_under_traffic(void (*stop)(struct peer *)) {
    struct peer *peer = connected(OPTIONS(.timeout = 14));
    if (requester) {
        memset(peer->memory, 1, REGION_BYTES);
        post(peer, IBV_WR_RDMA_WRITE, 0, REGION_BYTES, 0);
        do
            post(peer, IBV_WR_RDMA_WRITE, 0, REGION_BYTES, 0);
        while (next_completion(peer->cq).status == IBV_WC_SUCCESS);
    } else {
        while (__atomic_load_n(peer->memory + MIB, __ATOMIC_ACQUIRE) == 0)
            usleep(100);
        stop(peer);
        memset(peer->memory, 0, REGION_BYTES);
    }
    meet();
    CHECK(requester || is_filled(peer->memory, REGION_BYTES, 0));
}

static void deregister(struct peer *peer) {
    OK(ibv_dereg_mr(peer->mr));
}
static void destroy(struct peer *peer) {
    OK(ibv_destroy_qp(peer->qp));
}
static void reset(struct peer *peer) {
    move_to(peer, IBV_QPS_RESET);
}
static void flush(struct peer *peer) {
    post_receive(peer, 0, 0, 0);
    move_to(peer, IBV_QPS_ERR);
    EXPECT(peer, IBV_WC_WR_FLUSH_ERR);
}
CASE(no_byte_lands_after_deregistration) {
    stop_under_traffic(deregister);
}
CASE(no_byte_lands_after_destruction) {
    stop_under_traffic(destroy);
}
CASE(no_byte_lands_after_a_reset) {
    stop_under_traffic(reset);
}
CASE(no_byte_lands_after_a_flush) {
    stop_under_traffic(flush);
}

CASE(a_range_unmapped_since_registration_gives_an_error_and_no_crash) {
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
    struct peer *first = connected(DEFAULTS);
    // A mapping without access keeps the addresses from being reused.
    CHECK(mmap(first->memory, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == first->memory);
    for (size_t index = 0; index < 4 * COUNT(opcodes); index++) {
        struct peer *peer = sibling(first);
        join(peer);
        if (!requester)
            continue;
        enum ibv_wr_opcode opcode = opcodes[index / 4];
        bool is_local = index & 1, is_large = index & 2 && opcode != IBV_WR_ATOMIC_FETCH_AND_ADD;
        post(peer, opcode, is_local ? 0 : MIB, is_large ? 200000 : 8, is_local ? MIB : 0);
        enum ibv_wc_status status = next_completion(peer->cq).status;
        if (is_local)
            CHECK_EQ(status, IBV_WC_LOC_PROT_ERR);
        else
            CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR);
    }
}
