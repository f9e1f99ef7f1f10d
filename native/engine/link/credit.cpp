#include "engine/link/credit.h"

#include <algorithm>
#include <utility>

namespace verbway::link {
namespace {
constexpr Nanoseconds kPingInterval = 10 * kMillisecond;
// These follow each other at once: the first includes the time that the peer took to start.
constexpr uint64_t kOpeningRoundTrips = 4;
// The peer shares its network by what has arrived.
constexpr uint64_t kNewsworthyBytes = 16U << 10;
} // namespace

Credit::News Credit::take(Nanoseconds now, const CreditFrame &frame) {
    News news{};
    for (size_t kind = 0; kind < kCountedKinds; ++kind) {
        news.arrived[kind] = frame.received[kind] - std::exchange(peer_received_[kind], frame.received[kind]);
    }
    peer_window = std::clamp(frame.window, PathWindow::kLeastBytes / 4, PathWindow::kMostBytes);
    peer_distance_bytes = std::min(frame.distance_bytes, peer_window);
    owes_pong_ = owes_pong_ || (frame.flags & CreditFrame::kPing) != 0;
    news.ends_round_trip = (frame.flags & CreditFrame::kPong) != 0 && std::exchange(awaits_pong_, false);
    if (news.ends_round_trip) {
        ++round_trips_;
        inbound.note_round_trip(now, now - pinged_at_);
    }
    return news;
}

Nanoseconds Credit::next_round_trip() const {
    return awaits_pong_ ? kNever : round_trips_ < kOpeningRoundTrips ? 0 : pinged_at_ + kPingInterval;
}

std::optional<CreditFrame> Credit::frame_due(Nanoseconds now, bool has_company, bool is_asked_for) {
    const uint32_t window = inbound.bytes();
    const uint64_t unreported = is_withheld ? 0 : std::max(received_[0] - reported_[0], received_[1] - reported_[1]);
    // A pong alone starts none, or an idle link with a long round trip would never fall silent.
    const bool is_in_use = has_company || is_asked_for || unreported != 0 || round_trips_ < kOpeningRoundTrips;
    const bool pings = is_in_use && now >= next_round_trip();
    const bool is_urgent = is_asked_for || owes_pong_ || window != granted_ || unreported >= window / 2 ||
                           (pings && round_trips_ < kOpeningRoundTrips);
    const bool has_news = pings || unreported >= window / 8 || read_bytes_ - reported_read_bytes_ >= kNewsworthyBytes;
    if (!is_urgent && !(has_company && has_news)) {
        return std::nullopt;
    }
    CreditFrame frame;
    frame.flags = (pings ? CreditFrame::kPing : 0) | (std::exchange(owes_pong_, false) ? CreditFrame::kPong : 0);
    frame.window = granted_ = window;
    frame.distance_bytes = inbound.distance_bytes();
    frame.received = reported_ = is_withheld ? reported_ : received_;
    frame.read_bytes = reported_read_bytes_ = read_bytes_;
    if (pings) {
        awaits_pong_ = true;
        has_sent_since_ping_ = false;
        pinged_at_ = now;
    }
    return frame;
}

} // namespace verbway::link
