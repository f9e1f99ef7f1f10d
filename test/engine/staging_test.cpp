// The rules that keep `staged` memory correct, fair and bounded.
#include <doctest/doctest.h>

#include "engine/routes/arena.h"
#include "rig.h"

namespace verbway::test {

constexpr uint32_t kMib = 1 << 20;

TEST_CASE("a write completes only once the target's library has stored it") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.here, 64);
    const uint32_t qpn = rig.connect(a, b);
    b.stopped = true;
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 64});
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 64, 0, 0, IBV_SEND_SIGNALED, kKey + 1});
    rig.run_for(3000 * kMillisecond);
    CHECK(a.completions.empty());
    b.stopped = false;
    REQUIRE(rig.completes(a, 2));
    CHECK(a.memory == b.memory);
    CHECK(a.completions[0].status == IBV_WC_SUCCESS);
    CHECK(a.completions[1].status == IBV_WC_REM_ACCESS_ERR);
    CHECK(b.events == std::vector<uint32_t>{IBV_EVENT_QP_ACCESS_ERR});
}

TEST_CASE("stalled QPs hold up no other QP of their process, and the engine's memory stays bounded") {
    Rig rig;
    Shard *far_host = &rig.here;
    uint8_t opcode = IBV_WR_RDMA_WRITE;
    SUBCASE("writes on one host") {}
    SUBCASE("reads on one host") {
        opcode = IBV_WR_RDMA_READ;
    }
    SUBCASE("writes between two") {
        far_host = &rig.there;
    }
    Process &a = rig.start(rig.here, kMib);
    Process &stopped = rig.start(*far_host, kMib);
    Process &running = rig.start(*far_host, kMib);
    stopped.stopped = true;
    constexpr size_t kStalled = 160;
    for (size_t count = 0; count < kStalled; ++count) {
        a.post({rig.connect(a, stopped), opcode, 0, 0, kMib / 8});
    }
    rig.run_for(50 * kMillisecond);
    CHECK(stopped.client().endpoint.tenant.held_bytes < limits::kBacklogRefuseBytes + kMib);

    a.post({rig.connect(a, running), opcode, 0, 0, kMib, 7});
    REQUIRE(rig.completes(a, 1));
    CHECK(a.completions[0].wr_id == 7);
    CHECK(a.memory == running.memory);

    stopped.stopped = false;
    REQUIRE(rig.completes(a, kStalled + 1));
    CHECK(rig.reports.empty());
    CHECK(same_bytes(a, 0, stopped, 0, kMib / 8));
    CHECK(stopped.client().endpoint.tenant.held_bytes == 0);
}

TEST_CASE("a command settles once the copies before it are done, or the client is closed") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.here, 64);
    b.stopped = true;
    a.post({rig.connect(a, b), IBV_WR_RDMA_WRITE, 0, 0, 64});
    rig.run_for(5 * kMillisecond);
    bool settled = false;
    b.client().keys.remove(kKey);
    b.client().settle([&] { settled = true; });
    rig.run_for(5 * kMillisecond);
    CHECK_FALSE(settled);
    SUBCASE("done") {
        b.stopped = false;
        rig.run_for(5 * kMillisecond);
        CHECK(a.memory == b.memory);
    }
    SUBCASE("closed") {
        rig.here.close_client(b.id);
    }
    CHECK(settled);
}

TEST_CASE("a receiver that exits right after its completion has acknowledged the message") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.there, 64);
    const uint32_t qpn = rig.connect(a, b);
    b.post_receive(qpn + 1, 0, 64);
    a.post({qpn, IBV_WR_SEND, 0, 0, 64});
    REQUIRE(rig.completes(b, 1));
    rig.there.close_client(b.id);
    REQUIRE(rig.completes(a, 1));
    CHECK(a.completions[0].status == IBV_WC_SUCCESS);
}

TEST_CASE("a fault is blamed on the request that met it") {
    Rig rig;
    Process &a = rig.start(rig.here, 256);
    Process &b = rig.start(rig.here, 256);
    const uint32_t qpn = rig.connect(a, b);
    uint8_t opcode = IBV_WR_RDMA_WRITE;
    Process *unmapped = &b;
    SUBCASE("in the target of a write") {}
    SUBCASE("in the target of a read") {
        opcode = IBV_WR_RDMA_READ;
    }
    SUBCASE("in the source") {
        unmapped = &a;
    }
    unmapped->unmapped_from = 128;
    for (const uint32_t offset : {0, 64, 128, 0}) {
        a.post({qpn, opcode, offset, offset, 64});
    }
    REQUIRE(rig.completes(a, 4));
    CHECK(a.completions[1].status == IBV_WC_SUCCESS);
    CHECK(a.completions[2].status == (unmapped == &a ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_OP_ERR));
    CHECK(a.completions[3].status == IBV_WC_WR_FLUSH_ERR);
}

