// Every opcode moves the right bytes and gives the right completions.
#include "harness.h"

// Around the inline limits, the MTU, and every power of two that a chunk or ring might have.
static size_t list_sizes(uint32_t *sizes, uint32_t largest) {
    size_t count = 0;
    sizes[count++] = 0;
    for (uint32_t power = 2; power <= MIB; power *= 2)
        for (uint32_t size = power - 1; size <= power + 1 && size <= largest; size++)
            sizes[count++] = size;
    if (largest > 2 * MIB)
        sizes[count++] = 2 * MIB + 12345;
    return count;
}

static void check_landed(const uint8_t *start, uint32_t size, uint64_t seed) {
    if (!has_pattern(start, size, seed))
        FAIL("wrong bytes in a message of %u", size);
    CHECK(start[-1] == 0 && is_filled(start + size, 64, 0));
}

static void check_receive(struct peer *peer, enum ibv_wr_opcode opcode, uint32_t size, uint32_t header) {
    struct ibv_wc received = DONE(peer);
    CHECK_EQ(received.wr_id, size);
    CHECK_EQ(received.byte_len, size + header);
    CHECK_EQ(received.qp_num, peer->qp->qp_num);
    CHECK_EQ(received.opcode, opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
    CHECK_EQ(!!(received.wc_flags & IBV_WC_WITH_IMM), opcode != IBV_WR_SEND);
    if (opcode != IBV_WR_SEND)
        CHECK_EQ(received.imm_data, size ^ 0xabcdef01);
}

static void push_every_size(struct peer *peer, enum ibv_wr_opcode opcode, uint32_t largest) {
    enum { FROM = 3, TO = 101 };
    const uint32_t header = peer->options.type == IBV_QPT_UD ? GRH_BYTES : 0;
    const bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    uint32_t sizes[80];
    for (size_t index = 0, count = list_sizes(sizes, largest); index < count; index++) {
        uint32_t size = sizes[index];
        if (requester) {
            fill_pattern(peer->memory + FROM, size, index);
            meet();
            struct ibv_sge range = peer_range(peer, FROM, size);
            struct ibv_send_wr request = peer_request(peer, opcode, &range, TO);
            request.wr_id = index;
            request.imm_data = size ^ 0xabcdef01;
            post_request(peer, request);
            struct ibv_wc sent = DONE(peer);
            CHECK_EQ(sent.wr_id, index);
            CHECK_EQ(sent.opcode, is_send ? IBV_WC_SEND : IBV_WC_RDMA_WRITE);
            // Only on RC does a completion say that the bytes have arrived; on UC a later SEND does.
            if (opcode == IBV_WR_RDMA_WRITE && peer->options.type == IBV_QPT_UC) {
                post(peer, IBV_WR_SEND, 0, 0, 0);
                DONE(peer);
            }
            meet();
            continue;
        }
        memset(peer->memory, 0, TO + header + size + 64);
        bool consumes_receive = opcode != IBV_WR_RDMA_WRITE || peer->options.type == IBV_QPT_UC;
        if (consumes_receive)
            post_receive(peer, size, TO, is_send ? size + header : 0);
        meet();
        if (opcode != IBV_WR_RDMA_WRITE)
            check_receive(peer, opcode, size, header);
        else if (consumes_receive)
            DONE(peer);
        if (!consumes_receive)
            meet();
        memset(peer->memory + TO, 0, header);
        check_landed(peer->memory + TO + header, size, index);
        if (consumes_receive)
            meet();
    }
}

static void push_every_opcode(struct peer_options options, uint32_t largest) {
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                                 IBV_WR_RDMA_WRITE_WITH_IMM};
    struct peer *peer = connected(options);
    for (size_t index = 0; index < (options.type == IBV_QPT_UD ? 2 : 4); index++)
        push_every_size(peer, opcodes[index], largest);
}

CASE(rc_sends_and_writes_every_size) {
    push_every_opcode(DEFAULTS, REGION_BYTES);
}
CASE(uc_sends_and_writes_every_size) {
    push_every_opcode(OPTIONS(.type = IBV_QPT_UC), 2 * MIB);
}
CASE(ud_sends_every_size) {
    push_every_opcode(OPTIONS(.type = IBV_QPT_UD), 4096);
}
CASE(a_small_mtu_changes_no_byte) {
    push_every_opcode(OPTIONS(.mtu = IBV_MTU_256), 5000);
}
CASE(an_srq_receives_every_size) {
    push_every_size(connected(OPTIONS(.with_srq = true)), IBV_WR_SEND, 2 * MIB);
}

