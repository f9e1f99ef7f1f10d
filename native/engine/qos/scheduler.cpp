#include "engine/qos/scheduler.h"

namespace verbway::qos {
namespace {

constexpr uint32_t kLeastTurnBytes = 4096;
// What a message costs the engine besides its bytes, so that weights also share small messages.
constexpr uint64_t kMessageCost = 256;
// Service is in 1/1024 byte, so that dividing by a large weight loses little.
constexpr int64_t kServiceScale = 1024;
constexpr int64_t kMiB = kServiceScale << 20;

// A tenant that is this far ahead of a stalled one waits for it.
constexpr int64_t kLead = 1 * kMiB;
// A tenant can save up no more share than this while it does not send.
constexpr int64_t kMaxLag = 4 * kMiB;
// A latency tenant goes first until it is this far ahead; from there on, weights decide.
constexpr int64_t kHeadStart = 2 * kMaxLag;

// A tenant earns a nanosecond of the others' patience for each byte that it moves, so a slow or
// stopped one cannot hold them up.
constexpr Nanos kMaxPatience = 10'000'000;
constexpr Nanos kPatienceLapse = 2 * kMaxPatience;
constexpr Nanos kLatencyMemory = 20'000'000;

int64_t advanced(int64_t service, int64_t by) {
    return static_cast<int64_t>(static_cast<uint64_t>(service) + static_cast<uint64_t>(by));
}

} // namespace

void Flow::enqueue() {
    endpoint_.flows_.push(*this);
    set_blocked(false);
    endpoint_.requeue();
}

void Flow::cancel() {
    if (turn_.linked()) {
        endpoint_.flows_.erase(*this);
    }
    set_blocked(false);
    endpoint_.requeue();
}

void Flow::set_blocked(bool blocked) {
    if (blocked != blocked_) {
        blocked_ = blocked;
        uint32_t &count = endpoint_.tenant_.blocked_flows_;
        count = blocked ? count + 1 : count - 1;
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

Tenant::~Tenant() {
    if (scheduler_.awaited_ == this) {
        scheduler_.awaited_ = nullptr;
    }
}

void Tenant::set_policy(const Policy &policy, Nanos now) {
    set_rates(policy.limits, now);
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
    const bool ready = !tenant.endpoints_.empty();
    if (!ready && (tenant.blocked_flows_ == 0 || tenant.patience_ <= 0)) {
        tenant.leave_heap();
        return;
    }
    Heap &heap = ready ? ready_ : stalled_;
    if (tenant.in(heap)) {
        return;
    }
    // The second bound catches a tenant that was idle while the counters went half way round.
    const int64_t lag = Heap::distance(tenant.service_, front_);
    if (lag > kMaxLag || lag < -(int64_t{1} << 50)) {
        tenant.service_ = advanced(front_, -kMaxLag);
    }
    heap.put(tenant, advanced(tenant.service_, tenant.latency_ && ready ? -kHeadStart : 0));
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

// The queue is often not here but in a link, or in the CPU that the senders share. Serving whoever
// is ready would then ignore weights, so a tenant that is well ahead waits for a stalled one.
bool Scheduler::hold_for_laggard(const Tenant &leader, Nanos now) {
    while (stalled_.top() != nullptr) {
        auto &laggard = static_cast<Tenant &>(*stalled_.top());
        if (Heap::distance(laggard.key(), leader.key()) <= kLead) {
            return false;
        }
        if (laggard.patience_ > 0 && now - laggard.served_at_ < kPatienceLapse) {
            awaited_ = &laggard;
            held_since_ = now;
            return true;
        }
        laggard.patience_ = 0;
        laggard.leave_heap();
    }
    return false;
}

void Scheduler::end_hold(Nanos now) {
    if (awaited_ != nullptr) {
        awaited_->patience_ -= now - held_since_;
        awaited_ = nullptr;
    }
}

Grant Scheduler::next(Nanos now) {
    end_hold(now);
    release_due(now);
    while (ready_.top() != nullptr) {
        auto &tenant = static_cast<Tenant &>(*ready_.top());
        if (tenant.throttle(throttled_tenants_, now)) {
            continue;
        }
        Endpoint &endpoint = *tenant.endpoints_.first();
        if (endpoint.throttle(throttled_endpoints_, now)) {
            endpoint.requeue();
            continue;
        }
        return hold_for_laggard(tenant, now) ? Grant{} : grant(tenant, endpoint, now);
    }
    return {};
}

Grant Scheduler::grant(Tenant &tenant, Endpoint &endpoint, Nanos now) {
    if (Heap::distance(front_, tenant.key()) > 0) {
        front_ = tenant.key();
    }
    Flow *flow = endpoint.flows_.first();
    endpoint.flows_.erase(*flow);
    tenant.endpoints_.rotate();

    uint32_t bytes = !tenant.latency_ && latency_active(now) ? kShortTurnBytes : kTurnBytes;
    bytes = endpoint.bytes_.portion(kLeastTurnBytes, tenant.bytes_.portion(kLeastTurnBytes, bytes));
    return {flow, bytes, endpoint.messages_.portion(1, tenant.messages_.portion(1, kTurnMessages))};
}

void Scheduler::finish(const Grant &grant, const Usage &usage, Outcome outcome, Nanos now) {
    Flow &flow = *grant.flow;
    Endpoint &endpoint = flow.endpoint_;
    Tenant &tenant = endpoint.tenant_;

    const auto cost = static_cast<int64_t>(usage.bytes + usage.messages * kMessageCost);
    if (cost > 0) {
        tenant.take(usage, now);
        endpoint.take(usage, now);
        tenant.patience_ = std::min(tenant.patience_ + cost, kMaxPatience);
        tenant.served_at_ = now;
        if (tenant.latency_) {
            latency_until_ = now + kLatencyMemory;
        }
    }
    // An empty turn costs something too, or a flow that keeps asking would always be first.
    const int64_t charged = std::max<int64_t>(cost, kMessageCost);
    tenant.service_ = advanced(tenant.service_, charged * kServiceScale / tenant.weight_);

    if (!flow.turn_.linked()) {
        if (outcome == Outcome::kMore) {
            endpoint.flows_.push(flow);
        }
        flow.set_blocked(outcome == Outcome::kBlocked);
    }
    tenant.leave_heap();
    endpoint.requeue();
}

Nanos Scheduler::deadline() const {
    Nanos earliest = kNever;
    if (ready_.top() != nullptr) {
        if (awaited_ == nullptr || !awaited_->in(stalled_) ||
            Heap::distance(awaited_->key(), ready_.top()->key()) <= kLead) {
            return 0;
        }
        earliest = held_since_ + awaited_->patience_;
    }
    for (const Heap *waiting : {&throttled_tenants_, &throttled_endpoints_}) {
        if (waiting->top() != nullptr) {
            earliest = std::min(earliest, waiting->top()->key());
        }
    }
    return earliest;
}

} // namespace verbway::qos
