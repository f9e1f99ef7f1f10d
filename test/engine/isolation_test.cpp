// A process that is stopped, slow or hostile costs the engine a small fixed amount, and holds up only its own traffic.
#include <doctest/doctest.h>

#include "rig.h"

extern "C" size_t __sanitizer_get_current_allocated_bytes();

namespace verbway::test {

namespace {

constexpr size_t kMiB = 1 << 20;

// What the heap grows by while the process writes all that it can, of the packet that `next` makes.
size_t growth_under(Rig &rig, Library &sender, const std::function<vw_packet()> &next, int steps = 300) {
    sender.stopped = true;
    const size_t before = __sanitizer_get_current_allocated_bytes();
    size_t most = before;
    for (vw_packet packet = next(); steps != 0; --steps) {
        for (; sender.forge(packet); packet = next()) {
        }
        rig.step();
        most = std::max(most, __sanitizer_get_current_allocated_bytes());
    }
    return most - before;
}

Work datagram_to(const Connection &pair, const Library &receiver) {
    return {.opcode = IBV_WR_SEND,
            .length = VW_MTU_BYTES,
            .key = kQkey,
            .address_handle = receiver.id,
            .remote_qpn = pair.to.qpn};
}

} // namespace

TEST_CASE("a flood towards a stopped process takes none of the engine's memory") {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
        for (const uint32_t bytes : {0U, kChunk}) {
            Rig rig;
            Library &sender = rig.start(rig.here, 8);
            Library &receiver = rig.start(rig.here, 8);
            receiver.stopped = true;
            const Connection pair = rig.connect(sender, receiver, type);
            uint32_t psn = 0;
            const auto next = [&] { return forged(pair.from, VW_WRITE, bytes, psn++); };
            CHECK(growth_under(rig, sender, next) < 4096);
            CHECK(sender.lanes[VW_LANE_REQUESTS].position > 3 * VW_INBOUND_BYTES / 2);
        }
    }
}

