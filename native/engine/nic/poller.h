// Hands the completions of one real queue to a client's connections.
#pragma once

#include <unordered_map>

#include "engine/nic/cq_task.h"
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
class Poller final : public CqTask, private Waiter {
public:
    Poller(Loop &loop, Port &port, Cq cq) : CqTask(loop, std::move(cq)), port_(port) {}

    // Hands over all that is in the queue now. False if the port has no room for it.
    bool drain();
    // Calls the sink once all that is in the queue now has been handed over.
    void call_when_drained(CompletionSink &sink);

    std::unordered_map<uint32_t, CompletionSink *> sinks; // by QP number

private:
    void on_room() override { expect(); }
    bool has_room();
    bool poll() override;

    Port &port_;
    List<CompletionSink> draining_;
};

} // namespace verbway::nic
