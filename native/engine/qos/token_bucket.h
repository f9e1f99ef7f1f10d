// An integer rate limiter that keeps time rather than tokens, so it needs no refill step.
#pragma once

#include <algorithm>
#include <cstdint>

namespace verbway::qos {

// Monotonic nanoseconds. The caller owns the clock, so tests can simulate it.
using Nanos = int64_t;
inline constexpr Nanos kNever = INT64_MAX;

// A request of any size is allowed once earlier ones are paid for; what it takes beyond the
// bucket's content becomes debt.
class TokenBucket {
public:
    // Unused allowance is kept this long, so that a sender that lost the CPU can catch up.
    static constexpr Nanos kDepth = 25'000'000;

    // Zero is unlimited. A new rate starts with neither debt nor savings from the old one.
    void set_rate(uint64_t per_second, Nanos now) {
        if (per_second == per_second_) {
            return;
        }
        per_second_ = per_second;
        unit_cost_ = per_second == 0 ? 0 : (kSecond << kFractionBits) / per_second;
        paid_until_ = per_second == 0 ? 0 : now;
        fraction_ = 0;
    }

    [[nodiscard]] bool has_rate() const { return per_second_ != 0; }
    // As a guarantee: whether less has been taken than the rate gives.
    [[nodiscard]] bool owes(Nanos now) const { return has_rate() && paid_until_ <= now; }
    [[nodiscard]] Nanos ready_at() const { return paid_until_; }

    // About a millisecond's worth, within the given bounds: what one turn may take.
    [[nodiscard]] uint32_t portion(uint32_t least, uint32_t most) const {
        if (per_second_ == 0) {
            return most;
        }
        return static_cast<uint32_t>(std::clamp<uint64_t>(per_second_ / 1024, least, most));
    }

    void take(uint64_t amount, Nanos now) {
        if (per_second_ == 0) {
            return;
        }
        const Wide cost = Wide{amount} * unit_cost_ + fraction_;
        fraction_ = static_cast<uint64_t>(cost) & ((uint64_t{1} << kFractionBits) - 1);
        const Wide whole = std::min<Wide>(cost >> kFractionBits, kMaxDebt);
        paid_until_ = std::min(std::max(paid_until_, now - kDepth) + static_cast<Nanos>(whole), now + kMaxDebt);
    }

private:
    __extension__ using Wide = unsigned __int128;
    static constexpr uint64_t kSecond = 1'000'000'000;
    static constexpr unsigned kFractionBits = 32;
    static constexpr Nanos kMaxDebt = Nanos{1} << 60;

    uint64_t per_second_ = 0;
    uint64_t unit_cost_ = 0; // nanoseconds a unit, in fixed point
    uint64_t fraction_ = 0;
    Nanos paid_until_ = 0;
};

} // namespace verbway::qos
