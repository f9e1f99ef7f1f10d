// What each request does on a wire that loses nothing, and how each is refused.
#include <doctest/doctest.h>

#include "wire.h"

namespace verbway::test {

namespace {
constexpr uint32_t kOtherKey = 0x2200;
constexpr uint32_t kWindowKey = 0x3300;
constexpr uint32_t kBoundKey = kWindowKey + 1;

Work bind(uint32_t offset, uint32_t length, ibv_mw_type type) {
    return {.opcode = IBV_WR_BIND_MW,
            .key = kWindowKey,
            .bind = {kBase + offset, length, kKey, kBoundKey, IBV_ACCESS_REMOTE_WRITE, type}};
}

Work datagram(uint32_t length, uint32_t qkey = kQkey) {
    return {.opcode = IBV_WR_SEND, .length = length, .key = qkey, .remote_qpn = 2};
}
} // namespace

TEST_CASE("a message is cut into chunks, and changes exactly its own bytes") {
    for (const uint8_t opcode :
         {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ}) {
        for (const uint32_t length : {0U, 1U, kChunk - 1, kChunk, kChunk + 1, 3 * kChunk}) {
            CAPTURE(int{opcode});
            CAPTURE(length);
            Wire wire;
            const bool reads = opcode == IBV_WR_RDMA_READ;
            const bool sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
            const bool has_immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
            Node &target = reads ? wire.here : wire.there;
            std::vector<uint8_t> expected = target.memory;
            std::copy_n((reads ? wire.there : wire.here).memory.begin() + 7, length, expected.begin() + 7);

            wire.b.post_receive(7, 4 * kChunk);
            wire.a.post({opcode, length, 7, 7, kKey, 99});
            wire.settle();
            CHECK(all_succeeded(wire.a.sent, 1));
            CHECK((target.memory == expected));
            CHECK(wire.psns(wire.seen[0].type).size() == std::max(1U, (length + kChunk - 1) / kChunk));
            REQUIRE(all_succeeded(wire.b.received, sends || has_immediate ? 1 : 0));
            for (const vw_completion &received : wire.b.received) {
                CHECK(received.byte_length == length);
                CHECK(received.immediate == (has_immediate ? 99 : 0));
                CHECK(received.opcode == (sends ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM));
            }
            CHECK(wire.a.timer_at == UINT64_MAX);
        }
    }
}

TEST_CASE("atomics return what they found, and an atomic write lands") {
    Wire wire;
    const uint64_t first = wire.there.word_at(8);
    wire.a.post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .local = 0, .remote = 8, .operands = {5, 0}});
    wire.a.post({.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .length = 8, .local = 8, .remote = 8, .operands = {first, 1}});
    wire.a.post(
        {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .length = 8, .local = 16, .remote = 8, .operands = {first + 5, 2}});
    wire.a.post({VW_WR_ATOMIC_WRITE, 8, 64, 64, kKey, 0, IBV_SEND_SIGNALED | IBV_SEND_INLINE});
    wire.settle();
    CHECK(all_succeeded(wire.a.sent, 4));
    CHECK(wire.here.word_at(0) == first);
    CHECK(wire.here.word_at(8) == first + 5);
    CHECK(wire.here.word_at(16) == first + 5);
    CHECK(wire.there.word_at(8) == 2);
    CHECK(same_bytes(wire.here, 64, wire.there, 64, 8));
}

TEST_CASE("a READ whose response waits for room does not see a later WRITE") {
    Wire wire;
    const uint64_t before = wire.there.word_at(0);
    wire.there.room = 0;
    wire.a.post({IBV_WR_RDMA_READ, 8, 0, 0});
    wire.a.post({IBV_WR_RDMA_WRITE, 8, 8, 0});
    wire.settle();
    wire.there.room = 1;
    wire.settle();
    CHECK(all_succeeded(wire.a.sent, 2));
    CHECK(wire.here.word_at(0) == before);
    CHECK(same_bytes(wire.here, 8, wire.there, 0, 8));
}

TEST_CASE("a fenced request sends what the READ before it brought") {
    Wire wire;
    wire.a.post({IBV_WR_RDMA_READ, 64, 0, 0});
    wire.a.post({IBV_WR_RDMA_WRITE, 64, 0, 64, kKey, 0, IBV_SEND_SIGNALED | IBV_SEND_FENCE});
    wire.settle();
    CHECK(same_bytes(wire.there, 0, wire.there, 64, 64));
}

