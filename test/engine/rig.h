// Two hosts' shards on a simulated clock, joined by a wire that a test can make lossy.
#pragma once

#include <deque>
#include <functional>

#include "engine/shard.h"
#include "library.h"

namespace verbway::test {

inline constexpr TenantId kTenant = 1;
inline constexpr LinkId kLink = 1;

struct Process : Library {
    Process(Shard &host, ClientId client, uint8_t *rings, int doorbell, size_t bytes)
        : Library(rings, doorbell, bytes), shard(host), id(client) {}
    Client &client() { return shard.client(id); }

    Shard &shard;
    ClientId id; // also its endpoint's key
};

class Rig final : public Surroundings {
public:
    struct Frame {
        Shard *to;
        Packet packet;
        std::vector<uint8_t> payload;
    };

    Rig() {
        here.set_link(kLink, std::make_unique<Wire>(*this, there));
        there.set_link(kLink, std::make_unique<Wire>(*this, here));
    }

    void report(Event event) override { reports.push_back(std::move(event)); }

    // Its memory is one region, filled with a pattern of its own.
    Process &start(Shard &host, size_t bytes, bool direct = false, TenantId tenant = kTenant) {
        ClientWiring &wiring = wirings_.emplace_back(make_client_wiring());
        const auto id = static_cast<ClientId>(wirings_.size());
        Process &process =
            processes_.emplace_back(host, id, wiring.engine.bytes.get(), wiring.doorbell_for_library.get(), bytes);
        host.open_client(tenant, id, id, {wiring.engine.bytes, std::move(wiring.engine.doorbell)});
        uint64_t state = id;
        for (size_t offset = 0; offset + sizeof(state) <= bytes; offset += sizeof(state)) {
            state = state * 6364136223846793005ULL + 1;
            std::memcpy(&process.memory[offset], &state, sizeof(state));
        }
        process.client().keys.add_region(process.region(direct));
        return process;
    }

    // Makes QP n in `from` and n + 1 in `to`, and returns n.
    uint32_t connect(Process &from, Process &to, uint32_t type = IBV_QPT_RC) {
        const LinkId link = &from.shard == &to.shard ? kThisHost : kLink;
        const uint32_t qpn = last_qpn_ += 2;
        from.client().create_qp({qpn, type, kPd, 0, 1024, 1024});
        to.client().create_qp({qpn + 1, type, kPd, 0, 1024, 1024});
        from.client().qp(qpn).modify(connection_to({to.id, link}, qpn + 1));
        to.client().qp(qpn + 1).modify(connection_to({from.id, link}, qpn));
        return qpn;
    }

    void step(Nanoseconds elapsed = kMicrosecond) {
        now += elapsed;
        for (Shard *shard : {&here, &there}) {
            shard->set_time(now);
            shard->run_round();
        }
        for (const Frame &frame : std::exchange(wire, {})) {
            if (!loses || !loses(frame.packet)) {
                frame.to->receive(kTenant, frame.packet, frame.payload.data());
            }
        }
        for (Process &process : processes_) {
            process.serve();
        }
    }

    bool run_until(const std::function<bool()> &done, Nanoseconds limit = 5000 * kMillisecond,
                   Nanoseconds pace = 500 * kMicrosecond) {
        for (const Nanoseconds end = now + limit; now < end && !done();) {
            step(pace);
        }
        return done();
    }
    void run_for(Nanoseconds time) {
        run_until([] { return false; }, time);
    }
    bool completes(Process &process, size_t count) {
        return run_until([&] { return process.completions.size() >= count; });
    }

    Nanoseconds now = 1000 * kMillisecond;
    std::vector<Event> reports;
    std::vector<Frame> wire;
    std::function<bool(const Packet &)> loses;
    bool congested = false;
    Shard here{*this, now};
    Shard there{*this, now};

private:
    struct Wire final : Channel {
        Wire(Rig &owner, Shard &far_end) : rig(owner), to(far_end) {}
        void send(const Packet &packet, const uint8_t *payload) override {
            rig.wire.push_back({&to, packet, {payload, payload + packet.payload_bytes}});
        }
        [[nodiscard]] bool congested() const override { return rig.congested; }
        Rig &rig;
        Shard &to;
    };

    std::deque<ClientWiring> wirings_;
    std::deque<Process> processes_;
    uint32_t last_qpn_ = 0;
};

inline bool same_bytes(const Library &left, size_t left_offset, const Library &right, size_t right_offset,
                       size_t length) {
    return std::memcmp(&left.memory[left_offset], &right.memory[right_offset], length) == 0;
}

} // namespace verbway::test
