// An XRC initiator's turns between the legs of its target.
#include <doctest/doctest.h>

#include <random>

#include "wire.h"

extern "C" {
#include "transport/xrc.h"
}

namespace verbway::test {

namespace {

// `a` is the initiator, and SRQ numbers are indexes of `legs`.
struct XrcWire : Wire {
    XrcWire() {
        a.xrc = VW_XRC_INITIATOR;
        for (uint32_t srq = 0; srq < legs.size(); ++srq) {
            legs[srq] = &there.add_qp(vw_leg_number(b.qpn, srq));
            legs[srq]->xrc = VW_XRC_LEG;
            legs[srq]->connect(a.qpn);
        }
    }

    void add_one_through(uint32_t srq) {
        a.post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                .length = 8,
                .local = 8 * posted++,
                .immediate = srq,
                .operands = {1, 0}});
    }

    // As if that many packets had gone to the present leg.
    void skip(uint32_t packets) {
        vw_requester &requester = a.requester;
        requester.acked = requester.sent = requester.highest_sent = requester.posted_psn += packets;
    }

    // Whether each addition ran once, and in the order of posting.
    bool added_in_order() {
        bool in_order = all_succeeded(a.sent, posted) && there.word_at(0) == first + posted;
        for (uint32_t index = 0; index < posted; ++index) {
            in_order = in_order && here.word_at(size_t{8} * index) == first + index;
        }
        return in_order;
    }

    std::array<Qp *, 3> legs{};
    uint32_t posted = 0;
    uint64_t first = there.word_at(0);
};

} // namespace

TEST_CASE("XRC requests run once and in order, whichever legs they take and whatever is lost") {
    for (uint32_t seed = 0; seed < 30; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        XrcWire wire;
        wire.loses = [&](const vw_packet &) { return random() % 12 == 0; };
        for (uint32_t srq = 0; wire.posted < 100; srq = random() % 3 == 0 ? random() % wire.legs.size() : srq) {
            wire.add_one_through(srq);
        }
        wire.run_for(60'000 * kMs);
        CHECK(wire.added_in_order());
    }
}

TEST_CASE("a leg takes its next run however far the sequence numbers have gone meanwhile") {
    for (const uint32_t packets : {1U << 30, (1U << 31) + 5, UINT32_MAX - 3, UINT32_MAX - 2, UINT32_MAX}) {
        for (const bool loses_first : {false, true}) {
            CAPTURE(packets);
            XrcWire wire;
            for (const uint32_t srq : {0, 0, 0, 1}) {
                wire.add_one_through(srq);
            }
            wire.settle();
            wire.skip(packets);
            if (loses_first) {
                wire.lose_once(VW_FETCH_ADD, wire.a.requester.sent);
            }
            wire.add_one_through(0);
            wire.add_one_through(0);
            wire.run_for(1000 * kMs);
            CHECK(wire.added_in_order());
        }
    }
}

TEST_CASE("a packet left over from an earlier run does not run again") {
    XrcWire wire;
    for (const uint32_t srq : {0, 1, 0, 1, 0}) {
        wire.add_one_through(srq);
    }
    wire.settle();
    const vw_operands operands{1, 0};
    for (const vw_packet &packet : std::vector(wire.seen)) {
        if (vw_is_request(packet.type)) {
            wire.there.take(packet, reinterpret_cast<const uint8_t *>(&operands));
        }
    }
    wire.add_one_through(0);
    wire.run_for(1000 * kMs);
    CHECK(wire.added_in_order());
}

TEST_CASE("an XRC initiator carries out no request") {
    XrcWire wire;
    wire.b.post({.opcode = IBV_WR_RDMA_WRITE, .length = 64});
    wire.settle();
    CHECK(!same_bytes(wire.here, 0, wire.there, 0, 64));
}

} // namespace verbway::test
