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

// The two kinds of frame that have a window.
inline constexpr size_t kCountedKinds = 2;

constexpr size_t counted_kind(const vw_packet &request) {
    return request.type == VW_DATAGRAM ? 1 : 0;
}

// In the place of a Frame, for the link itself.
struct CreditFrame {
    static constexpr uint8_t kType = 0x80;
    enum Flag : uint8_t {
        kPing = 1,
        kPong = 2,
        kResponsesWait = 4, // for room on this link, so their responders are not to blame
    };

    uint32_t payload_bytes = 0;
    uint8_t type = kType;
    uint8_t flags = 0;
    uint16_t reserved = 0;
    uint32_t window = 0;
    uint32_t distance_bytes = 0;
    std::array<uint64_t, kCountedKinds> received{}; // bytes of whole frames, since the greeting
    uint64_t read_bytes = 0;                        // of all kinds, stripes included
    std::array<uint64_t, 3> more_reserved{};
};
static_assert(sizeof(CreditFrame) == sizeof(Frame));

inline bool is_frame_type(uint8_t type) {
    return type == CreditFrame::kType || vw_is_request(type) || vw_is_answer(type);
}

// In `payload_bytes`, with a stripe's id: the payload is that stripe's next chunk, and does not follow the header.
inline constexpr uint32_t kOnStripe = 1U << 31;

constexpr uint32_t stripe_of(const vw_packet &packet) {
    return packet.payload_bytes > kOnStripe ? packet.payload_bytes - kOnStripe : 0;
}

constexpr size_t padding_after(uint32_t payload_bytes) {
    return -payload_bytes & 7U;
}

constexpr size_t frame_bytes(uint32_t payload_bytes) {
    return sizeof(Frame) + payload_bytes + padding_after(payload_bytes);
}

inline constexpr size_t kMaxFrameBytes = frame_bytes(VW_CHUNK_BYTES);

} // namespace verbway::link