TEST_CASE("a flood towards a stalled link, or into the delay line, takes a bounded amount and breaks no link") {
    for (const uint32_t bytes : {0U, kChunk}) {
        Rig rig;
        Library &sender = rig.start(rig.here, 8);
        const Connection pair = rig.connect(sender, rig.start(rig.there, 8));
        rig.frozen = &rig.there;
        SUBCASE("link") {}
        SUBCASE("delay line") {
            rig.here.set_endpoint(kTenant, sender.id, {{}, 60'000 * kMillisecond});
        }
        const auto next = [&] { return forged(pair.from, VW_WRITE, bytes); };
        CHECK(growth_under(rig, sender, next, 700) < 20 * kMiB);
        CHECK(rig.reported(Event::Kind::kLinkDown) == 0);
    }
}

TEST_CASE("answers that a process has saved up do not break a stalled link") {
    Rig rig;
    Library &requester = rig.start(rig.there, 8);
    Library &responder = rig.start(rig.here, 8);
    const Connection pair = rig.connect(requester, responder);
    const Connection honest = rig.connect(rig.start(rig.there, 8), rig.start(rig.here, 8));
    rig.here.client(responder.id).find(pair.to.qpn)->answers_allowed = UINT32_MAX; // as after a long connection
    honest.from.post({IBV_WR_RDMA_WRITE, 8});
    auto &honest_responder = static_cast<Library &>(honest.to.node);
    honest_responder.stopped = true;
    rig.run_for(kMillisecond);

    rig.frozen = &rig.there;
    const auto next = [&] { return forged(pair.to, VW_ACK); };
    CHECK(growth_under(rig, responder, next, 1100) < 20 * kMiB);
    CHECK(rig.reported(Event::Kind::kLinkDown) == 0);

    // An honest acknowledgement that finds no room either is made good.
    honest_responder.stopped = false;
    rig.run_for(kMillisecond);
    rig.frozen = nullptr;
    CHECK(rig.time_to_complete(honest.from, 1) != kNever);
}

TEST_CASE("a stopped or slow process holds up only its own traffic, and loses none of it") {
    for (const bool is_remote : {false, true}) {
        for (const uint8_t opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
            for (const bool is_slow : {false, true}) {
                CAPTURE(is_remote);
                CAPTURE(int{opcode});
                CAPTURE(is_slow);
                constexpr uint32_t kBytes = 64 * kChunk;
                Rig rig;
                Shard &far = is_remote ? rig.there : rig.here;
                Library &source = rig.start(rig.here, kBytes);
                Library &laggard = rig.start(far, kBytes);
                const Connection bystander = rig.connect(source, rig.start(far, kBytes));
                // Bytes flow to the laggard, with no window to keep them within its ring.
                const bool reads = opcode == IBV_WR_RDMA_READ;
                Qp &held = reads ? rig.connect(laggard, source).from : rig.connect(source, laggard).from;
                held.window = UINT32_MAX;
                held.attributes.retry_cnt = 0;
                post_many(bystander.from, 10, {IBV_WR_RDMA_WRITE, kBytes});
                const Nanoseconds alone = rig.time_to_complete(bystander.from, 10);
                REQUIRE(alone != kNever);

                held.post({opcode, kBytes});
                laggard.work();
                laggard.stopped = true;
                rig.each_step = [&] {
                    if (is_slow && rig.now % (4 * kMillisecond) == 0) {
                        laggard.serve(1);
                    }
                };
                post_many(bystander.from, 10, {IBV_WR_RDMA_WRITE, kBytes});
                CHECK(rig.time_to_complete(bystander.from, 20) < alone * 5 / 4 + 6 * kMillisecond);

                rig.run_for(60'000 * kMillisecond, 10'000 * kMillisecond);
                laggard.stopped = false;
                CHECK(rig.time_to_complete(held, 1) != kNever);
                CHECK((source.memory == laggard.memory));
            }
        }
    }
}

TEST_CASE("a stopped or slow receiver of datagrams holds up those for others only once") {
    for (const bool is_slow : {false, true}) {
        CAPTURE(is_slow);
        Rig rig;
        Library &server = rig.start(rig.here, VW_MTU_BYTES);
        Library &laggard = rig.start(rig.here, 8);
        const Connection pair = rig.connect(server, laggard, IBV_QPT_UD);
        laggard.stopped = true;
        rig.each_step = [&] {
            if (is_slow && rig.now / kMillisecond % 100 == 0) {
                laggard.serve(1);
            }
        };
        // A datagram completes when it leaves the ring that all of the server's share.
        post_many(pair.from, 1000, datagram_to(pair, laggard));
        CHECK(rig.time_to_complete(pair.from, 1000, kMillisecond) < 300 * kMillisecond);
    }
}

TEST_CASE("a receiver that is only slower than its sender loses no datagram") {
    Rig rig;
    Library &sender = rig.start(rig.here, VW_MTU_BYTES);
    Library &receiver = rig.start(rig.here, 8);
    const Connection pair = rig.connect(sender, receiver, IBV_QPT_UD);
    receiver.stopped = true;
    rig.each_step = [&] {
        post_many(pair.from, 64 - pair.from.outstanding(), datagram_to(pair, receiver));
        receiver.serve(8);
    };
    rig.run_for(1000 * kMillisecond, kMillisecond);
    CHECK(pair.from.sent.size() > 8000);
    CHECK(rig.here.forwarding().endpoints.at(receiver.id).counters.datagrams_dropped == 0);
}

TEST_CASE("datagrams to ever more QPs do not flood the router with reports") {
    Rig rig;
    Library &sender = rig.start(rig.here, 8);
    Library &receiver = rig.start(rig.here, 8);
    receiver.stopped = true;
    const Connection pair = rig.connect(sender, receiver, IBV_QPT_UD);
    constexpr uint32_t kFirstQpn = 100;
    constexpr uint32_t kQps = 300;
    for (uint32_t qpn = kFirstQpn; qpn < kFirstQpn + kQps; ++qpn) {
        rig.here.forwarding().add_route(rig.here.client(receiver.id), {qpn, IBV_QPT_UD, kPd, qpn, 0, {}});
    }
    uint32_t count = 0;
    const auto next = [&] {
        vw_packet datagram = forged(pair.from, VW_DATAGRAM);
        datagram.offset = receiver.id;
        datagram.destination_qpn = kFirstQpn + count++ / 2 % kQps;
        return datagram;
    };
    growth_under(rig, sender, next, 40);
    CHECK(rig.reported(Event::Kind::kBusy) > 0);
    CHECK(rig.reported(Event::Kind::kBusy) < 200);
}

TEST_CASE("a corrupt ring ends its own process's service alone") {
    Rig rig;
    Library &hostile = rig.start(rig.here, 8);
    const Connection pair = rig.connect(rig.start(rig.here, 8), rig.start(rig.here, 8));
    vw_ring_mark(hostile.lanes[VW_LANE_REQUESTS].bytes, UINT64_MAX);
    pair.from.post({IBV_WR_RDMA_WRITE, 8});
    CHECK(rig.time_to_complete(pair.from, 1) < kMillisecond);
    CHECK(rig.reported(Event::Kind::kClientFailed) == 1);
    CHECK_THROWS_AS(rig.here.client(hostile.id), Refusal);
}

} // namespace verbway::test
