// Delivery, resending and timers, on a simulated clock.
#include <doctest/doctest.h>

#include <random>

#include "rig.h"

namespace verbway::test {

constexpr uint32_t kChunk = limits::kChunkBytes;

TEST_CASE("every operation moves its bytes, in either memory mode, on one host and between two") {
    for (int layout = 0; layout < 8; ++layout) {
        CAPTURE(layout);
        Rig rig;
        constexpr uint32_t kPart = 3 * kChunk;
        Process &a = rig.start(rig.here, 3 * kPart, (layout & 1) != 0);
        Process &b = rig.start((layout & 4) != 0 ? rig.there : rig.here, 3 * kPart, (layout & 2) != 0);
        const uint32_t qpn = rig.connect(a, b);
        for (const uint32_t length : {0U, 1U, 8U, kChunk - 1, kChunk, kChunk + 1, 2 * kChunk + 7}) {
            CAPTURE(length);
            const std::vector<uint8_t> before = b.memory;
            a.completions.clear();
            b.post_receive(qpn + 1, 0, kPart);
            a.post({qpn, IBV_WR_SEND, 3, 0, length});
            a.post({qpn, IBV_WR_RDMA_WRITE, 5, kPart, length});
            a.post({qpn, IBV_WR_RDMA_READ, 2 * kPart, 2 * kPart + 1, length});
            REQUIRE(rig.completes(a, 3));
            CHECK(a.completions[2].status == IBV_WC_SUCCESS);
            CHECK(b.completions.back().byte_length == length);
            CHECK(same_bytes(a, 3, b, 0, length));
            CHECK(same_bytes(a, 5, b, kPart, length));
            CHECK(same_bytes(a, 2 * kPart, b, 2 * kPart + 1, length));
            CHECK(b.memory[length] == before[length]);
            CHECK(b.memory[kPart + length] == before[kPart + length]);
        }
    }
}

TEST_CASE("a lossy wire loses, repeats and reorders nothing, and atomics run once") {
    for (uint32_t seed = 0; seed < 12; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        Rig rig;
        constexpr uint32_t kSlot = 2 * kChunk + 64;
        constexpr uint32_t kRequests = 40;
        Process &a = rig.start(rig.here, size_t{kRequests + 1} * kSlot, (seed & 1) != 0);
        Process &b = rig.start(rig.there, size_t{kRequests + 1} * kSlot, (seed & 2) != 0);
        const uint32_t qpn = rig.connect(a, b);
        rig.loses = [&](const Packet &) {
            a.stopped = random() % 4 == 0;
            b.stopped = random() % 4 == 0;
            return random() % 12 == 0;
        };
        const uint32_t counter = kRequests * kSlot;
        const uint64_t first_count = b.word(counter);
        std::vector<Send> sends;
        for (uint32_t index = 0; index < kRequests; ++index) {
            constexpr uint8_t kOpcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                            IBV_WR_ATOMIC_FETCH_AND_ADD};
            Send send{qpn, kOpcodes[random() % 4], index * kSlot, index * kSlot, uint32_t(random() % kSlot), index, 1};
            if (send.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
                send.remote = counter;
                send.length = 8;
            } else if (send.opcode == IBV_WR_SEND) {
                b.post_receive(qpn + 1, send.remote, kSlot, index);
            }
            a.post(sends.emplace_back(send));
        }
        REQUIRE(rig.run_until(
            [&] {
                a.stopped = b.stopped = false;
                return a.completions.size() == kRequests;
            },
            60'000 * kMillisecond, 2 * kMillisecond));

        uint64_t count = first_count;
        size_t received = 0;
        for (const Send &send : sends) {
            REQUIRE(a.completions[send.wr_id].status == IBV_WC_SUCCESS);
            CHECK(a.completions[send.wr_id].wr_id == send.wr_id);
            if (send.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
                CHECK(a.word(send.local) == count++);
            } else {
                CHECK(same_bytes(a, send.local, b, send.remote, send.length));
            }
            if (send.opcode == IBV_WR_SEND) {
                CHECK(b.completions.at(received++).wr_id == send.wr_id);
            }
        }
        CHECK(b.word(counter) == count);
        CHECK(b.completions.size() == received);
        CHECK(a.client().endpoint.counters.retransmissions > 0);
    }
}

TEST_CASE("a silent peer gives retry-exceeded after the QP's retries, and the rest is flushed") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    const uint32_t qpn = rig.connect(a, rig.start(rig.there, 64));
    int tries = 0;
    rig.loses = [&](const Packet &packet) { return tries += packet.message_bytes == 8 ? 1 : 0, true; };
    const Nanoseconds start = rig.now;
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 8});
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 9, 0, 0, 0});
    REQUIRE(rig.completes(a, 2));
    CHECK(a.completions[0].status == IBV_WC_RETRY_EXC_ERR);
    CHECK(a.completions[1].status == IBV_WC_WR_FLUSH_ERR);
    CHECK(tries == 8);
    constexpr Nanoseconds kNominal = Nanoseconds{4096} << 14;
    CHECK(rig.now - start >= 8 * kNominal);
    CHECK(rig.now - start <= 4 * 8 * kNominal);
    CHECK(rig.reports.at(0).qpn == qpn);
}

