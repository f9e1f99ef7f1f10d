// The window that a link grants for what comes to it: twice the bandwidth-delay product, so that it can double each
// round trip, and a few milliseconds' worth for threads that are kept waiting. It reads no clock.
#pragma once

#include "abi/port.h"
#include "engine/base/types.h"

namespace verbway::link {

class PathWindow {
public:
    static constexpr uint32_t kLeastBytes = 2 * VW_CHUNK_BYTES;
    static constexpr uint32_t kFirstBytes = 8 * VW_CHUNK_BYTES;
    static constexpr uint32_t kMostBytes = VW_LINK_WINDOW_BYTES;

    // For a tenant that may receive only so much; 0 for any amount.
    void limit_to(uint64_t bytes_per_second);
    void note_arrival(Nanoseconds now, uint64_t bytes);
    // Measured behind the traffic, so that it includes its queues.
    void note_round_trip(Nanoseconds now, Nanoseconds round_trip);

    [[nodiscard]] uint32_t bytes() const { return drain_rounds_ != 0 ? window_ / 4 : window_; }
    // The part of that which is for the distance.
    [[nodiscard]] uint32_t distance_bytes() const;
    // 0 before the first.
    [[nodiscard]] Nanoseconds round_trip() const { return latest_; }

private:
    uint32_t window_ = kFirstBytes;
    uint32_t drain_rounds_ = 0;
    Nanoseconds latest_ = 0;
    Nanoseconds least_ = 0;
    Nanoseconds least_at_ = 0;
    Nanoseconds sample_began_ = 0;
    uint64_t sample_bytes_ = 0;
};

} // namespace verbway::link