TEST_CASE("a refused request changes nothing, fails both ends, and flushes what follows") {
    const struct {
        const char *name;
        Work work;
        ibv_wc_status status;
        vw_failure failure; // of the responder
    } cases[] = {
        {"unknown key", {IBV_WR_RDMA_WRITE, 8, 0, 0, 0x7700}, IBV_WC_REM_ACCESS_ERR, VW_FAILURE_REMOTE_KEY},
        {"no write access", {IBV_WR_RDMA_WRITE, 8, 0, 0, kOtherKey}, IBV_WC_REM_ACCESS_ERR, VW_FAILURE_REMOTE_KEY},
        {"last chunk outside",
         {IBV_WR_RDMA_WRITE, 2 * kChunk + 1, 0, 6 * kChunk},
         IBV_WC_REM_ACCESS_ERR,
         VW_FAILURE_REMOTE_KEY},
        {"READ outside", {IBV_WR_RDMA_READ, 65, 0, 0, kOtherKey}, IBV_WC_REM_ACCESS_ERR, VW_FAILURE_REMOTE_KEY},
        {"misaligned", {IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0, 4}, IBV_WC_REM_INV_REQ_ERR, VW_FAILURE_MISALIGNED},
        {"too long", {IBV_WR_SEND, 65}, IBV_WC_REM_INV_REQ_ERR, VW_FAILURE_TOO_LONG},
        {"not a window", {IBV_WR_SEND_WITH_INV, 0, 0, 0, 0, kKey}, IBV_WC_REM_ACCESS_ERR, VW_FAILURE_INVALIDATE},
        {"local key", {.opcode = IBV_WR_SEND, .length = 8, .local_key = 0x7700}, IBV_WC_LOC_PROT_ERR, VW_NO_FAILURE},
        {"local range", {IBV_WR_RDMA_WRITE, 2 * kChunk, 7 * kChunk}, IBV_WC_LOC_PROT_ERR, VW_NO_FAILURE},
        {"short atomic", {IBV_WR_ATOMIC_CMP_AND_SWP, 4}, IBV_WC_LOC_LEN_ERR, VW_NO_FAILURE},
    };
    for (const auto &each : cases) {
        INFO(doctest::String(each.name));
        Wire wire;
        wire.there.add_region(kOtherKey, 0, 64, IBV_ACCESS_REMOTE_READ);
        const std::vector<uint8_t> before = wire.there.memory;
        wire.b.post_receive(0, 64);
        wire.a.post({IBV_WR_RDMA_WRITE, 0});
        wire.a.post(each.work);
        wire.a.post({IBV_WR_RDMA_WRITE, 8, 0, 0, kKey, 0, 0});
        wire.settle();
        REQUIRE(wire.a.sent.size() == 3);
        CHECK(wire.a.sent[0].status == IBV_WC_SUCCESS);
        CHECK(wire.a.sent[1].status == each.status);
        CHECK(wire.a.sent[2].status == IBV_WC_WR_FLUSH_ERR);
        CHECK(wire.a.state == IBV_QPS_ERR);
        CHECK(wire.b.failure == each.failure);
        CHECK(wire.b.received.size() == (each.failure == VW_NO_FAILURE ? 0 : 1));
        CHECK((wire.there.memory == before));
    }
}

TEST_CASE("ERR flushes both queues in order, and later posts too; RESET discards them") {
    Wire wire;
    for (Qp *qp : {&wire.a, &wire.b}) {
        qp->post({IBV_WR_RDMA_WRITE, 3 * kChunk, 0, 0, kKey, 0, 0});
        qp->post_receive(0, 8);
        qp->node.work();
    }
    wire.a.move_to(IBV_QPS_ERR);
    wire.a.post({IBV_WR_SEND});
    wire.a.post_receive(0, 8);
    for (const auto &completions : {wire.a.sent, wire.a.received}) {
        REQUIRE(completions.size() == 2);
        for (const uint64_t id : {0, 1}) {
            CHECK((completions[id].wr_id == id && completions[id].status == IBV_WC_WR_FLUSH_ERR));
        }
    }
    wire.b.move_to(IBV_QPS_RESET);
    wire.run_for(1000 * kMs);
    CHECK((wire.b.sent.empty() && wire.b.received.empty()));
    CHECK(wire.here.transport.sending_qps + wire.there.transport.sending_qps == 0);
}

TEST_CASE("what was delivered is acknowledged, though the receiver fails at once") {
    Wire wire;
    wire.b.post_receive(0, 8);
    wire.a.post({IBV_WR_SEND, 8});
    wire.carry(wire.here);
    wire.b.move_to(IBV_QPS_ERR);
    wire.settle();
    CHECK(all_succeeded(wire.a.sent, 1));
}