CASE(rc_reads_every_size) {
    struct peer *peer = connected(DEFAULTS);
    fill_pattern(peer->memory + 7, 3 * MIB, 9);
    meet();
    uint32_t sizes[80];
    for (size_t index = 0, count = list_sizes(sizes, 3 * MIB); requester && index < count; index++) {
        memset(peer->memory, 0, sizes[index] + 128);
        post(peer, IBV_WR_RDMA_READ, 33, sizes[index], 7);
        struct ibv_wc read = DONE(peer);
        CHECK_EQ(read.opcode, IBV_WC_RDMA_READ);
        CHECK_EQ(read.byte_len, sizes[index]);
        check_landed(peer->memory + 33, sizes[index], 9);
    }
}

CASE(atomics_return_the_old_value) {
    static const struct {
        enum ibv_wr_opcode opcode;
        uint64_t compare_add, swap, old;
    } steps[] = {
        {IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0, 0},
        {IBV_WR_ATOMIC_CMP_AND_SWP, 4, 99, 5},
        {IBV_WR_ATOMIC_CMP_AND_SWP, 5, UINT64_MAX, 5},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 0, UINT64_MAX},
    };
    struct peer *peer = connected(DEFAULTS);
    uint64_t *words = (uint64_t *)peer->memory;
    for (size_t index = 0; requester && index < COUNT(steps); index++) {
        struct ibv_sge range = peer_range(peer, 0, 8);
        struct ibv_send_wr request = peer_request(peer, steps[index].opcode, &range, 16);
        request.wr.atomic.compare_add = steps[index].compare_add;
        request.wr.atomic.swap = steps[index].swap;
        post_request(peer, request);
        CHECK_EQ(DONE(peer).opcode, request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
        CHECK_EQ(words[0], steps[index].old);
    }
    meet();
    if (!requester)
        CHECK(words[1] == 0 && words[2] == 2 && words[3] == 0);
}

CASE(atomics_are_atomic_against_the_target_cpu) {
    enum { REMOTE_ADDS = 500 };
    struct peer *peer = connected(DEFAULTS);
    uint64_t *word = (uint64_t *)peer->memory, own_adds = 0;
    for (int add = 0; requester && add < REMOTE_ADDS; add++) {
        post(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8, 0);
        if (add % 50 == 49)
            for (int each = 0; each < 50; each++)
                DONE(peer);
    }
    if (requester)
        return;
    while ((__atomic_add_fetch(word, 1 << 16, __ATOMIC_SEQ_CST) & 0xffff) != REMOTE_ADDS)
        own_adds++;
    CHECK_EQ(*word >> 16, own_adds + 1);
}

CASE(scatter_and_gather_lists_split_anywhere) {
    static const uint32_t gather[] = {1, 70000, 13, 130000}, scatter[] = {65537, 3, 100000, 34474};
    enum { TOTAL = 200014, STRIDE = 256 * KIB + 1 };
    static uint8_t whole[TOTAL];
    fill_pattern(whole, TOTAL, 4);
    struct peer *peer = connected(DEFAULTS);
    struct ibv_sge from[4], into[4];
    for (size_t part = 0, at = 0; part < 4; at += gather[part++]) {
        from[part] = peer_range(peer, (3 - part) * STRIDE, gather[part]);
        into[part] = peer_range(peer, (8 + part) * STRIDE, scatter[part]);
        if (requester)
            memcpy((void *)from[part].addr, whole + at, gather[part]);
    }
    if (requester) {
        static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ};
        for (size_t index = 0; index < COUNT(opcodes); index++) {
            struct ibv_send_wr request =
                peer_request(peer, opcodes[index], opcodes[index] == IBV_WR_RDMA_READ ? into : from, 0);
            request.num_sge = 4;
            post_request(peer, request);
            DONE(peer);
        }
    } else {
        OK(ibv_post_recv(peer->qp, &(struct ibv_recv_wr){.sg_list = into, .num_sge = 4}, &(struct ibv_recv_wr *){0}));
        CHECK_EQ(DONE(peer).byte_len, TOTAL);
    }
    for (size_t part = 0, at = 0; part < 4; at += scatter[part++]) {
        OK(memcmp((void *)into[part].addr, whole + at, scatter[part]));
        CHECK_EQ(((uint8_t *)into[part].addr)[scatter[part]], 0);
    }
}

CASE(inline_data_is_taken_at_the_post_and_needs_no_key) {
    struct peer *peer = connected(DEFAULTS);
    if (requester) {
        uint8_t bytes[64];
        fill_pattern(bytes, sizeof bytes, 2);
        struct ibv_sge parts[] = {{(uintptr_t)bytes, 10, 0}, {(uintptr_t)bytes + 10, 54, 0}};
        struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND, parts, 0);
        request.num_sge = 2;
        request.send_flags |= IBV_SEND_INLINE;
        post_request(peer, request);
        explicit_bzero(bytes, sizeof bytes);
        meet();
        DONE(peer);
        return;
    }
    meet();
    post_receive(peer, 0, 0, 64);
    CHECK_EQ(DONE(peer).byte_len, 64);
    CHECK(has_pattern(peer->memory, 64, 2));
}

