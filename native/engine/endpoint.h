// Tenants and endpoints, as one engine thread holds them.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "engine/objects.h"
#include "engine/timers.h"

namespace verbway {

class QueuePair;
class Shard;

struct Tenant {
    Tenant(TenantId tenant, qos::Scheduler &scheduler) : id(tenant), share(scheduler) {}

    TenantId id;
    qos::Tenant share;
    std::unordered_map<uint32_t, QueuePair *> qps;
    std::map<Gid, MulticastMembers> groups;
    size_t held_bytes = 0; // work requests, and backlog beyond the rings
    uint32_t endpoints = 0;
    bool removed = false; // it goes with its last endpoint
};

class Endpoint : private Timer {
public:
    Endpoint(Shard &shard, Tenant &owner, EndpointKey endpoint);
    void configure(const EndpointSettings &settings);

    [[nodiscard]] bool port_down() const { return settings_.port_down; }
    // Whether its packets must go through `send_impaired`.
    [[nodiscard]] bool impaired() const { return impaired_; }
    // Applies the injected faults: a port that is down, datagram loss and delay.
    void send_impaired(const Destination &to, const Packet &packet, const uint8_t *payload);

    Tenant &tenant;
    const EndpointKey key;
    qos::Endpoint share;
    Counters counters;
    uint32_t clients = 0;
    bool removed = false; // it goes with its last client

private:
    struct Delayed {
        Nanoseconds due;
        Destination to;
        Packet packet;
        std::vector<uint8_t> payload;
    };

    void on_timer() override;
    void update_impaired();
    bool loses_datagram();

    Shard &shard_;
    EndpointSettings settings_;
    bool impaired_ = false;
    std::deque<Delayed> delayed_;
    size_t delayed_bytes_ = 0;
    uint64_t random_;
};

} // namespace verbway
