// Decides which queue pair sends next, and how much. One for each engine thread; it reads no clock.
#pragma once

#include <cstdint>
#include <memory>

#include "engine/list.h"
#include "engine/packet.h"

namespace verbway {

struct RateLimits {
    uint64_t bytes_per_second = 0; // 0: unlimited
    uint64_t messages_per_second = 0;
};

struct TenantQos {
    RateLimits limits;
    uint32_t weight = 1;
    bool latency_priority = false;
};

// The scheduler's state for one endpoint, which also leads to its tenant's.
struct Account;

// A queue pair, as the scheduler sees it.
struct Flow {
    Account *account = nullptr;
    ListNode<Flow> turn{this}; // for the scheduler's ready lists; unlinks itself when destroyed
};

// A flow starts packets while it has used less than both amounts, so it may overshoot `bytes` by
// up to one chunk. It often uses less, or nothing, because it waits for credit.
struct Grant {
    Flow *flow = nullptr; // null: nobody may send now
    uint32_t bytes = 0;
    uint32_t messages = 0;
};

struct Usage {
    uint32_t bytes = 0;
    uint32_t messages = 0;
    bool backlogged = false; // it has requests left to start, whether or not it has credit
};

class Scheduler {
public:
    virtual ~Scheduler() = default;

    // Creates or updates.
    virtual void set_tenant(TenantId tenant, const TenantQos &qos, Nanoseconds now) = 0;
    // Called only when the tenant has no accounts.
    virtual void remove_tenant(TenantId tenant) = 0;
    // An unknown tenant is created with the default TenantQos.
    virtual Account *open_account(TenantId tenant, Nanoseconds now) = 0;
    virtual void set_limits(Account &account, const RateLimits &limits, Nanoseconds now) = 0;
    // Called only when its flows are gone.
    virtual void close_account(Account *account) = 0;

    // The flow has something to send. Not called while `flow.turn` is linked. The engine may unlink
    // or destroy a flow at any time without saying so.
    virtual void wake(Flow &flow, Nanoseconds now) = 0;
    // Takes a flow off the ready lists. Each grant is followed by one `charge`, and then by `wake` if
    // the flow can go on.
    virtual Grant next(Nanoseconds now) = 0;
    virtual void charge(Flow &flow, const Usage &usage, Nanoseconds now) = 0;
    // After `next` gave nothing: when it may give something without a `wake`, or kNever.
    [[nodiscard]] virtual Nanoseconds deadline() const = 0;

    [[nodiscard]] virtual Nanoseconds throttled(const Account &account) const = 0;
    [[nodiscard]] virtual Nanoseconds throttled(TenantId tenant) const = 0;
};

// Defined in qos/.
std::unique_ptr<Scheduler> make_scheduler();

} // namespace verbway
