// Copies of an endpoint's packets, until the router collects them. What finds no room is dropped and counted.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "abi/packet.h"
#include "engine/base/types.h"

namespace verbway {

// router/capture/tapped.ts reads these. Each is followed by `kept_bytes` of payload.
struct Tapped {
    Nanoseconds time;
    uint32_t kept_bytes;
    uint32_t reserved;
    Gid source;
    Gid destination;
    vw_packet packet;
};
static_assert(sizeof(Tapped) == 96);

class Tap {
public:
    struct Haul {
        std::vector<uint8_t> bytes;
        uint64_t dropped = 0;
    };

    explicit Tap(bool keeps_payload) : keeps_payload_(keeps_payload) { haul_.bytes.reserve(kMostBytes); }

    void record(Tapped tapped, const uint8_t *payload) {
        // An atomic's operands and result are header fields in RoCE.
        tapped.kept_bytes =
            keeps_payload_ || tapped.packet.payload_bytes <= sizeof(vw_operands) ? tapped.packet.payload_bytes : 0;
        std::vector<uint8_t> &bytes = haul_.bytes;
        if (bytes.size() + sizeof tapped + tapped.kept_bytes > bytes.capacity()) {
            ++haul_.dropped;
            return;
        }
        const auto *header = reinterpret_cast<const uint8_t *>(&tapped);
        bytes.insert(bytes.end(), header, header + sizeof tapped);
        bytes.insert(bytes.end(), payload, payload + tapped.kept_bytes);
    }

    // Copies, so that the buffer's pages stay faulted in.
    Haul collect() {
        Haul taken{haul_.bytes, std::exchange(haul_.dropped, 0)};
        haul_.bytes.clear();
        return taken;
    }

private:
    static constexpr size_t kMostBytes = size_t{4} << 20;

    const bool keeps_payload_;
    Haul haul_;
};

} // namespace verbway
