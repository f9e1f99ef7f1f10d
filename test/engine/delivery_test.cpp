// The switch keeps no packet, so whatever it drops, the requester must hear of.
#include <doctest/doctest.h>

#include <random>

#include "rig.h"

namespace verbway::test {

namespace {

// Lets the switch reach all of the process's memory.
void map_memory(Shard &host, Library &library) {
    host.client(library.id)
        .regions.add({kKey, kPd, library.memory.size(), kBase, kAllAccess,
                      std::shared_ptr<uint8_t>(std::shared_ptr<void>(), library.memory.data())});
    for (Qp &qp : library.qps) {
        qp.carriage = VW_REFERENCED;
    }
}

} // namespace

TEST_CASE("requests act exactly once through full rings, pauses and broken links") {
    constexpr uint32_t kSenders = 3;
    constexpr uint32_t kRounds = 12;
    constexpr uint32_t kLength = 5 * kChunk + 8;
    constexpr uint32_t kArea = 3 * kLength + 8 * kRounds; // a sender's: written, sent, read, and what atomics found
    for (uint32_t seed = 0; seed < 16; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        const bool is_mapped = seed % 2 == 1;
        Rig rig;
        Library &hub = rig.start(rig.here, 8 + kSenders * kArea, kTenant, is_mapped);
        const uint64_t first = hub.word_at(0);
        std::vector<Library *> libraries{&hub};
        std::vector<Connection> pairs;
        for (uint32_t index = 0; index < kSenders; ++index) {
            Shard &host = index < seed / 2 % 4 ? rig.there : rig.here;
            Library &sender = *libraries.emplace_back(&rig.start(host, kArea, kTenant, is_mapped));
            const Connection pair = pairs.emplace_back(rig.connect(sender, hub));
            if (is_mapped) {
                map_memory(host, sender);
            }
            const uint32_t area = 8 + index * kArea;
            for (uint32_t round = 0; round < kRounds; ++round) {
                pair.to.post_receive(area + kLength, kLength);
                pair.from.post({IBV_WR_RDMA_WRITE, kLength, round, area});
                pair.from.post({IBV_WR_SEND, kLength, kLength - round});
                pair.from.post({IBV_WR_RDMA_READ, kLength, 2 * kLength, area + 2 * kLength});
                pair.from.post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                                .length = 8,
                                .local = 3 * kLength + 8 * round,
                                .operands = {1, 0}});
            }
        }
        if (is_mapped) {
            map_memory(rig.here, hub);
        }
        rig.each_step = [&] {
            Library &any = *libraries[random() % libraries.size()];
            any.stopped = random() % 40 == 0 ? !any.stopped : any.stopped;
            if (random() % 150 == 0) {
                rig.join_hosts();
            }
        };
        for (uint32_t index = 0; index < kSenders; ++index) {
            const auto [from, to] = pairs[index];
            const uint32_t area = 8 + index * kArea;
            REQUIRE(rig.time_to_complete(from, 4 * kRounds, 500 * kMicrosecond) != kNever);
            CHECK(all_succeeded(to.received, kRounds));
            CHECK(same_bytes(from.node, kRounds - 1, hub, area, kLength));
            CHECK(same_bytes(from.node, kLength - (kRounds - 1), hub, area + kLength, kLength));
            CHECK(same_bytes(from.node, 2 * kLength, hub, area + 2 * kLength, kLength));
        }
        CHECK(hub.word_at(0) == first + kSenders * kRounds);
    }
}

TEST_CASE("a requester does not wait for ever for a peer that has gone") {
    for (const bool is_remote : {false, true}) {
        Rig rig;
        Shard &far = is_remote ? rig.there : rig.here;
        Library &sender = rig.start(rig.here, 8);
        Library &receiver = rig.start(far, 8);
        const Connection pair = rig.connect(sender, receiver);
        receiver.stopped = true;
        pair.from.post({IBV_WR_RDMA_WRITE, 8});
        rig.run_for(kMillisecond);
        SUBCASE("with its process") {
            far.close_client(receiver.id);
        }
        SUBCASE("with its QP") {
            far.forwarding().remove_route(far.client(receiver.id), pair.to.qpn);
        }
        rig.run_for(1000 * kMillisecond, 5 * kMillisecond);
        CHECK(pair.from.sent.at(0).status == IBV_WC_RETRY_EXC_ERR);
    }
}

