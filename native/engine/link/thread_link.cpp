#include "engine/link/thread_link.h"

#include <cstring>

namespace verbway::link {

namespace {
constexpr uint64_t kCrowdedBytes = 1U << 20;
// The other thread does not say when it has caught up.
constexpr Nanoseconds kRecheck = 50 * kMicrosecond;
} // namespace

Exit::Room ThreadLink::room(const vw_packet &packet) {
    return room_behind(queued(), kCrowdedBytes, packet);
}

bool ThreadLink::is_ample() {
    return queued() < kCrowdedBytes;
}

// With no memory for this much, the router cannot go on.
void ThreadLink::send(const Frame &frame, const uint8_t *payload) {
    const auto *header = reinterpret_cast<const uint8_t *>(&frame);
    batch_.insert(batch_.end(), header, header + sizeof(frame));
    batch_.insert(batch_.end(), payload, payload + frame.packet.payload_bytes);
    sent_ += sizeof(frame) + frame.packet.payload_bytes;
    loop_.defer(*this);
}

void ThreadLink::on_turn() {
    if (!batch_.empty()) {
        post_({std::exchange(batch_, {}), delivered_});
    }
    if (const uint64_t delivered = delivered_->load(std::memory_order_relaxed); delivered != drained_) {
        drained(delivered - std::exchange(drained_, delivered));
    }
    if (has_waiters()) {
        loop_.defer_until(*this, loop_.now() + kRecheck);
    }
}

void ThreadLink::Batch::deliver(Switch &forwarding) const {
    for (size_t offset = 0; offset < bytes.size();) {
        Frame frame;
        std::memcpy(&frame, bytes.data() + offset, sizeof(frame));
        offset += sizeof(frame);
        forwarding.receive_from_neighbour(frame, bytes.data() + offset);
        offset += frame.packet.payload_bytes;
    }
    *delivered += bytes.size();
}

} // namespace verbway::link