TEST_CASE("a missing receive is retried at the responder's RNR time, as often as the QP allows") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.here, 64);
    const uint32_t qpn = rig.connect(a, b);
    a.client().qp(qpn).attributes.rnr_retry = 2;
    b.client().qp(qpn + 1).attributes.min_rnr_timer = 25; // 61.44 ms
    const Nanoseconds start = rig.now;
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 8});
    a.post({qpn, IBV_WR_SEND, 0, 0, 8});
    REQUIRE(rig.completes(a, 2));
    CHECK(a.completions[0].status == IBV_WC_SUCCESS);
    CHECK(a.completions[1].status == IBV_WC_RNR_RETRY_EXC_ERR);
    CHECK((rig.now - start) / (61'440 * kMicrosecond) == 2);
    CHECK(b.client().qp(qpn + 1).state == IBV_QPS_RTS);
}

TEST_CASE("waiting runs no retry timer") {
    Rig rig;
    Process &a = rig.start(rig.here, 4 << 20);
    Process &b = rig.start(rig.there, 4 << 20);
    const uint32_t qpn = rig.connect(a, b);
    a.client().qp(qpn).attributes.retry_count = 1;
    uint8_t opcode = IBV_WR_RDMA_WRITE;
    SUBCASE("for a stopped target") {
        b.stopped = true;
    }
    SUBCASE("for a stopped source") {
        a.stopped = true;
    }
    SUBCASE("for a stopped process that is read") {
        b.stopped = true;
        opcode = IBV_WR_RDMA_READ;
    }
    SUBCASE("for a congested link") {
        rig.congested = true;
    }
    SUBCASE("for tokens") {
        rig.here.set_tenant(kTenant, {{100'000, 0}});
    }
    a.post({qpn, opcode, 0, 0, 4 << 20});
    rig.run_for(2000 * kMillisecond);
    CHECK(a.completions.empty());

    a.stopped = b.stopped = rig.congested = false;
    rig.here.set_tenant(kTenant, {});
    REQUIRE(rig.completes(a, 1));
    CHECK(a.completions[0].status == IBV_WC_SUCCESS);
    CHECK(a.memory == b.memory);
}

TEST_CASE("a QP hears only the endpoint and QP that it is connected to") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.here, 64);
    Process &stranger = rig.start(rig.here, 64, false, kTenant + 1);
    const uint32_t qpn = rig.connect(a, b);
    stranger.client().create_qp({qpn, IBV_QPT_RC, kPd, 0, 1, 1});
    stranger.client().qp(qpn).modify(connection_to({b.id}, qpn + 1));
    const std::vector<uint8_t> before = b.memory;
    stranger.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 64});
    REQUIRE(rig.completes(stranger, 1));
    CHECK(stranger.completions[0].status == IBV_WC_RETRY_EXC_ERR);
    CHECK(b.memory == before);
}

TEST_CASE("UC drops a message that lost a chunk, and goes on with the next") {
    Rig rig;
    Process &a = rig.start(rig.here, 3 * kChunk);
    Process &b = rig.start(rig.there, 3 * kChunk);
    const uint32_t qpn = rig.connect(a, b, IBV_QPT_UC);
    rig.loses = [](const Packet &packet) { return packet.offset == kChunk; };
    b.post_receive(qpn + 1, 0, 3 * kChunk);
    a.post({qpn, IBV_WR_SEND, 0, 0, 3 * kChunk});
    a.post({qpn, IBV_WR_SEND, 9, 0, 100});
    REQUIRE(rig.completes(a, 2));
    CHECK(a.completions[1].status == IBV_WC_SUCCESS);
    REQUIRE(b.completions.size() == 1);
    CHECK(b.completions[0].byte_length == 100);
    CHECK(same_bytes(a, 9, b, 0, 100));
}

TEST_CASE("injected delay holds packets back, and injected loss takes its share of datagrams") {
    Rig rig;
    Process &a = rig.start(rig.here, 128);
    Process &b = rig.start(rig.here, 128);
    const uint32_t qpn = rig.connect(a, b, IBV_QPT_UD);
    a.client().set_address_handle(1, kPd, {{b.id}});
    rig.here.set_endpoint(kTenant, a.id, {{}, 50 * kMillisecond, 0.25});
    for (int count = 0; count < 1000; ++count) {
        b.post_receive(qpn + 1, 0, 128);
        a.post_datagram(qpn, 1, qpn + 1, 64);
    }
    rig.run_for(49 * kMillisecond);
    CHECK(a.completions.size() == 1000);
    CHECK(b.completions.empty());
    rig.run_for(50 * kMillisecond);
    CHECK(b.completions.size() > 700);
    CHECK(b.completions.size() < 800);
    CHECK(b.completions.size() + a.client().endpoint.counters.datagrams_dropped == 1000);
    CHECK(same_bytes(a, 0, b, VW_GRH_BYTES, 64));
}

} // namespace verbway::test
