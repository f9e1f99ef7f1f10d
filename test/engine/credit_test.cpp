// Flow control on links, over simulated paths.
#include <doctest/doctest.h>

#include <random>

#include "path.h"

namespace verbway::test {

namespace {

constexpr uint32_t kMebibyte = 1 << 20;
constexpr double kMegabit = 1.25e-4; // a second, in bytes a nanosecond
constexpr std::array<uint8_t, 2> kBothWays{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};

std::vector<Connection> connect_many(Rig &rig, Library &from, Library &to, size_t count) {
    std::vector<Connection> pairs;
    while (pairs.size() < count) {
        pairs.push_back(rig.connect(from, to));
    }
    return pairs;
}

// The share of the path's rate that the QPs reach in that time.
double use_of_path(Rig &rig, const Path &path, double rate, const std::vector<Connection> &pairs, const Work &work,
                   Nanoseconds time, Nanoseconds pace) {
    const uint64_t before = path.bytes_sent;
    for (const Nanoseconds end = rig.now + time; rig.now < end; rig.step(pace)) {
        for (const Connection &pair : pairs) {
            post_many(pair.from, 32 - pair.from.outstanding(), work);
        }
    }
    return static_cast<double>(path.bytes_sent - before) / (rate * static_cast<double>(time));
}

} // namespace

TEST_CASE("link: one QP fills a long path, also after it has become longer") {
    for (const uint8_t opcode : kBothWays) {
        CAPTURE(int{opcode});
        constexpr double kRate = 1000 * kMegabit; // 6 MB in a round trip
        Rig rig;
        Path path(rig, kRate, 50 * kMillisecond);
        const auto pairs = connect_many(rig, rig.start(rig.here, kMebibyte), rig.start(rig.there, kMebibyte), 1);
        const auto use_for = [&](Nanoseconds time) {
            return use_of_path(rig, path, kRate, pairs, {opcode, kMebibyte}, time, kMillisecond / 2);
        };
        use_for(700 * kMillisecond);
        CHECK(use_for(300 * kMillisecond) > 0.9);

        path.round_trip *= 3;
        rig.run_for(10'000 * kMillisecond, 20 * kMillisecond);
        // An idle link is silent, so it learns the new distance in use: three round trips, and then the doubling.
        use_for(2800 * kMillisecond);
        CHECK(use_for(300 * kMillisecond) > 0.9);
    }
}

TEST_CASE("link: many QPs fill a slow path in turn, send nothing twice, and let a small message pass") {
    for (const uint8_t opcode : kBothWays) {
        CAPTURE(int{opcode});
        constexpr double kRate = 100 * kMegabit;
        Rig rig;
        Path path(rig, kRate, kMillisecond);
        Library &near = rig.start(rig.here, kChunk);
        Library &far = rig.start(rig.there, kChunk);
        const auto pairs = connect_many(rig, near, far, 100);
        Qp &bystander = rig.connect(near, far).from;
        const auto use_for = [&](Nanoseconds time) {
            return use_of_path(rig, path, kRate, pairs, {opcode, kChunk}, time, kMillisecond / 2);
        };
        use_for(500 * kMillisecond);
        CHECK(use_for(1000 * kMillisecond) == doctest::Approx(1).epsilon(0.05));
        CHECK(std::ranges::none_of(pairs, [](const Connection &pair) { return pair.from.sent.empty(); }));

        bystander.post({opcode, 64});
        CHECK(rig.time_to_complete(bystander, 1) < 50 * kMillisecond); // 6.5 MB are waiting, for 500 ms
        CHECK(rig.here.forwarding().endpoints.at(near.id).counters.retransmissions == 0);
    }
}

TEST_CASE("link: QPs that keep sending small messages do not starve those that were refused") {
    constexpr double kRate = 10 * kMegabit;
    Rig rig;
    Path path(rig, kRate, kMillisecond);
    const auto pairs = connect_many(rig, rig.start(rig.here, kChunk), rig.start(rig.there, kChunk), 100);
    // A turn may take the 64 KiB that one report frees, which makes 5 s for all. The rest is for the first window.
    use_of_path(rig, path, kRate, pairs, {IBV_WR_RDMA_WRITE, 2048}, 8000 * kMillisecond, 5 * kMillisecond);
    CHECK(std::ranges::none_of(pairs, [](const Connection &pair) { return pair.from.sent.empty(); }));
}

TEST_CASE("link: a QP that sends before it hears that its peer is ready repeats only what was lost") {
    for (const bool is_peer_late : {false, true}) {
        CAPTURE(is_peer_late);
        constexpr uint32_t kQpn = 900;
        Rig rig;
        const Path path(rig, 1000 * kMegabit, 10 * kMillisecond);
        Library &near = rig.start(rig.here, kChunk);
        Library &far = rig.start(rig.there, kChunk);
        Qp &early = near.connect(rig.here, kQpn, IBV_QPT_RC, {far.id, kLink}, kQpn + 1);
        early.post({IBV_WR_RDMA_WRITE, 64});
        rig.run_for((is_peer_late ? 6 : 1) * kMillisecond);
        far.connect(rig.there, kQpn + 1, IBV_QPT_RC, {near.id, kLink}, kQpn);
        CHECK(rig.time_to_complete(early, 1) < 2 * path.round_trip); // sooner than any retry timer
        CHECK(rig.here.forwarding().endpoints.at(near.id).counters.retransmissions == (is_peer_late ? 1 : 0));
    }
}

TEST_CASE("link: a stopped process is sent a bounded amount, and nothing twice") {
    for (const uint8_t opcode : kBothWays) {
        for (const bool stops_target : {false, true}) {
            CAPTURE(int{opcode});
            CAPTURE(stops_target);
            constexpr uint32_t kQps = 300;
            Rig rig;
            Path path(rig, 10'000 * kMegabit, 100 * kMicrosecond);
            Library &near = rig.start(rig.here, kChunk);
            Library &far = rig.start(rig.there, kChunk);
            const auto pairs = connect_many(rig, near, far, kQps);
            Qp &bystander = rig.connect(rig.start(rig.here, kChunk), rig.start(rig.there, kChunk)).from;
            for (const Connection &pair : pairs) {
                pair.from.post({opcode, kChunk});
            }
            near.work();
            Library &stopped = stops_target ? far : near;
            stopped.stopped = true;
            rig.run_for(50 * kMillisecond);
            post_many(bystander, 10, {opcode, kChunk});
            CHECK(rig.time_to_complete(bystander, 10) < 1000 * kMillisecond);
            CHECK(path.bytes_sent < 14 * kMebibyte);

            stopped.stopped = false;
            for (const Connection &pair : pairs) {
                REQUIRE(rig.time_to_complete(pair.from, 1) != kNever);
            }
            CHECK(path.bytes_sent < (kQps + 12) * kChunk);
            CHECK((near.memory == far.memory));
        }
    }
}

TEST_CASE("link: what finds no receive crosses once, and is delivered only while its requester still tries") {
    constexpr uint32_t kLength = 3 * kChunk;
    Rig rig;
    Path path(rig, 10'000 * kMegabit, 100 * kMicrosecond);
    Library &near = rig.start(rig.here, 3 * kLength);
    Library &far = rig.start(rig.there, 3 * kLength);
    const Connection pair = rig.connect(near, far);
    pair.from.post({IBV_WR_SEND, kLength});
    pair.from.post({IBV_WR_RDMA_READ, kLength, 2 * kLength});
    pair.from.post({IBV_WR_SEND, kLength, kLength});
    SUBCASE("for ever") {
        for (const uint32_t index : {0U, 1U}) {
            rig.run_for(20 * kMillisecond);
            CHECK(pair.from.sent.size() == 2 * index);
            pair.to.post_receive(index * kLength, kLength);
        }
        CHECK(rig.time_to_complete(pair.from, 3) < 2 * kMillisecond);
        CHECK(same_bytes(near, 0, far, 0, 2 * kLength));
        CHECK(same_bytes(near, 0, near, 2 * kLength, kLength));
        CHECK(path.bytes_sent < 3 * kLength + kChunk / 2);
    }
    SUBCASE("twice more") {
        pair.from.attributes.rnr_retry = 2;
        rig.run_for(20 * kMillisecond);
        CHECK(pair.from.sent.at(0).status == IBV_WC_RNR_RETRY_EXC_ERR);
        pair.to.post_receive(0, kLength);
        rig.run_for(20 * kMillisecond);
        CHECK(pair.to.received.empty());
    }
}

TEST_CASE("link: receives that come late lose and repeat nothing, through pauses and broken connections") {
    constexpr uint32_t kMessages = 40;
    constexpr uint32_t kLength = 2 * kChunk + 8;
    for (uint32_t seed = 0; seed < 8; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        Rig rig;
        Library &near = rig.start(rig.here, kLength + kMessages);
        Library &far = rig.start(rig.there, kMessages * kLength);
        const auto pairs = connect_many(rig, near, far, 1 + seed);
        std::vector<uint32_t> offered(pairs.size());
        for (uint32_t index = 0; index < kMessages; ++index) {
            pairs[index % pairs.size()].from.post({IBV_WR_SEND, kLength, index});
        }
        rig.each_step = [&] {
            const uint32_t qp = random() % pairs.size();
            if (const uint32_t index = offered[qp] * pairs.size() + qp; random() % 8 == 0 && index < kMessages) {
                pairs[qp].to.post_receive(index * kLength, kLength);
                ++offered[qp];
            }
            far.stopped = random() % 30 == 0 ? !far.stopped : far.stopped;
            if (random() % 200 == 0) {
                rig.join_hosts();
            }
        };
        for (const Connection &pair : pairs) {
            REQUIRE(rig.time_to_complete(pair.from, pair.from.requester.queue.posted, kMillisecond) != kNever);
            CHECK(all_succeeded(pair.to.received, pair.from.sent.size()));
        }
        for (uint32_t index = 0; index < kMessages; ++index) {
            CHECK(same_bytes(near, index, far, index * kLength, kLength));
        }
    }
}

} // namespace verbway::test
