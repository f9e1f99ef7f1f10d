// A link brings datagrams only from the senders that the router has named for it.
#include <doctest/doctest.h>

#include "rig.h"

namespace verbway::test {

namespace {

constexpr Gid kAddress{}; // what the rig's address handles have
constexpr Gid kOtherAddress{1};

struct Datagrams {
    Rig rig;
    Library &sender = rig.start(rig.here, VW_MTU_BYTES);
    Library &receiver = rig.start(rig.there, VW_GRH_BYTES + VW_MTU_BYTES);
    const Connection pair = rig.connect(sender, receiver, IBV_QPT_UD);

    void allow(LinkId link, std::vector<RemoteSender> senders) {
        rig.there.forwarding().senders.set(link, {std::move(senders), true});
    }
    void send(size_t count) {
        for (size_t index = 0; index < count; ++index) {
            pair.to.post_receive(0, VW_GRH_BYTES + VW_MTU_BYTES);
            pair.from.post({.opcode = IBV_WR_SEND,
                            .length = VW_MTU_BYTES,
                            .key = kQkey,
                            .address_handle = receiver.id,
                            .remote_qpn = pair.to.qpn});
        }
        rig.run_for(20 * kMillisecond);
    }
    void wait_out() { rig.run_for(2 * Senders::kPatience, 100 * kMillisecond); }
    uint64_t dropped() { return rig.there.forwarding().endpoints.at(receiver.id).counters.datagrams_dropped; }
};

} // namespace

TEST_CASE_FIXTURE(Datagrams, "a datagram passes only with the endpoint, the address and the link of a sender") {
    SUBCASE("no sender") {
        allow(kLink, {});
    }
    SUBCASE("another endpoint") {
        allow(kLink, {{sender.id + 100, kAddress}});
    }
    SUBCASE("another address") {
        allow(kLink, {{sender.id, kOtherAddress}});
    }
    SUBCASE("another host") {
        allow(kLink, {});
        allow(kLink + 1, {{sender.id, kAddress}});
    }
    send(3);
    wait_out();
    CHECK(pair.to.received.empty());
    CHECK(dropped() == 3);

    allow(kLink, {{sender.id, kOtherAddress}, {sender.id, kAddress}});
    send(1);
    CHECK(all_succeeded(pair.to.received, 1));
    CHECK(same_bytes(sender, 0, receiver, VW_GRH_BYTES, VW_MTU_BYTES));
}

TEST_CASE_FIXTURE(Datagrams, "datagrams that outrun the news of their sender wait for it, up to a bound") {
    allow(kLink, {});
    send(100);
    CHECK(pair.to.received.empty());
    allow(kLink, {{sender.id, kAddress}});
    rig.run_for(20 * kMillisecond);
    const size_t kept = pair.to.received.size();
    CHECK(kept > 50);
    CHECK(kept <= Senders::kMostWaitingBytes / VW_MTU_BYTES);
    CHECK(kept + dropped() == 100);
}

TEST_CASE_FIXTURE(Datagrams, "a link from another tenant brings nothing for a group") {
    Frame frame{{}, sender.id, 0};
    frame.packet.destination_qpn = VW_MULTICAST_QPN;
    const std::array<uint8_t, sizeof(vw_envelope)> envelope{};
    Senders &senders = rig.there.forwarding().senders;
    for (const bool same_tenant : {true, false}) {
        senders.set(kLink, {{{sender.id, kAddress}}, same_tenant});
        CHECK(senders.allows(kLink, frame, envelope.data()) == same_tenant);
    }
}

} // namespace verbway::test
