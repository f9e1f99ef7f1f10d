// A link's stripes, on socket pairs. Each host's shard runs its own pumps here; test/links has them on other threads.
#include <doctest/doctest.h>

#include "rig.h"

namespace verbway::test {

namespace {

constexpr uint32_t kChunks = 48;

link::Link &link_of(Shard &shard) {
    return *static_cast<link::Link *>(shard.forwarding().link(kLink));
}

struct Striped {
    Striped() {
        rig.join_hosts();
        link_of(rig.here).pace(rig.here.network(), 1);
        rig.run_for(kMillisecond);
    }

    // Adds the sending end, and gives the other's socket.
    Descriptor add_outgoing(link::StripeId id) {
        int sockets[2];
        checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), "create a socket pair");
        add(rig.here, id, Descriptor(sockets[0]));
        return Descriptor(sockets[1]);
    }

    void add(Shard &shard, link::StripeId id, Descriptor socket) {
        const auto conduit = std::make_shared<link::Conduit>(&shard == &rig.here);
        link::Pump::start(shard.pumps(), shard, std::make_unique<link::TcpStream>(shard, std::move(socket)), conduit);
        link_of(shard).add_stripe(id, conduit);
    }

    // A long WRITE, and then a short one over its start that must not overtake it.
    void write() {
        pair.from.post({IBV_WR_RDMA_WRITE, kChunks * kChunk});
        pair.from.post({IBV_WR_RDMA_WRITE, 8});
    }

    [[nodiscard]] bool arrives(size_t writes = 2) {
        return rig.time_to_complete(pair.from, writes) != kNever &&
               same_bytes(pair.from.node, 0, pair.to.node, 0, kChunks * kChunk);
    }

    Rig rig;
    Connection pair = rig.connect(rig.start(rig.here, kChunks *kChunk), rig.start(rig.there, kChunks *kChunk));
};

} // namespace

TEST_CASE("a link waits for the slowest of its stripes, and sends nothing twice") {
    Striped striped;
    striped.add(striped.rig.there, 1, striped.add_outgoing(1));
    Descriptor late = striped.add_outgoing(2);
    striped.write();
    striped.rig.run_for(50 * kMillisecond);
    CHECK(striped.pair.from.sent.empty());
    striped.add(striped.rig.there, 2, std::move(late));
    CHECK(striped.arrives());
    CHECK(striped.rig.here.counters().endpoints[0].counters.retransmissions == 0);
    CHECK(striped.rig.reported(Event::Kind::kLinkDown) == 0);
}

TEST_CASE("a stripe that breaks ends the link's connection, and the next one delivers what it lost") {
    Striped striped;
    std::optional<Descriptor> broken = striped.add_outgoing(1);
    striped.write();
    striped.rig.run_for(5 * kMillisecond);
    broken.reset();
    striped.rig.run_for(5 * kMillisecond);
    CHECK(striped.rig.reported(Event::Kind::kLinkDown) == 2);
    CHECK(striped.rig.here.pumps().empty());
    striped.rig.join_hosts();
    CHECK(striped.arrives());
}

TEST_CASE("a busy link asks for stripes once, gives them up when idle, and asks again") {
    Striped striped;
    const auto stream = [&](size_t rounds) {
        for (size_t round = 0; round < 6; ++round) {
            striped.write();
        }
        CHECK(striped.arrives(12 * rounds));
        CHECK(striped.rig.reported(Event::Kind::kLinkBusy) == rounds);
    };
    stream(1);
    striped.add(striped.rig.there, 1, striped.add_outgoing(1));
    striped.rig.run_for(9'000 * kMillisecond, 50 * kMillisecond);
    CHECK(striped.rig.there.pumps().size() == 1);
    striped.rig.run_for(2'000 * kMillisecond, 50 * kMillisecond);
    CHECK(striped.rig.here.pumps().size() + striped.rig.there.pumps().size() == 0);
    stream(2);
    CHECK(striped.rig.reported(Event::Kind::kLinkDown) == 0);
}

} // namespace verbway::test
