#include "engine/link/path_window.h"

#include <algorithm>

namespace verbway::link {
namespace {
constexpr Nanoseconds kSlack = 5 * kMillisecond;
constexpr Nanoseconds kShortestSample = 200 * kMicrosecond;
// Routes change. The queue is then drained for a moment, or it would pass for distance.
constexpr Nanoseconds kLeastRoundTripLife = 10'000 * kMillisecond;
// One for the sender to hear of the smaller window, and one to measure.
constexpr uint32_t kDrainRounds = 2;
} // namespace

void PathWindow::note_round_trip(Nanoseconds now, Nanoseconds round_trip) {
    latest_ = std::max<Nanoseconds>(round_trip, 1);
    const bool has_drained = drain_rounds_ != 0 && --drain_rounds_ == 0;
    if (least_ == 0 || latest_ <= least_ || has_drained) {
        least_ = latest_;
        least_at_ = now;
    } else if (drain_rounds_ == 0 && now - least_at_ >= kLeastRoundTripLife) {
        drain_rounds_ = kDrainRounds;
    }
}

void PathWindow::limit_to(uint64_t bytes_per_second) {
    if (bytes_per_second != 0) {
        const double most = static_cast<double>(bytes_per_second) * static_cast<double>(2 * least_ + kSlack) / 1e9;
        window_ = static_cast<uint32_t>(std::clamp<double>(most, kLeastBytes, window_));
    }
}

// A low rate may only mean that there is little to send, so the window shrinks only when a queue shows.
void PathWindow::note_arrival(Nanoseconds now, uint64_t bytes) {
    sample_bytes_ += bytes;
    const Nanoseconds elapsed = now - sample_began_;
    if (sample_bytes_ < window_ / 2 || elapsed < std::max(least_, kShortestSample)) {
        return;
    }
    const double rate = static_cast<double>(sample_bytes_) / static_cast<double>(elapsed);
    sample_began_ = now;
    sample_bytes_ = 0;
    if (least_ == 0 || drain_rounds_ != 0) {
        return;
    }
    // Unless the distance calls for more, it stays within what a process's ring holds.
    const double distance = 2 * rate * static_cast<double>(least_);
    const double wanted = std::max(distance, std::min<double>(distance + rate * kSlack, VW_SWITCH_WINDOW_BYTES));
    const double window = window_;
    const bool has_queue = latest_ > 2 * least_ + kSlack;
    const double next = has_queue ? std::clamp(wanted, window / 2, window) : std::clamp(wanted, window, 2 * window);
    window_ = static_cast<uint32_t>(std::clamp<double>(next, kLeastBytes, kMostBytes));
}

uint32_t PathWindow::distance_bytes() const {
    return window_ > VW_SWITCH_WINDOW_BYTES ? bytes() : bytes() * (2 * least_) / (2 * least_ + kSlack);
}

} // namespace verbway::link