TEST_CASE("what a process has acknowledged stays so when it exits at once") {
    Rig rig;
    Library &receiver = rig.start(rig.here, 8);
    const Connection pair = rig.connect(rig.start(rig.there, 8), receiver);
    pair.to.post_receive(0, 8);
    pair.from.post({IBV_WR_SEND, 8});
    for (int steps = 0; steps < 100 && pair.to.received.empty(); ++steps) {
        rig.step();
    }
    rig.here.close_client(receiver.id);
    CHECK(rig.time_to_complete(pair.from, 1) != kNever);
}

TEST_CASE("a WRITE succeeds if its target is killed between its last byte and the acknowledgement") {
    for (const uint32_t length : {8U, 100'000U}) {
        Rig rig;
        Library &sender = rig.start(rig.there, length);
        Library &target = rig.start(rig.here, length);
        const Connection pair = rig.connect(sender, target);
        target.stopped = true;
        pair.from.post({IBV_WR_RDMA_WRITE, length});
        rig.run_for(kMillisecond);
        target.drain([&](const vw_packet &packet, const uint8_t *payload) { target.take(packet, payload); });
        REQUIRE(same_bytes(sender, 0, target, 0, length));
        pair.from.post({IBV_WR_RDMA_WRITE, 8});
        rig.here.close_client(target.id);
        rig.run_for(1000 * kMillisecond, 5 * kMillisecond);
        CHECK(pair.from.sent.at(0).status == IBV_WC_SUCCESS);
        CHECK(pair.from.sent.at(1).status == IBV_WC_RETRY_EXC_ERR);
    }
}

TEST_CASE("a process whose ring is full still hears of the first request whose buffer the switch refused") {
    Rig rig;
    Library &sender = rig.start(rig.here, 8, kTenant, true);
    const Connection pair = rig.connect(sender, rig.start(rig.here, 8));
    pair.from.carriage = VW_REFERENCED; // but the switch knows no region
    Port &port = rig.here.client(sender.id).port;
    for (const vw_packet filler = forged(pair.from, VW_VOID); port.has_room(filler);) {
        port.write(filler, nullptr);
    }
    post_many(pair.from, 2, {IBV_WR_RDMA_READ, 8});
    sender.work();
    rig.run_for(kMillisecond);
    CHECK(pair.from.sent.at(0).status == IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("a flushed request sends nothing from the buffer that its program has got back") {
    Rig rig;
    Library &sender = rig.start(rig.here, kChunk, kTenant, true);
    Library &target = rig.start(rig.here, kChunk);
    const Connection pair = rig.connect(sender, target);
    map_memory(rig.here, sender);
    const uint64_t before = target.word_at(0);
    pair.from.post({IBV_WR_RDMA_WRITE, kChunk});
    sender.work();
    sender.shared.board.qps[pair.from.qpn] = IBV_QPS_ERR;
    rig.run_for(kMillisecond);
    CHECK(target.word_at(0) == before);
}

TEST_CASE("a QP hears only its peer") {
    Rig rig;
    Library &victim = rig.start(rig.here, 8);
    Library &stranger = rig.start(rig.here, 8);
    const Connection pair = rig.connect(rig.start(rig.here, 8), victim);
    const uint64_t before = victim.word_at(0);
    Qp &uninvited = stranger.connect(rig.here, 100, IBV_QPT_RC, {victim.id}, pair.to.qpn);
    uninvited.post({IBV_WR_RDMA_WRITE, 8});
    stranger.forge(forged(pair.from, VW_WRITE, 8));
    rig.run_for(1000 * kMillisecond, 5 * kMillisecond);
    CHECK(victim.word_at(0) == before);
    CHECK(uninvited.sent.at(0).status == IBV_WC_RETRY_EXC_ERR);
}

} // namespace verbway::test
