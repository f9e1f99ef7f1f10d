// The engine's words. They mirror router/engine/objects.ts.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace verbway {

using Nanoseconds = uint64_t; // CLOCK_MONOTONIC
using TenantId = uint32_t;
using EndpointKey = uint64_t;
using ClientId = uint32_t;
using LinkId = uint32_t;
using Gid = std::array<uint8_t, 16>;

inline constexpr Nanoseconds kNever = UINT64_MAX;
inline constexpr Nanoseconds kMicrosecond = 1000;
inline constexpr Nanoseconds kMillisecond = 1000 * kMicrosecond;
inline constexpr LinkId kThisHost = 0;

// Control calls throw this, or std::bad_alloc. The data path throws nothing.
class Refusal : public std::runtime_error {
public:
    Refusal(int code, const std::string &message) : std::runtime_error(message), code_(code) {}
    [[nodiscard]] int code() const { return code_; }

private:
    int code_;
};

struct Destination {
    EndpointKey endpoint = 0;
    LinkId link = kThisHost;
};

struct Event {
    enum class Kind : uint8_t { kQpError, kClientFailed, kLinkDown, kBusy, kLinkBusy };
    Kind kind;
    uint32_t subject; // client or link
    uint32_t qpn = 0;
    uint32_t peer_qpn = 0;       // kBusy: these two exchange traffic on this host,
    uint32_t address_handle = 0; // if they are UD, through this
    std::string reason = {};
};

} // namespace verbway
