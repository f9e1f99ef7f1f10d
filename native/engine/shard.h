// Everything that one engine thread owns. It neither waits nor reads a clock, so tests can run it
// round by round on simulated time.
#pragma once

#include <sys/epoll.h>

#include "engine/base/system.h"
#include "engine/link/pump.h"
#include "engine/nic/offload.h"
#include "engine/qos/network.h"
#include "engine/routes/ingress.h"

namespace verbway {

// What lies outside a shard.
class Surroundings : public Neighbours {
public:
    virtual ~Surroundings() = default;
    virtual void report(Event event) = 0;
    // An endpoint now lives on this shard, or no longer does.
    virtual void announce(EndpointKey /*endpoint*/, bool /*present*/) {}
    Carrier *neighbour(EndpointKey /*endpoint*/) override { return nullptr; }
};

struct ThreadCounters {
    struct OfEndpoint {
        TenantId tenant;
        EndpointKey endpoint;
        vw_counters counters;
        Nanoseconds throttled;
    };
    struct OfTenant {
        TenantId tenant;
        Nanoseconds throttled;
    };
    Nanoseconds busy = 0;
    std::vector<OfEndpoint> endpoints;
    std::vector<OfTenant> tenants;
};

// A client, with the parts that take its packets.
struct Process {
    Process(Loop &loop, Switch &forwarding, List<Port> &active, Endpoint &endpoint, ClientId id, bool mapped,
            PortMemory memory)
        : client(loop, active, forwarding.behind, endpoint, id, mapped, std::move(memory)),
          ingress(loop, forwarding, client) {}

    Client client;
    Ingress ingress;
    std::unique_ptr<nic::Offload> offload;
};

class Shard final : public Loop {
public:
    // `network` is the same for all shards of a host.
    Shard(Surroundings &surroundings, Nanoseconds now,
          std::shared_ptr<qos::Network> network = std::make_shared<qos::Network>());
    ~Shard() override; // NOLINT(bugprone-exception-escape)

    // Control calls (shard_objects.cpp), between rounds.
    void set_tenant(TenantId id, const qos::Policy &policy);
    void remove_tenant(TenantId id);
    void set_endpoint(TenantId tenant_id, EndpointKey key, const EndpointSettings &settings);
    void remove_endpoint(EndpointKey key);
    void open_client(TenantId tenant_id, EndpointKey key, ClientId id, bool mapped, PortMemory memory);
    // The client, or its queues on the host's device, after what its library has written so far has had its chance.
    Client &client(ClientId id) { return caught_up(id).client; }
    nic::Offload &offload(ClientId id);
    // What it returns is inert, for the caller to destroy where unmapping does no harm.
    std::unique_ptr<Process> close_client(ClientId id);
    void set_group(TenantId tenant_id, const Gid &gid, MulticastMembers members);
    [[nodiscard]] ThreadCounters counters();
    // Of one endpoint that has no clients left, and of its tenant.
    [[nodiscard]] ThreadCounters last_counters(EndpointKey key) const;
    Switch &forwarding() { return switch_; }
    qos::Network &network() { return *network_; }
    // The stripes that it runs for other threads' links.
    std::list<link::Pump> &pumps() { return pumps_; }

    // Rounds (shard.cpp).
    void set_time(Nanoseconds now) { now_ = now; }
    void count_busy(Nanoseconds time) { busy_ += time; }
    // Looks at the descriptors, or waits for them until `deadline` at the latest. The next round
    // handles them.
    bool poll();
    void wait(Nanoseconds deadline);
    // True if there was work.
    bool run_round();
    // When the next round is needed if nothing arrives: now or before if there is work left.
    [[nodiscard]] Nanoseconds deadline() const;
    // The ports that rounds look at. The others ring their doorbell.
    List<Port> &active_ports() { return active_; }

    using Loop::report;
    [[nodiscard]] Nanoseconds now() const override { return now_; }
    bool watch(int fd, uint32_t events, Task &task) override;
    void unwatch(int fd) override;
    void defer(Task &task) override;
    void defer_until(Task &task, Nanoseconds when) override;
    void forget(Task &task) override;
    Timers &timers() override { return timers_; }
    void report(Event event) override { surroundings_.report(std::move(event)); }

private:
    Tenant &tenant(TenantId id);
    Endpoint &endpoint(TenantId tenant_id, EndpointKey key);
    void collect(Endpoint &unused);
    Process &caught_up(ClientId id);
    void catch_up(Port &port);

    void collect_ready(int timeout);
    bool dispatch_ready();
    bool run_flows();
    void run_turns();

    Surroundings &surroundings_;
    std::shared_ptr<qos::Network> network_;
    Descriptor epoll_;
    std::array<epoll_event, 64> ready_{};
    int ready_count_ = 0;
    Descriptor alarm_; // a timerfd, which unlike a timeout need not be set again for each sleep
    Nanoseconds alarm_at_ = kNever;
    Nanoseconds now_;
    Nanoseconds busy_ = 0;
    Timers timers_;
    qos::Scheduler scheduler_;
    List<Port> active_;
    List<Task> turns_;
    std::list<link::Pump> pumps_;
    Switch switch_;
    std::unordered_map<ClientId, std::unique_ptr<Process>> processes_;
};

} // namespace verbway
