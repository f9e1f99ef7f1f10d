// What two engines send each other on a link: one greeting each way, then frames. Each is a
// Frame, its payload, and zeros up to a multiple of eight bytes.
#pragma once

#include <array>
#include <bit>
#include <cstddef>

#include "engine/base/carrier.h"

namespace verbway::link {

static_assert(std::endian::native == std::endian::little, "packets go on the wire as they are in memory");

// The last byte is the version. The routers agree on it when they issue the ticket.
inline constexpr std::array<uint8_t, 8> kGreeting = {'v', 'w', '-', 'l', 'i', 'n', 'k', 2};

constexpr size_t padding_after(uint32_t payload_bytes) {
    return -payload_bytes & 7U;
}

constexpr size_t frame_bytes(uint32_t payload_bytes) {
    return sizeof(Frame) + payload_bytes + padding_after(payload_bytes);
}

inline constexpr size_t kMaxFrameBytes = frame_bytes(VW_CHUNK_BYTES);

} // namespace verbway::link
