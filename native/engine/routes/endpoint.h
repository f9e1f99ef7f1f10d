// Tenants and endpoints, as one engine thread holds them.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "abi/port.h"
#include "engine/base/carrier.h"
#include "engine/qos/meter.h"
#include "engine/qos/scheduler.h"
#include "engine/routes/tap.h"

namespace verbway {

struct Route;

struct MulticastMembers {
    std::vector<uint32_t> qpns;
    std::vector<LinkId> links;
};

struct Tenant {
    Tenant(Loop &loop, TenantId tenant, qos::Scheduler &scheduler) : id(tenant), share(scheduler), intake(loop) {}

    TenantId id;
    qos::Tenant share;
    qos::Meter intake;
    std::unordered_map<uint32_t, Route *> routes;
    std::map<Gid, MulticastMembers> groups;
    uint32_t endpoints = 0;
    bool removed = false; // it goes with its last endpoint
};

struct EndpointSettings {
    qos::Limits limits;
    Nanoseconds delay = 0;
    double datagram_loss = 0;
    bool port_down = false;
};

// An endpoint's packets under injected delay.
class DelayLine final : private Timer {
public:
    using Forward = std::function<void(const Destination &, const Frame &, const uint8_t *)>;
    DelayLine(Loop &loop, Forward forward) : loop_(loop), forward_(std::move(forward)) {}

    [[nodiscard]] bool empty() const { return delayed_.empty(); }
    // False if it is full.
    bool push(Nanoseconds delay, const Destination &to, const Frame &frame, const uint8_t *payload);

private:
    struct Delayed {
        Nanoseconds due;
        Destination to;
        Frame frame;
        std::vector<uint8_t> payload;
    };
    void on_timer() override;

    Loop &loop_;
    Forward forward_;
    std::deque<Delayed> delayed_;
    size_t bytes_ = 0;
};

struct Endpoint {
    Endpoint(Loop &loop, Tenant &owner, EndpointKey endpoint, DelayLine::Forward forward)
        : tenant(owner), key(endpoint), share(owner.share), delayed(loop, std::move(forward)), random(endpoint) {}

    // New packets must not overtake delayed ones.
    [[nodiscard]] bool impaired() const {
        return settings.port_down || settings.delay != 0 || settings.datagram_loss > 0 || !delayed.empty();
    }
    bool loses_datagram();
    [[nodiscard]] bool hears_in_groups(EndpointKey sender) const {
        return !group_senders || std::ranges::binary_search(*group_senders, sender);
    }

    Tenant &tenant;
    const EndpointKey key;
    qos::Endpoint share;
    EndpointSettings settings;
    std::unique_ptr<Tap> tap;
    vw_counters counters{};                                // the switch's own, and what its libraries have reported
    std::optional<std::vector<EndpointKey>> group_senders; // sorted; without it, the whole tenant
    DelayLine delayed;
    uint64_t random;
    uint32_t clients = 0;
    bool removed = false; // it goes with its last client
};

} // namespace verbway
