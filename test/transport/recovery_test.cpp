// Loss, going back, RNR, and what the switch tells a requester.
#include <doctest/doctest.h>

#include <random>

#include "wire.h"

namespace verbway::test {

namespace {

using Psns = std::vector<uint32_t>;
constexpr uint64_t kTimeout = uint64_t{8192} << 12;
constexpr uint64_t kRnrTime = 1'280'000;

Work add_one(uint32_t local) {
    return {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .local = local, .operands = {1, 0}};
}

// Random requests from one QP to its peer, and what they must leave in both memories.
class Traffic {
public:
    static constexpr uint32_t kRequests = 60;
    // A node's memory: the counter, bytes that never change, the target of all WRITEs, then one slot a request.
    static constexpr uint32_t kLongest = 2 * kChunk + 8;
    static constexpr uint32_t kSource = 8;
    static constexpr uint32_t kWritten = kSource + 2 * kLongest;
    static constexpr uint32_t kSlots = kWritten + 2 * kLongest;
    static constexpr uint32_t kBytes = kSlots + 24 * kLongest;

    Traffic(std::mt19937 &random, Qp &from, Qp &to, std::vector<uint8_t> &own, std::vector<uint8_t> &peers,
            uint32_t slot)
        : from_(from), to_(to) {
        auto &counter = *reinterpret_cast<uint64_t *>(peers.data());
        for (uint32_t index = 0; index < kRequests; ++index) {
            const uint32_t length = random() % (index % 6 == 0 ? kLongest : 200);
            const uint32_t source = kSource + random() % kLongest;
            const uint32_t target = kWritten + random() % 100;
            switch (random() % 5) {
            case 0:
                works_.push_back({IBV_WR_SEND, length, source});
                receives_.emplace_back(slot, length);
                std::copy_n(&own[source], length, &peers[slot]);
                break;
            case 1:
                receives_.emplace_back(0, 0);
                works_.push_back({IBV_WR_RDMA_WRITE_WITH_IMM, length, source, target});
                std::copy_n(&own[source], length, &peers[target]);
                break;
            case 2:
                works_.push_back({IBV_WR_RDMA_WRITE, length, source, target});
                std::copy_n(&own[source], length, &peers[target]);
                break;
            case 3:
                works_.push_back({IBV_WR_RDMA_READ, length, slot, source});
                std::copy_n(&peers[source], length, &own[slot]);
                break;
            default:
                works_.push_back(add_one(slot));
                std::copy_n(peers.data(), sizeof counter, &own[slot]);
                ++counter;
            }
            slot += length + sizeof counter;
        }
    }

