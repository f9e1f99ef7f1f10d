// Holds a process's requests back from the device while its tenant is ahead of its share of the network. A device
// takes turns by QP, and knows nothing of weights.
#pragma once

#include "engine/base/exit.h"
#include "engine/qos/network.h"

namespace verbway::nic {

class DeviceShare final : private Timer {
public:
    // Its path is its own, so only the host's bottleneck holds it, where a tenant counts once.
    DeviceShare(Loop &loop, qos::Network &network, TenantId tenant)
        : loop_(loop), share_(network, tenant, reinterpret_cast<uintptr_t>(this)) {}

    // If not, `waiter` is called when it is worth asking again.
    bool admits(Waiter *waiter) {
        if (waiter == nullptr || share_.allowance(now()) != 0) {
            return true;
        }
        held_.push_back(waiter->waiting);
        loop_.timers().set(*this, std::max<Nanoseconds>(share_.retry_at(), loop_.now() + 1));
        report();
        return false;
    }
    void posted(uint64_t bytes) {
        in_flight_ += bytes;
        share_.sent(bytes);
    }
    void ended(uint64_t bytes) {
        in_flight_ -= bytes;
        report();
    }
    void report() { share_.report(in_flight_, !held_.empty(), now()); }

private:
    [[nodiscard]] qos::Nanos now() const { return static_cast<qos::Nanos>(loop_.now()); }
    void on_timer() override {
        while (Waiter *waiter = held_.pop_front()) {
            waiter->on_room();
        }
        report();
    }

    Loop &loop_;
    qos::Share share_;
    List<Waiter> held_;
    uint64_t in_flight_ = 0;
};

} // namespace verbway::nic
