// What two engines send each other over TCP: one greeting each way, then frames. A frame is a
// Packet, its payload, and zeros up to a multiple of eight bytes.
#pragma once

#include <array>
#include <bit>
#include <cstddef>

#include "engine/packet.h"

namespace verbway::link {

static_assert(std::endian::native == std::endian::little, "packets go on the wire as they are in memory");

// The last byte is the version. The routers agree on it when they issue the ticket.
inline constexpr std::array<uint8_t, 8> kGreeting = {'v', 'w', '-', 'l', 'i', 'n', 'k', 1};

constexpr size_t padding_after(uint32_t payload_bytes) {
    return -payload_bytes & 7U;
}

constexpr size_t frame_bytes(uint32_t payload_bytes) {
    return sizeof(Packet) + payload_bytes + padding_after(payload_bytes);
}

inline constexpr size_t kMaxFrameBytes = frame_bytes(kMaxPacketPayload);

} // namespace verbway::link
