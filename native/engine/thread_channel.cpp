#include "engine/thread_channel.h"

#include <cstring>

namespace verbway {

namespace {
constexpr size_t kCongestedBytes = 1U << 20;
constexpr size_t kMostBytes = 64U << 20;
constexpr Nanoseconds kRecheck = 50 * kMicrosecond;
} // namespace

bool ThreadChannel::congested() const {
    if (queued() < kCongestedBytes) {
        return false;
    }
    // The other thread does not say when it has caught up, so this one must not sleep for long.
    loop_.defer_until(const_cast<ThreadChannel &>(*this), loop_.now() + kRecheck);
    return true;
}

void ThreadChannel::send(const Packet &packet, const uint8_t *payload) {
    if (queued() > kMostBytes) {
        return;
    }
    const size_t start = batch_.size();
    const auto *header = reinterpret_cast<const uint8_t *>(&packet);
    try {
        batch_.insert(batch_.end(), header, header + sizeof(packet));
        batch_.insert(batch_.end(), payload, payload + packet.payload_bytes);
    } catch (const std::bad_alloc &) {
        batch_.resize(start); // lost, and resent later
    }
    loop_.defer(*this);
}

void ThreadChannel::on_turn() {
    const size_t bytes = batch_.size();
    if (bytes == 0) {
        return;
    }
    *posted_ += bytes;
    try {
        target_.post([batch = std::exchange(batch_, {}), posted = posted_](Shard &shard) {
            for (size_t offset = 0; offset < batch.size();) {
                Packet packet;
                std::memcpy(&packet, batch.data() + offset, sizeof(packet));
                offset += sizeof(packet);
                shard.receive_from_neighbour(packet, batch.data() + offset);
                offset += packet.payload_bytes;
            }
            *posted -= batch.size();
        });
    } catch (const std::bad_alloc &) {
        *posted_ -= bytes;
    }
}

} // namespace verbway
