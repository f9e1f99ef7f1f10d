// Decides which ring an engine thread serves next, and for how much.
//
// Tenants share by weight; a tenant's endpoints, and an endpoint's flows, take turns. Caps apply
// to tenants and endpoints, and a tenant within its guarantee goes first. One thread owns a scheduler and all that is
// attached to it:
//
//     while (Grant grant = scheduler.next(now)) {
//         ...send up to grant.bytes and grant.messages from grant.flow...
//         scheduler.finish(grant, {bytes, messages}, true, now);
//     }
//     ...sleep until scheduler.deadline() at the latest...
//
// Destroy flows before their endpoint, and endpoints before their tenant, and none of them
// between `next` and `finish`. Each unlinks itself.
#pragma once

#include "engine/base/list.h"
#include "engine/base/queues.h"
#include "engine/qos/token_bucket.h"

namespace verbway::qos {

// Zero is unlimited.
struct Limits {
    uint64_t bytes_per_second = 0;
    uint64_t messages_per_second = 0;
};

struct Policy {
    Limits limits;
    uint32_t weight = 1;
    bool latency = false;
    uint64_t least_bytes_per_second = 0;
    uint64_t ingress_bytes_per_second = 0;
};

struct Usage {
    uint64_t bytes = 0;
    uint32_t messages = 0;
};

class Scheduler;
class Tenant;
class Endpoint;

// One of a process's rings.
class Flow {
public:
    explicit Flow(Endpoint &endpoint, void *owner = nullptr) : endpoint_(endpoint), owner_(owner) {}
    Flow(const Flow &) = delete;
    Flow &operator=(const Flow &) = delete;
    ~Flow() { cancel(); } // one that is not queued touches nothing

    // Asks for a turn. Cheap when the flow has already asked.
    void wake() {
        if (!turn_.linked()) {
            enqueue();
        }
    }
    [[nodiscard]] bool is_queued() const { return turn_.linked(); }
    void cancel();
    [[nodiscard]] void *owner() const { return owner_; }

private:
    friend class Scheduler;
    friend class Turns<Flow>;
    void enqueue();

    Endpoint &endpoint_;
    void *owner_;
    TurnHook<Flow> turn_;
};

// What tenants and endpoints have in common: caps, and a place in a heap.
class Limited : protected HeapNode {
public:
    Limited(const Limited &) = delete;
    Limited &operator=(const Limited &) = delete;

    // Time spent with work to do and no allowance, counted at the end of each wait.
    [[nodiscard]] Nanos throttled_ns() const { return throttled_ns_; }

protected:
    friend class Scheduler;
    Limited() = default;
    ~Limited() { leave_heap(); }

    [[nodiscard]] Nanos ready_at() const { return std::max(bytes_.ready_at(), messages_.ready_at()); }
    void set_rates(const Limits &limits, Nanos now);
    void take(const Usage &usage, Nanos now);
    bool throttle(Heap &waiting, Nanos now);
    void release(Nanos now);

private:
    TokenBucket bytes_;
    TokenBucket messages_;
    Nanos throttled_since_ = 0;
    Nanos throttled_ns_ = 0;
};

class Endpoint : public Limited {
public:
    explicit Endpoint(Tenant &tenant) : tenant_(tenant) {}
    void set_limits(const Limits &limits, Nanos now);

private:
    friend class Scheduler;
    friend class Flow;
    friend class Turns<Endpoint>;
    void requeue();

    Tenant &tenant_;
    Turns<Flow> flows_;
    TurnHook<Endpoint> turn_;
};

class Tenant : public Limited {
public:
    explicit Tenant(Scheduler &scheduler);
    void set_policy(const Policy &policy, Nanos now);
    [[nodiscard]] bool latency() const { return latency_; }

private:
    friend class Scheduler;
    friend class Endpoint;
    friend class Flow;

    Scheduler &scheduler_;
    Turns<Endpoint> endpoints_;
    TokenBucket guarantee_;
    ListNode<Tenant> guaranteed_{this};
    int64_t service_ = 0; // cost served, divided by weight
    uint32_t weight_ = 1;
    bool latency_ = false;
};

struct Grant {
    Flow *flow = nullptr;
    // At least 4096, so a datagram always fits. What cannot be split may go over and is then debt.
    uint32_t bytes = 0;
    uint32_t messages = 0;
    explicit operator bool() const { return flow != nullptr; }
};

class Scheduler {
public:
    static constexpr uint32_t kMaxWeight = 10'000;
    static constexpr uint32_t kTurnBytes = 256 * 1024;
    static constexpr uint32_t kShortTurnBytes = 16 * 1024;
    static constexpr uint32_t kTurnMessages = 256;

    // The next turn, or none when nothing may be sent now. Every grant needs its `finish`.
    Grant next(Nanos now);
    // Charges what was sent. A flow that has more, or was woken since `next`, gets another turn.
    void finish(const Grant &grant, const Usage &usage, bool has_more, Nanos now);

    // When `next` may have a turn without any `wake`: 0 for now, kNever if no flow waits.
    [[nodiscard]] Nanos deadline() const;

    // A latency tenant has sent lately, so the turns of others are short.
    [[nodiscard]] bool latency_active(Nanos now) const { return now < latency_until_; }

private:
    friend class Tenant;
    friend class Endpoint;
    friend class Flow;

    void requeue(Tenant &tenant);
    void release_due(Nanos now);
    Tenant *first(Nanos now);
    Grant grant(Tenant &tenant, Endpoint &endpoint, Nanos now);

    Heap ready_;              // tenants with a flow that can send, by service
    List<Tenant> guaranteed_; // those of them with a guarantee
    Heap throttled_tenants_;
    Heap throttled_endpoints_;
    int64_t front_ = 0; // the greatest key that has had a turn
    Nanos latency_until_ = 0;
};

} // namespace verbway::qos
