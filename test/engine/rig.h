// Two hosts' shards on a simulated clock, with a real link between them on a socket pair.
#pragma once

#include "engine/link/link.h"
#include "engine/link/tcp_stream.h"
#include "library.h"

namespace verbway::test {

inline constexpr TenantId kTenant = 1; // the link's
inline constexpr LinkId kLink = 1;

struct Connection {
    Qp &from;
    Qp &to;
};

class Rig final : public Surroundings {
public:
    Rig() {
        for (Shard *shard : {&here, &there}) {
            shard->forwarding().set_link(kLink,
                                         std::make_unique<link::Link>(*shard, shard->forwarding(), kLink, kTenant));
        }
        join_hosts();
        step();
    }

    void report(Event event) override { reports.push_back(std::move(event)); }
    [[nodiscard]] size_t reported(Event::Kind kind) const { return std::ranges::count(reports, kind, &Event::kind); }

    // Gives the link a new connection. What was on the old one is lost.
    void join_hosts() {
        int sockets[2];
        checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), "create a socket pair");
        for (Shard *shard : {&here, &there}) {
            static_cast<link::Link *>(shard->forwarding().link(kLink))
                ->connect(std::make_unique<link::TcpStream>(*shard, Descriptor(sockets[shard == &there])));
        }
    }

    Library &start(Shard &host, size_t bytes, TenantId tenant = kTenant, bool mapped = false) {
        Library &library = libraries_.emplace_back(now, tenant, libraries_.size() + 1, bytes);
        hosts_.push_back(&host);
        library.open(host, mapped);
        return library;
    }

    Connection connect(Library &from, Library &to, ibv_qp_type type = IBV_QPT_RC) {
        const LinkId link = &host_of(from) == &host_of(to) ? kThisHost : kLink;
        const uint32_t qpn = last_qpn_ += 2;
        if (type == IBV_QPT_UD) {
            host_of(from).client(from.id).address_handles[to.id] = {kPd, {{to.id, link}}};
        }
        const Connection pair{from.connect(host_of(from), qpn, type, {to.id, link}, qpn + 1),
                              to.connect(host_of(to), qpn + 1, type, {from.id, link}, qpn)};
        step(); // for the word that the routes are there
        step();
        return pair;
    }

    // A round of each engine, then a turn of each process.
    void step(Nanoseconds elapsed = 100 * kMicrosecond) {
        now += elapsed;
        for (Shard *shard : {&here, &there}) {
            if (shard != frozen) {
                shard->set_time(now);
                shard->poll();
                shard->run_round();
            }
        }
        for (Library &library : libraries_) {
            if (!library.stopped) {
                library.serve();
            }
        }
        if (each_step) {
            each_step();
        }
    }

    // The time until the QP has that many completions, or kNever.
    Nanoseconds time_to_complete(const Qp &qp, size_t count, Nanoseconds pace = 100 * kMicrosecond) {
        const Nanoseconds start = now;
        for (int steps = 0; steps < 20'000 && qp.sent.size() < count; ++steps) {
            step(pace);
        }
        return all_succeeded(qp.sent, count) ? now - start : kNever;
    }

    void run_for(Nanoseconds time, Nanoseconds pace = 100 * kMicrosecond) {
        for (const Nanoseconds end = now + time; now < end;) {
            step(pace);
        }
    }

    Nanoseconds now = 1000 * kMillisecond;
    std::vector<Event> reports;
    std::function<void()> each_step;
    Shard *frozen = nullptr; // gets no rounds, so that the link to it stalls

private:
    Shard &host_of(const Library &library) { return *hosts_[library.id - 1]; }

    std::deque<Library> libraries_;
    std::vector<Shard *> hosts_;
    uint32_t last_qpn_ = 0;

public:
    Shard here{*this, now};
    Shard there{*this, now};
};

inline void post_many(Qp &qp, size_t count, const Work &work) {
    while (count-- != 0) {
        qp.post(work);
    }
}

// A packet of the QP for Library::forge, that is a whole message.
inline vw_packet forged(const Qp &qp, uint8_t type, uint32_t bytes = 0, uint32_t psn = 0) {
    vw_packet packet = vw_qp_packet(&qp, type, psn);
    packet.message_bytes = bytes;
    packet.payload_bytes = type == VW_READ ? 0 : bytes;
    packet.key = kKey;
    packet.address = kBase;
    return packet;
}

} // namespace verbway::test
