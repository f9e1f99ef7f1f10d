#include "engine/qos/scheduler.h"

namespace verbway::qos {
namespace {

constexpr uint32_t kLeastTurnBytes = 4096;
// What a message costs the engine besides its bytes, so that weights also share small messages.
constexpr uint64_t kMessageCost = 256;
// Service is in 1/1024 byte, so that dividing by a large weight loses little.
constexpr int64_t kServiceScale = 1024;
constexpr int64_t kMiB = kServiceScale << 20;

// A tenant can save up no more share than this while it does not send.
constexpr int64_t kMaxLag = 4 * kMiB;
// A latency tenant goes first until it is this far ahead; from there on, weights decide.
constexpr int64_t kHeadStart = 2 * kMaxLag;

constexpr Nanos kLatencyMemory = 20'000'000;

int64_t advanced(int64_t service, int64_t by) {
    return static_cast<int64_t>(static_cast<uint64_t>(service) + static_cast<uint64_t>(by));
}

} // namespace

void Flow::enqueue() {
    endpoint_.flows_.push(*this);
    endpoint_.requeue();
}

void Flow::cancel() {
    if (turn_.linked()) {
        endpoint_.flows_.erase(*this);
        endpoint_.requeue();
    }
}

void Limited::set_rates(const Limits &limits, Nanos now) {
    bytes_.set_rate(limits.bytes_per_second, now);
    messages_.set_rate(limits.messages_per_second, now);
}

void Limited::take(const Usage &usage, Nanos now) {
    bytes_.take(usage.bytes, now);
    messages_.take(usage.messages, now);
}

bool Limited::throttle(Heap &waiting, Nanos now) {
    if (ready_at() <= now) {
        return false;
    }
    throttled_since_ = now;
    waiting.put(*this, ready_at());
    return true;
}

void Limited::release(Nanos now) {
    throttled_ns_ += std::max<Nanos>(0, std::min(now, key()) - throttled_since_);
    leave_heap();
}

void Endpoint::set_limits(const Limits &limits, Nanos now) {
    set_rates(limits, now);
    if (in(tenant_.scheduler_.throttled_endpoints_)) {
        release(now);
        requeue();
    }
}

void Endpoint::requeue() {
    const bool ready = !flows_.empty() && !in(tenant_.scheduler_.throttled_endpoints_);
    if (ready && !turn_.linked()) {
        tenant_.endpoints_.push(*this);
    } else if (!ready && turn_.linked()) {
        tenant_.endpoints_.erase(*this);
    }
    tenant_.scheduler_.requeue(tenant_);
}

Tenant::Tenant(Scheduler &scheduler) : scheduler_(scheduler), service_(scheduler.front_) {}

void Tenant::set_policy(const Policy &policy, Nanos now) {
    set_rates(policy.limits, now);
    guarantee_.set_rate(policy.least_bytes_per_second, now);
    weight_ = std::clamp<uint32_t>(policy.weight, 1, Scheduler::kMaxWeight);
    if (latency_ != policy.latency) {
        service_ = scheduler_.front_;
    }
    latency_ = policy.latency;
    if (in(scheduler_.throttled_tenants_)) {
        release(now);
    }
    leave_heap();
    scheduler_.requeue(*this);
}

// Puts a tenant in the heap that its flows call for. A throttled one stays until its time.
void Scheduler::requeue(Tenant &tenant) {
    if (tenant.in(throttled_tenants_)) {
        return;
    }
    if (tenant.endpoints_.empty()) {
        tenant.leave_heap();
        return;
    }
    if (tenant.in(ready_)) {
        return;
    }
    // The second bound catches a tenant that was idle while the counters went half way round.
    const int64_t lag = Heap::distance(tenant.service_, front_);
    if (lag > kMaxLag || lag < -(int64_t{1} << 50)) {
        tenant.service_ = advanced(front_, -kMaxLag);
    }
    ready_.put(tenant, advanced(tenant.service_, tenant.latency_ ? -kHeadStart : 0));
    if (tenant.guarantee_.has_rate()) {
        guaranteed_.push_back(tenant.guaranteed_);
    }
}

void Scheduler::release_due(Nanos now) {
    while (throttled_endpoints_.top() != nullptr && throttled_endpoints_.top()->key() <= now) {
        auto &endpoint = static_cast<Endpoint &>(*throttled_endpoints_.top());
        endpoint.release(now);
        endpoint.requeue();
    }
    while (throttled_tenants_.top() != nullptr && throttled_tenants_.top()->key() <= now) {
        auto &tenant = static_cast<Tenant &>(*throttled_tenants_.top());
        tenant.release(now);
        requeue(tenant);
    }
}

Tenant *Scheduler::first(Nanos now) {
    Tenant *owed = nullptr;
    guaranteed_.for_each([&](Tenant &tenant) {
        if (!tenant.in(ready_)) {
            tenant.guaranteed_.unlink();
        } else if (owed == nullptr && tenant.guarantee_.owes(now)) {
            owed = &tenant;
        }
    });
    return owed != nullptr ? owed : static_cast<Tenant *>(ready_.top());
}

Grant Scheduler::next(Nanos now) {
    release_due(now);
    while (ready_.top() != nullptr) {
        Tenant &tenant = *first(now);
        if (tenant.throttle(throttled_tenants_, now)) {
            continue;
        }
        Endpoint &endpoint = *tenant.endpoints_.first();
        if (endpoint.throttle(throttled_endpoints_, now)) {
            endpoint.requeue();
            continue;
        }
        return grant(tenant, endpoint, now);
    }
    return {};
}

Grant Scheduler::grant(Tenant &tenant, Endpoint &endpoint, Nanos now) {
    if (&tenant == ready_.top() && Heap::distance(front_, tenant.key()) > 0) {
        front_ = tenant.key();
    }
    Flow *flow = endpoint.flows_.first();
    endpoint.flows_.erase(*flow);
    tenant.endpoints_.rotate();

    uint32_t bytes = !tenant.latency_ && latency_active(now) ? kShortTurnBytes : kTurnBytes;
    bytes = endpoint.bytes_.portion(kLeastTurnBytes, tenant.bytes_.portion(kLeastTurnBytes, bytes));
    return {flow, bytes, endpoint.messages_.portion(1, tenant.messages_.portion(1, kTurnMessages))};
}

void Scheduler::finish(const Grant &grant, const Usage &usage, bool has_more, Nanos now) {
    Flow &flow = *grant.flow;
    Endpoint &endpoint = flow.endpoint_;
    Tenant &tenant = endpoint.tenant_;

    const auto cost = static_cast<int64_t>(usage.bytes + usage.messages * kMessageCost);
    if (cost > 0) {
        tenant.take(usage, now);
        endpoint.take(usage, now);
        if (tenant.latency_) {
            latency_until_ = now + kLatencyMemory;
        }
    }
    // An empty turn costs something too, or a flow that keeps asking would always be first.
    const int64_t charged = std::max<int64_t>(cost, kMessageCost);
    if (tenant.guarantee_.owes(now)) {
        tenant.guarantee_.take(charged, now);
    } else {
        tenant.service_ = advanced(tenant.service_, charged * kServiceScale / tenant.weight_);
    }

    if (has_more && !flow.turn_.linked()) {
        endpoint.flows_.push(flow);
    }
    tenant.leave_heap();
    endpoint.requeue();
}

Nanos Scheduler::deadline() const {
    if (ready_.top() != nullptr) {
        return 0;
    }
    Nanos earliest = kNever;
    for (const Heap *waiting : {&throttled_tenants_, &throttled_endpoints_}) {
        if (waiting->top() != nullptr) {
            earliest = std::min(earliest, waiting->top()->key());
        }
    }
    return earliest;
}

} // namespace verbway::qos
