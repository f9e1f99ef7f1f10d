// Looks at one real completion queue: each round while completions keep coming, and asleep on its channel otherwise.
#pragma once

#include <array>
#include <span>

#include "engine/base/loop.h"
#include "engine/nic/device.h"

namespace verbway::nic {

class CqTask : private Task {
public:
    CqTask(Loop &loop, Cq cq);
    CqTask(const CqTask &) = delete;
    CqTask &operator=(const CqTask &) = delete;
    ~CqTask() override;

    // Completions are about to come, so it is worth polling for them.
    void expect();

protected:
    static constexpr size_t kBatch = 64;
    using Completions = std::array<ibv_wc, kBatch>;

    // True if it found work.
    virtual bool poll() = 0;
    std::span<const ibv_wc> take(Completions &into);

private:
    void on_ready(uint32_t events) override;
    void on_turn() override;

    Loop &loop_;
    Cq cq_;
    Nanoseconds spin_until_ = 0;
    bool armed_ = false;
};

} // namespace verbway::nic
