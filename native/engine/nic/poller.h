// Drains one real completion queue: each round while completions keep coming, and asleep on its channel otherwise.
#pragma once

#include <unordered_map>

#include "engine/nic/device.h"
#include "engine/ports/port.h"

namespace verbway::nic {

// Each call may write two small packets to the port.
class CompletionSink {
public:
    virtual void on_completion(const ibv_wc &completion) = 0;
    virtual void on_drained() = 0;
    ListNode<CompletionSink> draining{this};

protected:
    ~CompletionSink() = default;
};

// While the port is full, completions stay in the queue, which has room for all that its QPs can complete.
class Poller final : private Task, private Waiter {
public:
    Poller(Loop &loop, Port &port, Cq cq);
    Poller(const Poller &) = delete;
    Poller &operator=(const Poller &) = delete;
    ~Poller() override;

    // Completions are about to come, so it is worth polling for them.
    void expect();
    // Hands over all that is in the queue now. False if the port has no room for it.
    bool drain();
    // Calls the sink once all that is in the queue now has been handed over.
    void call_when_drained(CompletionSink &sink);

    std::unordered_map<uint32_t, CompletionSink *> sinks; // by QP number

private:
    void on_ready(uint32_t events) override;
    void on_turn() override;
    void on_room() override { expect(); }
    bool has_room();
    int poll();

    Loop &loop_;
    Port &port_;
    List<CompletionSink> draining_;
    Cq cq_;
    Nanoseconds spin_until_ = 0;
    bool armed_ = false;
};

} // namespace verbway::nic
