// Caps and priority on real queue pairs and a simulated clock.
#include <doctest/doctest.h>

#include "rig.h"

namespace verbway::test {

namespace {

constexpr uint64_t kRequests = 100;

// Completes kRequests at a cap of that many a second. The first goes at once, so the last starts after 990 ms.
void check_pace(uint8_t opcode, uint32_t length, const qos::Limits &cap) {
    for (const bool of_endpoint : {false, true}) {
        CAPTURE(of_endpoint);
        Rig rig;
        Library &a = rig.start(rig.here, length);
        const Connection pair = rig.connect(a, rig.start(rig.there, length));
        if (of_endpoint) {
            rig.here.set_endpoint(kTenant, a.id, {cap});
        } else {
            rig.here.set_tenant(kTenant, {cap});
        }
        for (uint64_t index = 0; index < kRequests; ++index) {
            pair.to.post_receive(0, length);
            pair.from.post({opcode, length});
        }
        const Nanoseconds time = rig.time_to_complete(pair.from, kRequests, kMillisecond);
        CHECK(time >= 965 * kMillisecond); // less what the bucket may have saved
        CHECK(time <= 1000 * kMillisecond);
    }
}

// Has the responder write as many of these as it can for a while, and gives the number that reach the requester.
size_t flood_answers(Rig &rig, Library &responder, Library &requester, const vw_packet &answer, int steps = 20) {
    size_t arrived = 0;
    while (steps-- != 0) {
        while (responder.forge(answer)) {
        }
        rig.step();
        requester.drain([&](const vw_packet &packet, const uint8_t *) { arrived += packet.type == answer.type; });
    }
    return arrived;
}

} // namespace

TEST_CASE("a cap paces every kind of operation, neither faster nor slower") {
    for (const uint8_t opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        CAPTURE(int{opcode});
        check_pace(opcode, kChunk, {kRequests * kChunk, 0});
        check_pace(opcode, 8, {0, kRequests});
    }
    check_pace(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, {0, kRequests});
}

TEST_CASE("an ingress cap slows senders on either host, and readers, with nothing sent twice") {
    for (const uint8_t opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        for (const bool is_remote : {false, true}) {
            CAPTURE(int{opcode});
            CAPTURE(is_remote);
            Rig rig;
            Shard &other = is_remote ? rig.there : rig.here;
            rig.here.set_tenant(kTenant, {.limits = {}, .ingress_bytes_per_second = kRequests * kChunk});
            Library &capped = rig.start(rig.here, kChunk);
            Library &peer = rig.start(other, kChunk);
            const Connection pair = opcode == IBV_WR_RDMA_READ ? rig.connect(capped, peer) : rig.connect(peer, capped);
            for (uint64_t index = 0; index < kRequests; ++index) {
                pair.to.post_receive(0, kChunk);
                pair.from.post({opcode, kChunk});
            }
            const Nanoseconds time = rig.time_to_complete(pair.from, kRequests, kMillisecond);
            // A link's last window is not waited for.
            CHECK(time >= (is_remote && opcode != IBV_WR_RDMA_READ ? 930 : 965) * kMillisecond);
            CHECK(time <= 1010 * kMillisecond);
            for (Shard *shard : {&rig.here, &rig.there}) {
                for (const auto &endpoint : shard->counters().endpoints) {
                    CHECK(endpoint.counters.retransmissions == 0);
                }
            }
        }
    }
}

TEST_CASE("a tenant that is over its ingress cap still sends at full speed") {
    Rig rig;
    rig.here.set_tenant(kTenant, {.limits = {}, .ingress_bytes_per_second = kChunk});
    const Connection pair = rig.connect(rig.start(rig.here, 32 * kChunk), rig.start(rig.there, 32 * kChunk));
    pair.to.post({IBV_WR_RDMA_WRITE, 32 * kChunk});
    rig.run_for(20 * kMillisecond);
    pair.from.post({IBV_WR_RDMA_WRITE, 32 * kChunk});
    CHECK(rig.time_to_complete(pair.from, 1) < 20 * kMillisecond);
    CHECK(pair.to.sent.empty());
}

TEST_CASE("a cap ends no connection, and does not hold up its tenant's answers") {
    Rig rig;
    rig.here.set_tenant(kTenant, {{kChunk / 60, 0}});
    const Connection pair = rig.connect(rig.start(rig.here, 3 * kChunk), rig.start(rig.there, 3 * kChunk));
    pair.from.attributes.retry_cnt = pair.to.attributes.retry_cnt = 0;
    pair.from.post({IBV_WR_RDMA_WRITE, 3 * kChunk});
    rig.run_for(10 * kMillisecond);
    pair.to.post({IBV_WR_RDMA_READ, kChunk});
    CHECK(rig.time_to_complete(pair.to, 1) < 2 * kMillisecond);
    const Nanoseconds time = rig.time_to_complete(pair.from, 1, 1000 * kMillisecond);
    CHECK((time > 119'000 * kMillisecond && time < 130'000 * kMillisecond));
    CHECK(same_bytes(pair.from.node, 0, pair.to.node, 0, 3 * kChunk));
}

TEST_CASE("a response passes only against a request, so it is no way round a cap") {
    for (const uint32_t reads : {0, 3}) {
        Rig rig;
        Library &requester = rig.start(rig.here, 8);
        Library &responder = rig.start(rig.here, 8);
        requester.stopped = responder.stopped = true;
        const Connection pair = rig.connect(requester, responder);
        requester.forge(forged(pair.from, VW_WRITE, kChunk));
        for (uint32_t psn = 1; psn <= reads; ++psn) {
            requester.forge(forged(pair.from, VW_READ, 1000, psn));
        }
        rig.step();
        CHECK(flood_answers(rig, responder, requester, forged(pair.to, VW_RESPONSE, 1000)) == reads);
        CHECK(flood_answers(rig, responder, requester, forged(pair.to, VW_ACK, 1000)) == 0);
        CHECK(flood_answers(rig, responder, requester, forged(pair.to, VW_ACK)) <= 3 * (reads + 1));
    }
}

TEST_CASE("a latency tenant's trickle does not cut a bulk tenant on a long link") {
    const auto time_of_bulk = [](bool is_latency) {
        Rig rig;
        constexpr TenantId kOther = 2;
        rig.here.set_tenant(kOther, {{}, 1, is_latency});
        const Connection trickle = rig.connect(rig.start(rig.here, 64, kOther), rig.start(rig.here, 64, kOther));
        Library &sender = rig.start(rig.here, 16 * kChunk);
        Library &receiver = rig.start(rig.there, 16 * kChunk);
        rig.here.set_endpoint(kTenant, sender.id, {{}, kMillisecond});
        rig.there.set_endpoint(kTenant, receiver.id, {{}, kMillisecond});
        const Connection bulk = rig.connect(sender, receiver);
        rig.each_step = [&, next = rig.now]() mutable {
            if (rig.now >= next) {
                next += 10 * kMillisecond;
                trickle.from.post({IBV_WR_RDMA_WRITE, 64});
            }
        };
        post_many(bulk.from, 32, {IBV_WR_RDMA_WRITE, 16 * kChunk});
        const Nanoseconds time = rig.time_to_complete(bulk.from, 32, 10 * kMicrosecond);
        REQUIRE(time != kNever);
        REQUIRE(trickle.from.sent.size() >= time / (10 * kMillisecond));
        return static_cast<double>(time);
    };
    CHECK(time_of_bulk(true) <= 1.1 * time_of_bulk(false));
}

} // namespace verbway::test
