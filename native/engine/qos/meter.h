// The cap on what a tenant receives. Bytes that have come are always taken, and those who would send more wait.
#pragma once

#include <utility>

#include "engine/base/exit.h"
#include "engine/qos/token_bucket.h"

namespace verbway::qos {

class Meter final : public Exit, private Task {
public:
    using Exit::Exit;
    Meter(const Meter &) = delete;
    Meter &operator=(const Meter &) = delete;
    ~Meter() override {
        release_waiters();
        loop_.forget(*this);
    }

    void set_rate(uint64_t bytes_per_second) {
        rate_ = bytes_per_second;
        bucket_.set_rate(bytes_per_second, now());
        on_turn();
    }
    // 0 for no cap.
    [[nodiscard]] uint64_t rate() const { return rate_; }
    void take(uint64_t bytes) {
        bucket_.take(bytes, now());
        taken_ += bytes;
    }
    bool is_ample() override { return bucket_.ready_at() <= now(); }

private:
    [[nodiscard]] Nanos now() const { return static_cast<Nanos>(loop_.now()); }
    Room room(const vw_packet & /*packet*/) override { return is_ample() ? Room::kFree : Room::kFull; }
    void on_waiter() override { loop_.defer_until(*this, bucket_.ready_at()); }
    void on_turn() override {
        drained(std::exchange(taken_, 0));
        if (has_waiters()) {
            on_waiter();
        }
    }

    TokenBucket bucket_;
    uint64_t rate_ = 0;
    uint64_t taken_ = 0; // since Exit was last told
};

} // namespace verbway::qos
