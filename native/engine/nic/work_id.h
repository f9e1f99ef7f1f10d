// The wr_id of a request on the device. An error completion has no valid opcode, and some devices still deliver the
// completions of a QP that was reset or destroyed, so the id says which queue it is from, and from which of its lives.
#pragma once

#include <cstdint>

namespace verbway::nic {

struct WorkId {
    enum Queue : uint8_t { kSend, kReceive, kShared };
    static constexpr uint32_t kIncarnationMask = (1U << 30) - 1;

    Queue queue;
    uint32_t incarnation;
    uint32_t index;

    static WorkId unpack(uint64_t id) {
        return {static_cast<Queue>(id >> 62), static_cast<uint32_t>(id >> 32), static_cast<uint32_t>(id)};
    }
    [[nodiscard]] uint64_t pack() const {
        return uint64_t{queue} << 62 | uint64_t{incarnation & kIncarnationMask} << 32 | index;
    }
    [[nodiscard]] bool is_from(uint32_t other) const { return ((incarnation ^ other) & kIncarnationMask) == 0; }
};

} // namespace verbway::nic