CASE(a_fence_waits_for_earlier_reads) {
    struct peer *peer = connected(DEFAULTS);
    for (uint32_t size = 8; size <= MIB; size *= 16) {
        if (!requester)
            fill_pattern(peer->memory, size, size);
        meet();
        if (requester) {
            post(peer, IBV_WR_RDMA_READ, 0, size, 0);
            struct ibv_sge range = peer_range(peer, 0, size);
            struct ibv_send_wr request = peer_request(peer, IBV_WR_RDMA_WRITE, &range, 2 * MIB);
            request.send_flags |= IBV_SEND_FENCE;
            post_request(peer, request);
            DONE(peer);
            DONE(peer);
        }
        meet();
        if (!requester)
            CHECK(has_pattern(peer->memory + 2 * MIB, size, size));
    }
}

CASE(a_datagram_has_a_grh_that_leads_back_to_its_sender) {
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UD));
    post_receive(peer, 1, 0, 100);
    meet();
    if (requester) {
        post(peer, IBV_WR_SEND, 200, 10, 0);
        struct ibv_wc first = DONE(peer), second = DONE(peer);
        CHECK_EQ((first.opcode == IBV_WC_RECV ? first : second).byte_len, GRH_BYTES + 20);
        return;
    }
    struct ibv_wc received = DONE(peer);
    CHECK(received.wc_flags & IBV_WC_GRH);
    CHECK_EQ(received.src_qp, peer->remote.qp_number);
    CHECK_EQ(peer->memory[20], 0x45);
    OK(memcmp(peer->memory + 32, peer->remote.gid.raw + 12, 4));
    OK(memcmp(peer->memory + 36, peer_card(peer).gid.raw + 12, 4));
    CHECK((peer->ah = ibv_create_ah_from_wc(peer->pd, &received, (struct ibv_grh *)peer->memory, 1)));
    post(peer, IBV_WR_SEND, 200, 20, 0);
    DONE(peer);
}

CASE(the_wr_calls_post_every_opcode) {
    struct peer *peer =
        connected(OPTIONS(.send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
                                      IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
                                      IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD));
    if (!requester) {
        for (size_t id = 0; id < 3; id++)
            post_receive(peer, id, MIB + id * 8 * KIB, 8 * KIB);
        CHECK_EQ(DONE(peer).imm_data, 7);
        CHECK_EQ(DONE(peer).byte_len, 40);
        CHECK_EQ(DONE(peer).imm_data, 8);
        CHECK(has_pattern(peer->memory + 16 * KIB, 5000, 1));
        CHECK(has_pattern(peer->memory + MIB + 8 * KIB, 40, 1) && has_pattern(peer->memory + MIB + 16 * KIB, 5000, 1));
        CHECK(*(uint64_t *)(peer->memory + 64 * KIB) == 77 && is_filled(peer->memory + 2 * MIB, 5000, 0));
        return;
    }
    fill_pattern(peer->memory, 5000, 1);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(peer->qp);
    uint32_t lkey = peer->mr->lkey, rkey = peer->remote.rkey;
    uint64_t local = (uintptr_t)peer->memory, remote = peer->remote.address;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_start(qp);
    ibv_wr_rdma_write(qp, rkey, remote + 2 * MIB);
    ibv_wr_set_sge(qp, lkey, local, 5000);
    ibv_wr_abort(qp);
    ibv_wr_start(qp);
    qp->wr_id = 0;
    ibv_wr_rdma_write(qp, rkey, remote);
    ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){{local, 1, lkey}, {local + 1, 4999, lkey}});
    qp->wr_id++;
    ibv_wr_rdma_read(qp, rkey, remote);
    ibv_wr_set_sge(qp, lkey, local + MIB, 5000);
    qp->wr_id++;
    ibv_wr_atomic_fetch_add(qp, rkey, remote + 64 * KIB, 6);
    ibv_wr_set_sge(qp, lkey, local + 2 * MIB, 8);
    qp->wr_id++;
    ibv_wr_atomic_cmp_swp(qp, rkey, remote + 64 * KIB, 6, 77);
    ibv_wr_set_sge(qp, lkey, local + 3 * MIB, 8);
    qp->wr_id++;
    ibv_wr_rdma_write_imm(qp, rkey, remote + 16 * KIB, 7);
    ibv_wr_set_sge(qp, lkey, local, 5000);
    qp->wr_id++;
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, peer->memory, 40);
    qp->wr_id++;
    ibv_wr_send_imm(qp, 8);
    ibv_wr_set_sge(qp, lkey, local, 5000);
    OK(ibv_wr_complete(qp));
    for (uint64_t id = 0; id <= 6; id++)
        CHECK_EQ(DONE(peer).wr_id, id);
    CHECK(has_pattern(peer->memory + MIB, 5000, 1) && *(uint64_t *)(peer->memory + 3 * MIB) == 6);
}
