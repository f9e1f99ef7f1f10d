// Carries frames to another engine thread, one batch a round. Only peered tenants need it.
#pragma once

#include <atomic>
#include <functional>

#include "engine/routes/switch.h"

namespace verbway::link {

class ThreadLink final : public Carrier, private Task {
public:
    struct Batch {
        // On the other thread.
        void deliver(Switch &forwarding) const;

        std::vector<uint8_t> bytes;
        std::shared_ptr<std::atomic<uint64_t>> delivered;
    };

    ThreadLink(Loop &loop, std::function<void(Batch)> post) : Carrier(loop), post_(std::move(post)) {}

    [[nodiscard]] bool connected() const override { return true; }
    void send(const Frame &frame, const uint8_t *payload) override;

private:
    Room room(const vw_packet &packet) override;
    bool is_ample() override;
    void on_waiter() override { loop_.defer(*this); }
    void on_turn() override;
    [[nodiscard]] uint64_t queued() const { return sent_ - delivered_->load(std::memory_order_relaxed); }

    std::function<void(Batch)> post_;
    std::vector<uint8_t> batch_;
    uint64_t sent_ = 0;
    uint64_t drained_ = 0;
    std::shared_ptr<std::atomic<uint64_t>> delivered_ = std::make_shared<std::atomic<uint64_t>>(0);
};

} // namespace verbway::link
