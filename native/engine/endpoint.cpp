#include "engine/endpoint.h"

#include "engine/limits.h"
#include "engine/shard.h"

namespace verbway {

Endpoint::Endpoint(Shard &shard, Tenant &owner, EndpointKey endpoint)
    : tenant(owner), key(endpoint), share(owner.share), shard_(shard), random_(endpoint) {}

void Endpoint::configure(const EndpointSettings &settings) {
    settings_ = settings;
    share.set_limits(settings.limits, static_cast<qos::Nanos>(shard_.now()));
    update_impaired();
}

void Endpoint::update_impaired() {
    // New packets must not overtake delayed ones.
    impaired_ = settings_.port_down || settings_.delay != 0 || settings_.datagram_loss > 0 || !delayed_.empty();
}

bool Endpoint::loses_datagram() {
    random_ = random_ * 6364136223846793005ULL + 1442695040888963407ULL; // Knuth's MMIX generator
    return static_cast<double>(random_ >> 32) < settings_.datagram_loss * 0x1p32;
}

void Endpoint::send_impaired(const Destination &to, const Packet &packet, const uint8_t *payload) {
    const bool datagram = packet.type == PacketType::kDatagram;
    const size_t bytes = sizeof(Delayed) + packet.payload_bytes;
    if (settings_.port_down || (datagram && loses_datagram()) || delayed_bytes_ + bytes > limits::kDelayedBytes) {
        counters.datagrams_dropped += datagram ? 1 : 0;
        return;
    }
    if (settings_.delay == 0 && delayed_.empty()) {
        shard_.forward(tenant, to, packet, payload);
        return;
    }
    try {
        delayed_.push_back({shard_.now() + settings_.delay, to, packet, {payload, payload + packet.payload_bytes}});
    } catch (const std::bad_alloc &) {
        return; // lost, as on a wire
    }
    delayed_bytes_ += bytes;
    shard_.timers().set_no_later(*this, delayed_.front().due);
}

void Endpoint::on_timer() {
    while (!delayed_.empty() && delayed_.front().due <= shard_.now()) {
        const Delayed first = std::move(delayed_.front());
        delayed_.pop_front();
        delayed_bytes_ -= sizeof(Delayed) + first.packet.payload_bytes;
        shard_.forward(tenant, first.to, first.packet, first.payload.data());
    }
    if (!delayed_.empty()) {
        shard_.timers().set(*this, delayed_.front().due);
    }
    update_impaired();
}

} // namespace verbway
