#include "engine/routes/endpoint.h"

namespace verbway {

namespace {
constexpr size_t kMostDelayedBytes = 16U << 20;
} // namespace

bool Endpoint::loses_datagram() {
    random = random * 6364136223846793005ULL + 1442695040888963407ULL; // Knuth's MMIX generator
    return static_cast<double>(random >> 32) < settings.datagram_loss * 0x1p32;
}

bool DelayLine::push(Nanoseconds delay, const Destination &to, const Frame &frame, const uint8_t *payload) {
    const size_t bytes = sizeof(Delayed) + frame.packet.payload_bytes;
    if (bytes_ + bytes > kMostDelayedBytes) {
        return false;
    }
    try {
        delayed_.push_back({loop_.now() + delay, to, frame, {payload, payload + frame.packet.payload_bytes}});
    } catch (const std::bad_alloc &) {
        return false;
    }
    bytes_ += bytes;
    loop_.timers().set_no_later(*this, delayed_.front().due);
    return true;
}

void DelayLine::on_timer() {
    while (!delayed_.empty() && delayed_.front().due <= loop_.now()) {
        const Delayed first = std::move(delayed_.front());
        delayed_.pop_front();
        bytes_ -= sizeof(Delayed) + first.payload.size();
        forward_(first.to, first.frame, first.payload.data());
    }
    if (!delayed_.empty()) {
        loop_.timers().set(*this, std::max(delayed_.front().due, loop_.now() + 1));
    }
}

} // namespace verbway
