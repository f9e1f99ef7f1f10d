// Drains one real completion queue: each round while completions keep coming, and asleep on its channel otherwise.
#pragma once

#include <unordered_map>

#include "engine/channel.h"
#include "engine/nic/device.h"

namespace verbway::nic {

class Connection;

class Poller final : private Task {
public:
    Poller(Loop &loop, Cq cq);
    Poller(const Poller &) = delete;
    Poller &operator=(const Poller &) = delete;
    ~Poller() override;

    // Completions are about to come, so it is worth polling for them.
    void expect();
    // Hands over all that is in the queue now.
    void drain();

    std::unordered_map<uint32_t, Connection *> connections; // by QP number

private:
    void on_ready(uint32_t events) override;
    void on_turn() override;
    int poll();

    Loop &loop_;
    Cq cq_;
    Nanoseconds spin_until_ = 0;
    bool armed_ = false;
};

} // namespace verbway::nic
