// How much a stretch of network carries, which nobody configures. It lets every sender go, and counts what arrives.
// Then it hands out a little less than that, so that the queue forms here and not in the network. Now and then it
// counts again while it hands out a quarter more, and if that arrives too, it lets them go again.
#pragma once

#include "engine/qos/token_bucket.h"

namespace verbway::qos {

class Capacity {
public:
    [[nodiscard]] bool is_known() const { return is_known_; }
    [[nodiscard]] double bytes_in(Nanos time) const { return rate_ * static_cast<double>(time); }
    // Call it often while somebody keeps the network busy. `is_outdated`: the last count did not see one of them.
    // True if it has just let all senders go.
    bool tend(Nanos now, bool is_outdated);

    void sent(uint64_t bytes, Nanos now);
    void delivered(uint64_t bytes, Nanos now);
    // For bytes that will never be delivered.
    void forget(uint64_t bytes) { in_flight_ -= bytes; }

    // Whether to keep the network's queue empty, at the price of more of its capacity.
    void keep_clear(bool wanted, Nanos now);
    // When there is something to spare, and how much. Only while it is known.
    [[nodiscard]] Nanos spare_at() const { return paid_until_ + depth() / 2; }
    [[nodiscard]] uint64_t spare(Nanos now) const;

private:
    enum class Phase : uint8_t { kResting, kFilling, kCounting };

    [[nodiscard]] double pace() const;
    [[nodiscard]] Nanos time_for(double bytes) const { return static_cast<Nanos>(bytes / pace()); }
    [[nodiscard]] Nanos depth() const;
    void begin(Phase phase, Nanos now);
    void conclude(double rate, Nanos now);
    void drain(Nanos now);

    Phase phase_ = Phase::kResting;
    Nanos began_ = 0;
    uint64_t counted_ = 0; // since then
    uint64_t round_ = 0;   // what was in flight then
    uint64_t in_flight_ = 0;
    double rate_ = 0; // bytes a nanosecond
    Nanos counted_at_ = 0;
    Nanos count_took_ = 0;
    Nanos paid_until_ = 0;
    bool is_known_ = false;
    bool is_in_doubt_ = false;
    bool is_kept_clear_ = false;
};

} // namespace verbway::qos
