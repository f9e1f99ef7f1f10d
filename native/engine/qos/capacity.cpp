#include "engine/qos/capacity.h"

#include <cmath>

namespace verbway::qos {
namespace {

constexpr Nanos kMs = 1'000'000;

// A count lasts a round trip, and long enough for neither the scheduler nor the size of a chunk to matter.
constexpr Nanos kShortestCount = 20 * kMs;
constexpr Nanos kLongestCount = 250 * kMs;
constexpr uint64_t kLeastCountedBytes = 1U << 20;

// A count builds a queue, so it comes sooner only for a reason.
constexpr Nanos kOutdatedPause = 100 * kMs;
constexpr Nanos kDoubtedPause = 250 * kMs;
constexpr Nanos kPause = 1000 * kMs;
constexpr Nanos kKeptClearPause = 4000 * kMs;
constexpr Nanos kPausePerCount = 10;
constexpr double kSurprise = 0.15;

constexpr double kCountingPace = 1.25;
constexpr double kPace = 0.95;
constexpr double kKeptClearPace = 0.9;
// The longest burst. A small message may find that much ahead of it.
constexpr Nanos kBurst = 2 * kMs;
constexpr Nanos kKeptClearBurst = kMs / 10;
constexpr double kLeastBurstBytes = 8192;
constexpr Nanos kMostDebt = 20 * kMs;
constexpr double kLeastDebtBytes = 256 << 10;
constexpr Nanos kLongestDrain = 100 * kMs;

} // namespace

bool Capacity::tend(Nanos now, bool is_outdated) {
    const Nanos rested = now - counted_at_;
    const bool is_resting = phase_ == Phase::kResting;
    // A count ends with an arrival, so one that has lasted this long was left unfinished by senders that stopped.
    if (is_resting ? is_outdated && rested >= kOutdatedPause : now - began_ >= kPause) {
        is_known_ = false;
        begin(Phase::kFilling, now);
        return true;
    }
    const Nanos pause =
        std::max(is_kept_clear_ && phase_ == Phase::kResting ? kKeptClearPause : kPause, kPausePerCount * count_took_);
    if (is_resting && rested >= (is_in_doubt_ ? kDoubtedPause : pause)) {
        begin(Phase::kFilling, now);
    }
    return false;
}

void Capacity::begin(Phase phase, Nanos now) {
    phase_ = phase;
    began_ = now;
    counted_ = 0;
    round_ = in_flight_;
}

double Capacity::pace() const {
    return rate_ * (phase_ != Phase::kResting ? kCountingPace : is_kept_clear_ ? kKeptClearPace : kPace);
}

Nanos Capacity::depth() const {
    return std::max(is_kept_clear_ ? kKeptClearBurst : kBurst, time_for(kLeastBurstBytes));
}

uint64_t Capacity::spare(Nanos now) const {
    return now < spare_at() ? 0
                            : static_cast<uint64_t>(pace() * static_cast<double>(std::min(now - paid_until_, depth())));
}

void Capacity::sent(uint64_t bytes, Nanos now) {
    in_flight_ += bytes;
    if (is_known()) {
        const Nanos most = std::max(paid_until_, now + std::max(kMostDebt, time_for(kLeastDebtBytes)));
        paid_until_ = std::min(std::max(paid_until_, now - depth()) + time_for(static_cast<double>(bytes)), most);
    }
}

// Each phase begins and ends with an arrival, so no chunk counts by halves.
void Capacity::delivered(uint64_t bytes, Nanos now) {
    in_flight_ -= bytes;
    counted_ += bytes;
    const Nanos elapsed = now - began_;
    const double rate = static_cast<double>(counted_) / static_cast<double>(std::max<Nanos>(elapsed, 1));
    const bool is_long = elapsed >= kLongestCount;
    if (phase_ == Phase::kFilling && (counted_ >= round_ || is_long)) {
        begin(Phase::kCounting, now);
    } else if (phase_ == Phase::kCounting &&
               (is_long || (elapsed >= kShortestCount && counted_ >= std::max(round_, kLeastCountedBytes)))) {
        conclude(rate, now);
    } else if (phase_ == Phase::kResting && is_long) {
        is_in_doubt_ = is_in_doubt_ || std::abs(rate - rate_) > kSurprise * rate_;
        begin(Phase::kResting, now);
    }
}

void Capacity::conclude(double rate, Nanos now) {
    const bool has_more = is_known_ && rate > (1 + kSurprise) * rate_;
    is_in_doubt_ = std::abs(rate - rate_) > kSurprise * rate_;
    is_known_ = !has_more;
    rate_ = rate;
    counted_at_ = now;
    count_took_ = now - began_;
    begin(has_more ? Phase::kFilling : Phase::kResting, now);
    drain(now);
}

// Nothing is to spare until the queue in the network has gone.
void Capacity::drain(Nanos now) {
    paid_until_ = now + std::min(time_for(static_cast<double>(in_flight_)), kLongestDrain);
}

void Capacity::keep_clear(bool wanted, Nanos now) {
    if (wanted && !is_kept_clear_ && is_known()) {
        drain(now);
    }
    is_kept_clear_ = wanted;
}

} // namespace verbway::qos