TEST_CASE("a long READ whose own buffer faults ends in a protection error") {
    Rig rig;
    Process &a = rig.start(rig.here, kMib);
    a.unmapped_from = 0;
    a.post({rig.connect(a, rig.start(rig.here, kMib)), IBV_WR_RDMA_READ, 0, 0, kMib});
    REQUIRE(rig.completes(a, 1));
    CHECK(a.completions[0].status == IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("a corrupt ring ends that client only") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.here, 64);
    Process &corrupt = rig.start(rig.here, 64);
    const uint32_t qpn = rig.connect(a, b);
    const uint64_t nothing = 0;
    SUBCASE("a cursor beyond the ring") {
        corrupt.shared().submit.produced.position = VW_SUBMIT_BYTES + 8;
    }
    SUBCASE("a record of no size") {
        corrupt.shared().submit.produced.position = 8;
    }
    SUBCASE("an unknown record") {
        corrupt.submit(99, 0, &nothing, sizeof(nothing));
    }
    SUBCASE("a short request") {
        corrupt.submit(VW_SUBMIT_SEND, 0, &nothing, sizeof(nothing));
    }
    SUBCASE("a reply to nothing") {
        corrupt.reply(VW_REPLY_DATA, 0, &nothing, sizeof(nothing));
    }
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 64});
    REQUIRE(rig.completes(a, 1));
    CHECK(a.memory == b.memory);
    REQUIRE(rig.reports.size() == 1);
    CHECK(rig.reports[0].kind == Event::Kind::kClientFailed);
    CHECK(rig.reports[0].subject == corrupt.id);
    CHECK_THROWS_AS(corrupt.client(), Refusal);
}

TEST_CASE("idle clients are parked, and a doorbell brings one back") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.here, 64);
    const uint32_t qpn = rig.connect(a, b);
    REQUIRE(rig.here.park_clients(0));
    CHECK(rig.here.deadline() == kNever);
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 64});
    rig.run_for(5 * kMillisecond);
    CHECK(a.completions.empty());
    REQUIRE(rig.here.poll());
    CHECK(rig.completes(a, 1));
}

TEST_CASE("an engine that parks after every round misses no wake-up") {
    Rig rig;
    Process &a = rig.start(rig.here, kMib);
    Process &b = rig.start(rig.here, kMib);
    const uint32_t qpn = rig.connect(a, b);
    size_t posted = 0;
    const auto sleep_and_post = [&] {
        if (posted == a.completions.size()) {
            b.post_receive(qpn + 1, 0, kMib);
            a.post({qpn, IBV_WR_SEND, 0, 0, kMib >> (posted++ % 20)});
        }
        rig.here.poll();
        rig.here.run_round();
        rig.here.park_clients(0);
        a.serve();
        b.serve();
        rig.here.poll();
        return a.completions.size() == 40;
    };
    // Too short for a retry timeout to come to the rescue.
    CHECK(rig.run_until(sleep_and_post, 120 * kMillisecond, 50 * kMicrosecond));
    CHECK(a.memory == b.memory);
}

TEST_CASE("extents are joined into one range, and bad ones are refused") {
    const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
    const Arena arena = map_arena(sealed_memory("test", 4 * page).get(), 4 * page);
    const std::vector<Extent> extents{{arena, 4 * page - 2, 2}, {arena, page, 3}};
    std::memcpy(join_extents(extents, 5).get(), "abcde", 5);
    CHECK(std::memcmp(arena.bytes.get() + 4 * page - 2, "ab", 2) == 0);
    CHECK(std::memcmp(arena.bytes.get() + page, "cde", 3) == 0);
    CHECK_THROWS_AS(join_extents(extents, 6), Refusal);
    CHECK_THROWS_AS(join_extents(std::vector<Extent>{{arena, 4 * page - 2, 3}}, 3), Refusal);
    CHECK_THROWS_AS(join_extents(std::vector<Extent>{{arena, 0, 1}, {arena, page, 1}}, 2), Refusal);
    CHECK_THROWS_AS(map_arena(sealed_memory("test", page).get(), 2 * page), Refusal);
}

} // namespace verbway::test
