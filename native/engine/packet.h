// What a requester and a responder say to each other, whether on one thread, two, or two hosts.
#pragma once

#include <cstdint>

#include "abi/records.h"

namespace verbway {

using Nanoseconds = uint64_t; // CLOCK_MONOTONIC
using TenantId = uint32_t;
using EndpointKey = uint64_t;
using LinkId = uint32_t;

inline constexpr Nanoseconds kNever = UINT64_MAX;
inline constexpr Nanoseconds kMicrosecond = 1000;
inline constexpr Nanoseconds kMillisecond = 1000 * kMicrosecond;
inline constexpr LinkId kThisHost = 0;
inline constexpr uint32_t kMulticastQpn = 0xffffff;
inline constexpr uint32_t kMaxPacketPayload = VW_CHUNK_BYTES;

enum class PacketType : uint8_t {
    // Requests. A message is cut into chunks, and each chunk takes one sequence number.
    kSend = 1,
    kWrite,
    kRead,        // asks for one chunk
    kCompareSwap, // payload: AtomicOperands
    kFetchAdd,
    kDatagram, // payload: the GRH, then the message
    // Responses.
    kAck,      // every request before `psn` is in application memory
    kResponse, // the bytes that the READ or atomic `psn` asked for
    kNak,      // request `psn` was not accepted; `code` says why
};

enum class Nak : uint8_t {
    kSequence = 1, // a request was lost: resend from `psn`
    kNotReady,     // no receive is posted: resend after the RNR time in `immediate`
    kBusy,         // the target process is far behind: resend soon
    kPending,      // a duplicate of a request that waits for the target process: keep waiting
    kInvalidRequest,
    kAccessError,
    kOperationError,
};

enum PacketFlag : uint8_t {
    kWithImmediate = 1,
    kWithInvalidate = 2,
    kSolicited = 4,
    kUnreliable = 8, // from a UC queue pair
    kWholeWord = 16, // an atomic write
};

// Sent between hosts as it is, little-endian. The receiving engine checks every field, so a link
// need only make sure that `payload_bytes` is at most kMaxPacketPayload and that they are there.
struct Packet {
    PacketType type;
    uint8_t flags;
    uint8_t code; // kNak: a Nak. kDatagram: the network type.
    uint8_t reserved;
    uint32_t payload_bytes;
    EndpointKey source;
    EndpointKey destination;
    uint32_t source_qpn;
    uint32_t destination_qpn;
    uint32_t psn;
    uint32_t message_bytes;
    uint32_t offset;  // of this chunk in the message
    uint32_t key;     // rkey or Q_Key
    uint64_t address; // of the message's first byte
    uint32_t immediate;
    uint32_t reserved2;
};
static_assert(sizeof(Packet) == 64);

struct AtomicOperands {
    uint64_t compare_add;
    uint64_t swap;
};

} // namespace verbway