    void post_some(std::mt19937 &random) {
        for (auto count = random() % 8; count != 0 && posted_ < works_.size(); --count) {
            from_.post(works_[posted_++]);
        }
        if (random() % 3 == 0 && offered_ < receives_.size()) {
            const auto [offset, length] = receives_[offered_++];
            to_.post_receive(offset, length);
        }
    }
    [[nodiscard]] bool ended() const { return from_.sent.size() == kRequests; }
    [[nodiscard]] bool succeeded() const {
        return all_succeeded(from_.sent, kRequests) && all_succeeded(to_.received, receives_.size());
    }

private:
    Qp &from_;
    Qp &to_;
    std::vector<Work> works_;
    std::vector<std::pair<uint32_t, uint32_t>> receives_;
    size_t posted_ = 0;
    size_t offered_ = 0;
};

} // namespace

TEST_CASE("a gap makes the requester go back at once") {
    Wire wire;
    wire.lose_once(VW_SEND, 1);
    wire.b.post_receive(0, 4 * kChunk);
    wire.a.post({IBV_WR_SEND, 4 * kChunk});
    wire.settle();
    CHECK((wire.psns(VW_SEND) == Psns{0, 1, 2, 3, 1, 2, 3}));
    CHECK((wire.psns(VW_NAK) == Psns{1}));
    CHECK(all_succeeded(wire.b.received, 1));
    CHECK(same_bytes(wire.here, 0, wire.there, 0, 4 * kChunk));
}

TEST_CASE("a lost last packet or answer is made good after one timeout, and nothing runs twice") {
    for (const auto &lost : {std::pair{VW_SEND, 2}, {VW_ACK, 3}, {VW_RESPONSE, 0}, {VW_RESPONSE, 1}}) {
        INFO("lost: ", int{lost.first});
        Wire wire;
        const uint64_t first = wire.there.word_at(0);
        wire.lose_once(lost.first, lost.second);
        wire.b.post_receive(64, 8);
        wire.b.post_receive(72, 8);
        wire.a.post(add_one(0));
        wire.a.post({IBV_WR_RDMA_READ, 8, 8, 8});
        wire.a.post({IBV_WR_SEND, 8, 16});
        wire.run_for(kTimeout - 1);
        CHECK(wire.a.sent.size() < 3);
        wire.run_for(1);
        CHECK(all_succeeded(wire.a.sent, 3));
        CHECK(all_succeeded(wire.b.received, 1));
        CHECK(wire.here.word_at(0) == first);
        CHECK(wire.there.word_at(0) == first + 1);
        CHECK(same_bytes(wire.here, 8, wire.there, 8, 8));
    }
}

TEST_CASE("a packet that comes twice acts once") {
    Wire wire;
    const uint64_t first = wire.there.word_at(0);
    wire.b.post_receive(64, 8);
    wire.b.post_receive(72, 8);
    wire.a.post({IBV_WR_SEND, 8});
    wire.a.post(add_one(0));
    for (WiredNode *node : {&wire.here, &wire.there}) {
        node->work();
        const std::deque<Packet> copies = node->out;
        node->out.insert(node->out.end(), copies.begin(), copies.end());
        wire.carry(*node);
    }
    wire.settle();
    CHECK(all_succeeded(wire.a.sent, 2));
    CHECK(all_succeeded(wire.b.received, 1));
    CHECK(wire.there.word_at(0) == first + 1);
}

TEST_CASE("a request that is never answered fails after retry_cnt more tries") {
    for (const uint8_t retries : {0, 3, 7}) {
        Wire wire;
        SUBCASE("because it is lost") {
            wire.loses = [](const vw_packet &) { return true; };
        }
        SUBCASE("because the peer is in ERR") {
            wire.b.move_to(IBV_QPS_ERR);
        }
        SUBCASE("because the peer expects a later number") {
            wire.b.connect(wire.a.qpn, 1000);
        }
        SUBCASE("because the peer expects an earlier number") {
            wire.a.connect(wire.b.qpn, 1000);
        }
        wire.a.attributes.retry_cnt = retries;
        wire.a.post({IBV_WR_RDMA_WRITE, 8});
        wire.run_for((retries + 1) * kTimeout - 1);
        CHECK(wire.a.sent.empty());
        wire.run_for(1);
        CHECK(wire.a.sent.at(0).status == IBV_WC_RETRY_EXC_ERR);
        CHECK(wire.psns(VW_WRITE).size() == retries + 1U);
    }
}

TEST_CASE("silence ends no connection, and RESEND brings back what is unanswered") {
    Wire wire;
    wire.a.attributes.retry_cnt = 0;
    wire.reports_loss = false;
    wire.lose_once(VW_WRITE, 1);
    wire.a.post({IBV_WR_RDMA_WRITE, 2 * kChunk});
    wire.run_for(3'600'000 * kMs);
    CHECK(wire.a.sent.empty());
    tell(wire.a, VW_NAK_LOST);
    tell(wire.a, VW_NAK_RESEND);
    wire.run_for(1000 * kMs);
    CHECK((wire.psns(VW_WRITE) == Psns{0, 1, 1}));
    CHECK(all_succeeded(wire.a.sent, 1));
}

TEST_CASE("CREDIT makes the requester go back with half as much in flight, and uses no retry") {
    Wire wire(IBV_QPT_RC, size_t{40} * kChunk);
    wire.a.attributes.retry_cnt = 0;
    wire.a.post({IBV_WR_RDMA_WRITE, 40 * kChunk});
    wire.here.work();
    const size_t in_flight = std::exchange(wire.here.out, {}).size();
    CHECK(in_flight == VW_SWITCH_WINDOW_BYTES / kChunk);
    tell(wire.a, VW_NAK_CREDIT, 0);
    wire.here.work();
    CHECK(wire.here.out.size() == in_flight / 2);
    CHECK((wire.here.out.at(0).header.flags & VW_RESTART) != 0);
    wire.settle();
    CHECK(all_succeeded(wire.a.sent, 1));
    CHECK((wire.here.memory == wire.there.memory));
}

TEST_CASE("without a receive the requester waits the RNR time between tries") {
    Wire wire;
    wire.a.attributes.rnr_retry = 2;
    wire.a.post({IBV_WR_SEND, 8});
    wire.run_for(2 * kRnrTime - 1);
    CHECK(wire.psns(VW_SEND).size() == 2);
    SUBCASE("and fails when they run out") {
        wire.run_for(1);
        CHECK(wire.a.sent.at(0).status == IBV_WC_RNR_RETRY_EXC_ERR);
        CHECK(wire.b.state == IBV_QPS_RTS);
    }
    SUBCASE("for ever, if it has 7") {
        wire.a.attributes.rnr_retry = 7;
        wire.run_for(1000 * kRnrTime);
        CHECK(wire.a.sent.empty());
    }
    SUBCASE("but not once one is posted") {
        wire.b.post_receive(0, 8);
        wire.settle();
        CHECK(all_succeeded(wire.a.sent, 1));
    }
}

TEST_CASE("the switch's refusal of a request's buffer says nothing of those before it") {
    Wire wire;
    wire.a.post({IBV_WR_SEND, 8});
    wire.a.post({IBV_WR_RDMA_WRITE, 8});
    wire.here.work();
    wire.here.out.pop_back();
    tell(wire.a, VW_NAK_STATUS, 1, IBV_WC_LOC_PROT_ERR);
    wire.settle();
    CHECK(wire.a.sent.empty());
    wire.b.post_receive(0, 8);
    wire.settle();
    CHECK(all_succeeded(wire.b.received, 1));
    CHECK(wire.a.sent.at(0).status == IBV_WC_SUCCESS);
    CHECK(wire.a.sent.at(1).status == IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("UC drops the message that lost a chunk or found no receive, and goes on") {
    Wire wire(IBV_QPT_UC);
    wire.a.post({IBV_WR_SEND, 8});
    wire.settle();
    wire.lose_once(VW_SEND, 2);
    wire.b.post_receive(0, 3 * kChunk);
    wire.a.post({IBV_WR_SEND, 3 * kChunk});
    wire.a.post({IBV_WR_SEND, 2 * kChunk, 100});
    wire.settle();
    CHECK(all_succeeded(wire.a.sent, 3));
    REQUIRE(all_succeeded(wire.b.received, 1));
    CHECK(wire.b.received[0].byte_length == 2 * kChunk);
    CHECK(same_bytes(wire.here, 100, wire.there, 0, 2 * kChunk));
}

TEST_CASE("UC goes on without a silent peer, and late CREDIT makes it send nothing twice") {
    Wire wire(IBV_QPT_UC);
    wire.reports_loss = false;
    wire.lose_once(VW_SEND, 0);
    wire.a.post({IBV_WR_SEND, 8});
    wire.run_for(1000 * kMs);
    CHECK(all_succeeded(wire.a.sent, 1));
    wire.b.post_receive(0, 8);
    wire.b.post_receive(8, 8);
    wire.a.post({IBV_WR_SEND, 8});
    wire.carry(wire.here);
    tell(wire.a, VW_NAK_CREDIT, 0);
    wire.settle();
    CHECK(all_succeeded(wire.a.sent, 2));
    CHECK(all_succeeded(wire.b.received, 1));
}

TEST_CASE("on a lossy, cramped wire every request acts exactly once, in order, in both directions") {
    for (uint32_t seed = 0; seed < 60; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        Wire wire(IBV_QPT_RC, Traffic::kBytes);
        for (Qp *qp : {&wire.a, &wire.b}) {
            vw_requester &requester = qp->requester;
            requester.acked = requester.sent = requester.highest_sent = requester.posted_psn = qp->responder.expected =
                UINT32_MAX - seed; // so that the numbers wrap
        }
        std::vector<uint8_t> here = wire.here.memory;
        std::vector<uint8_t> there = wire.there.memory;
        Traffic forth(random, wire.a, wire.b, here, there, Traffic::kSlots);
        Traffic back(random, wire.b, wire.a, there, here, Traffic::kSlots + 12 * Traffic::kLongest);
        wire.loses = [&](const vw_packet &) { return random() % 100 < seed % 8; };
        for (int step = 0; step < 20'000 && !(forth.ended() && back.ended()); ++step) {
            wire.now += random() % (2 * kMs);
            for (WiredNode *node : {&wire.here, &wire.there}) {
                (node == &wire.here ? forth : back).post_some(random);
                node->room = random() % 40;
                wire.carry(*node, random() % 30);
                if (Qp &qp = node->qps.front(); seed % 2 == 0 && random() % 50 == 0) {
                    tell(qp, random() % 2 == 0 ? VW_NAK_RESEND : VW_NAK_CREDIT, qp.requester.acked + random() % 4);
                }
            }
        }
        REQUIRE(forth.succeeded());
        REQUIRE(back.succeeded());
        REQUIRE((wire.here.memory == here));
        REQUIRE((wire.there.memory == there));
    }
}

} // namespace verbway::test