TEST_CASE("SQD finishes the request that has started, even after a loss, and holds the next") {
    Wire wire;
    wire.here.room = 1;
    wire.lose_once(VW_WRITE, 2);
    wire.a.post({IBV_WR_RDMA_WRITE, 3 * kChunk});
    wire.a.post({IBV_WR_RDMA_WRITE, 8});
    wire.carry(wire.here);
    wire.a.move_to(IBV_QPS_SQD);
    wire.settle();
    CHECK(wire.a.events.empty());
    wire.run_for(1000 * kMs);
    CHECK(all_succeeded(wire.a.sent, 1));
    CHECK((wire.a.events == std::vector{IBV_EVENT_SQ_DRAINED}));
    wire.a.move_to(IBV_QPS_RTS);
    wire.settle();
    CHECK(all_succeeded(wire.a.sent, 2));
}

TEST_CASE("a shared receive queue raises its limit once, and keeps its requests when a QP fails") {
    Wire wire;
    wire.b.has_srq = true;
    wire.b.own_receives.limit = 3;
    for (int count = 0; count < 4; ++count) {
        wire.b.post_receive(0, 8);
    }
    for (int count = 0; count < 3; ++count) {
        wire.a.post({IBV_WR_SEND, 8});
    }
    wire.settle();
    wire.b.move_to(IBV_QPS_ERR);
    CHECK(all_succeeded(wire.b.received, 3));
    CHECK((wire.b.events == std::vector{IBV_EVENT_SRQ_LIMIT_REACHED, IBV_EVENT_QP_LAST_WQE_REACHED}));
}

TEST_CASE("a window admits its range until it is invalidated") {
    Wire wire;
    wire.there.add_window(kWindowKey, IBV_MW_TYPE_2);
    wire.b.post(bind(64, 64, IBV_MW_TYPE_2));
    wire.there.work();
    Work refused{IBV_WR_RDMA_WRITE, 64, 0, 64, kBoundKey};
    wire.a.post(refused);
    wire.settle();
    REQUIRE(same_bytes(wire.here, 0, wire.there, 64, 64));
    SUBCASE("beyond its range") {
        ++refused.remote;
    }
    SUBCASE("with its key from before the bind") {
        refused.key = kWindowKey;
    }
    SUBCASE("beyond its access") {
        refused.opcode = IBV_WR_RDMA_READ;
    }
    SUBCASE("after its owner has invalidated it") {
        wire.b.post({.opcode = IBV_WR_LOCAL_INV, .immediate = kBoundKey});
    }
    SUBCASE("after the peer has") {
        wire.b.post_receive(0, 0);
        wire.a.post({.opcode = IBV_WR_SEND_WITH_INV, .immediate = kBoundKey});
        wire.settle();
        CHECK(wire.b.received.at(0).wc_flags == IBV_WC_WITH_INV);
    }
    wire.settle();
    wire.a.post(refused);
    wire.settle();
    CHECK(wire.a.sent.back().status == IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("a type 2 window is closed to the peers of other QPs, and a type 1 window is not") {
    for (const ibv_mw_type type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
        for (const Work &work :
             {Work{IBV_WR_RDMA_WRITE, 8, 0, 0, kBoundKey}, {IBV_WR_SEND_WITH_INV, 0, 0, 0, 0, kBoundKey}}) {
            Wire wire;
            const vw_key &window = wire.there.add_window(kWindowKey, type);
            Qp &owner = wire.there.add_qp(3);
            owner.connect(4);
            owner.post(bind(0, 64, type));
            wire.there.work();
            wire.b.post_receive(0, 0);
            wire.a.post(work);
            wire.settle();
            CHECK(all_succeeded(wire.a.sent, 1) == (type == IBV_MW_TYPE_1 && work.opcode == IBV_WR_RDMA_WRITE));
            CHECK(window.length == 64);
        }
    }
}

TEST_CASE("a datagram arrives behind its GRH, and a bad one is counted and costs no receive") {
    Wire wire(IBV_QPT_UD);
    wire.a.post(datagram(8));
    wire.settle();
    wire.b.post_receive(0, VW_GRH_BYTES + 100);
    wire.a.post(datagram(101));
    wire.a.post(datagram(8, kQkey + 1));
    wire.a.post(datagram(100, 0x80000000)); // the QP's own Q_Key
    wire.a.post(datagram(VW_MTU_BYTES + 1));
    wire.settle();
    CHECK(wire.there.counters.datagrams_dropped == 3);
    REQUIRE(all_succeeded(wire.b.received, 1));
    CHECK(wire.b.received[0].byte_length == VW_GRH_BYTES + 100);
    CHECK(wire.b.received[0].source_qpn == wire.a.qpn);
    CHECK(wire.b.received[0].wc_flags == IBV_WC_GRH);
    CHECK(same_bytes(wire.here, 0, wire.there, VW_GRH_BYTES, 100));
    CHECK(wire.b.state == IBV_QPS_RTS);
    CHECK(wire.a.sent.at(3).status == IBV_WC_SUCCESS);
    CHECK(wire.a.sent.at(4).status == IBV_WC_LOC_LEN_ERR);
}

} // namespace verbway::test
