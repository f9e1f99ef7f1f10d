// Carries packets to another engine thread, one batch a round. Only peered tenants need it.
#pragma once

#include "engine/engine.h"

namespace verbway {

class ThreadChannel final : public Channel, private Task {
public:
    ThreadChannel(Loop &loop, EngineThread &target) : loop_(loop), target_(target) {}

    void send(const Packet &packet, const uint8_t *payload) override;
    [[nodiscard]] bool congested() const override;

private:
    void on_turn() override;
    [[nodiscard]] size_t queued() const { return batch_.size() + posted_->load(std::memory_order_relaxed); }

    Loop &loop_;
    EngineThread &target_;
    std::vector<uint8_t> batch_;
    std::shared_ptr<std::atomic<size_t>> posted_ = std::make_shared<std::atomic<size_t>>(0);
};

} // namespace verbway
