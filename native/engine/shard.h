// Everything that one engine thread owns. It neither waits nor reads a clock, so tests can run it
// round by round on simulated time.
#pragma once

#include <sys/epoll.h>

#include "engine/client.h"
#include "engine/queue_pair.h"

namespace verbway {

class Shard;

// What lies outside a shard.
class Surroundings {
public:
    virtual ~Surroundings() = default;
    virtual void report(Event event) = 0;
    // An endpoint now lives on this shard, or no longer does.
    virtual void announce(EndpointKey /*endpoint*/, bool /*present*/) {}
    // The way to an endpoint on another of this host's shards, or null.
    virtual Channel *neighbour(EndpointKey /*endpoint*/) { return nullptr; }
};

class Shard final : public Loop {
public:
    Shard(Surroundings &surroundings, Nanoseconds now);
    ~Shard() override; // NOLINT(bugprone-exception-escape)

    // Control calls (shard_objects.cpp), between rounds.
    void set_tenant(TenantId id, const qos::Policy &policy);
    void remove_tenant(TenantId id);
    void set_endpoint(TenantId tenant_id, EndpointKey key, const EndpointSettings &settings);
    void remove_endpoint(EndpointKey key);
    void open_client(TenantId tenant_id, EndpointKey key, ClientId id, ClientMemory memory);
    // The client, after everything that its library has done so far has been taken in.
    Client &client(ClientId id);
    // What it returns is inert, for the caller to destroy where unmapping does no harm.
    std::unique_ptr<Client> close_client(ClientId id);
    void set_group(TenantId tenant_id, const Gid &gid, MulticastMembers members);
    [[nodiscard]] ThreadCounters counters() const;

    // Rounds (shard.cpp).
    void set_time(Nanoseconds now) { now_ = now; }
    void set_cpu(uint32_t cpu) { cpu_ = cpu; }
    [[nodiscard]] uint32_t cpu() const { return cpu_; }
    void count_busy(Nanoseconds time) { busy_ += time; }
    // Looks at the descriptors, or waits for them until `deadline` at the latest. The next round
    // handles them.
    bool poll();
    void wait(Nanoseconds deadline);
    // True if there was work.
    bool run_round();
    // Asks for wake-ups from the clients that have been idle for `idle_time`. False if any has work.
    bool park_clients(Nanoseconds idle_time);
    // Whether a client that has work is waiting for this CPU.
    bool holds_up_client();
    // When the next round is needed if nothing arrives: now or before if there is work left.
    [[nodiscard]] Nanoseconds deadline() const;
    [[nodiscard]] bool has_links() const { return !links_.empty(); }

    [[nodiscard]] Nanoseconds now() const override { return now_; }
    bool watch(int fd, uint32_t events, Task &task) override;
    void unwatch(int fd) override;
    void defer(Task &task) override;
    void defer_until(Task &task, Nanoseconds when) override;
    void forget(Task &task) override;
    void report(Event event) override { surroundings_.report(std::move(event)); }

    // For clients and queue pairs.
    void report(Event::Kind kind, ClientId client_id, uint32_t qpn, uint32_t status, const char *reason);
    void activate(Client &woken) { active_.push_back(woken.active); }
    void end_later(Client &failed) { failing_.push_back(failed.failing); }
    void defer(QueuePair &qp) { deferred_qps_.push_back(qp.deferred); }
    Timers &timers() { return timers_; }
    RequestPool &pool() { return pool_; }
    uint8_t *scratch() { return scratch_.data(); } // one chunk, free again once it is sent
    [[nodiscard]] bool latency_first() const { return scheduler_.latency_active(static_cast<qos::Nanos>(now_)); }
    // Changes whenever a queue pair comes or goes, which ends all cached lookups.
    [[nodiscard]] uint64_t epoch() const { return epoch_; }
    void advance_epoch() { ++epoch_; }

    // Packets (shard_routing.cpp).
    QueuePair *find_local(const Destination &to, uint32_t qpn);
    bool wait_if_congested(const Destination &to, QueuePair &qp);
    void send(Endpoint &from, const Destination &to, const Packet &packet, const uint8_t *payload);
    void multicast(Endpoint &from, const Gid &group, Packet packet, const uint8_t *payload);
    // Sends without the source's injected faults.
    void forward(Tenant &from, const Destination &to, const Packet &packet, const uint8_t *payload);
    void receive_from_neighbour(const Packet &packet, const uint8_t *payload);
    void receive(TenantId tenant_id, const Packet &packet, const uint8_t *payload) override;
    void set_link(LinkId id, std::unique_ptr<Channel> channel) override;
    [[nodiscard]] Channel *link(LinkId id) override;
    void resend(LinkId id) override;

private:
    Tenant &tenant(TenantId id);
    Endpoint &endpoint(TenantId tenant_id, EndpointKey key);
    void collect(Endpoint &unused);
    void catch_up(Client &subject);

    void collect_ready(int timeout);
    bool dispatch_ready();
    bool run_flows();
    bool run_deferred_qps();
    void end_failed_clients();
    void run_turns();

    Channel *channel_to(const Destination &to);
    void wake_uncongested();
    static void deliver(Tenant &to, const Packet &packet, const uint8_t *payload);

    Surroundings &surroundings_;
    Descriptor epoll_;
    std::array<epoll_event, 64> ready_{};
    int ready_count_ = 0;
    Descriptor alarm_; // a timerfd, which unlike a timeout need not be set again for each sleep
    Nanoseconds alarm_at_ = kNever;
    uint32_t cpu_ = 0;
    Nanoseconds now_;
    Nanoseconds busy_ = 0;
    uint64_t epoch_ = 1;
    Timers timers_;
    RequestPool pool_;
    qos::Scheduler scheduler_;
    std::vector<uint8_t> scratch_;

    List<Client> active_;
    List<Client> failing_;
    List<QueuePair> deferred_qps_;
    List<Task> turns_;
    std::unordered_map<const Channel *, List<QueuePair>> congested_;

    std::unordered_map<TenantId, Tenant> tenants_;
    std::unordered_map<EndpointKey, Endpoint> endpoints_;
    std::unordered_map<ClientId, std::unique_ptr<Client>> clients_;
    std::unordered_map<LinkId, std::unique_ptr<Channel>> links_;
};

} // namespace verbway
