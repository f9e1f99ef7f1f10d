// The engine's bounds and flow-control sizes. docs/data-path.md explains them.
#pragma once

#include <cstddef>

#include "engine/packet.h"

namespace verbway::limits {

inline constexpr uint32_t kChunkBytes = VW_CHUNK_BYTES;

// Unacknowledged bytes, shared by a client's sending queue pairs. Each may always send one chunk.
inline constexpr uint32_t kLocalWindowBytes = 2U << 20;
inline constexpr uint32_t kLinkWindowBytes = 2U << 20;
inline constexpr uint32_t kPacketOverheadBytes = 128; // what an empty packet takes of a window
inline constexpr uint32_t kReadPacketsInFlight = 256;

// Fetches that a library has not answered. They fit its reply ring, so it never waits for room.
inline constexpr uint32_t kFetchBytes = 512U << 10;
inline constexpr uint32_t kFetches = 512;

// Work that a library has not served. Senders on its thread wait at the first mark. At the second,
// requests from anywhere are turned away. Only completions can reach the third, which ends it.
inline constexpr size_t kBacklogPauseBytes = 768U << 10;
inline constexpr size_t kBacklogRefuseBytes = 8U << 20;
inline constexpr size_t kBacklogFatalBytes = 64U << 20;

// Work requests and backlog that the engine holds for one tenant, with the same two consequences.
inline constexpr size_t kTenantRefuseBytes = size_t{512} << 20;
inline constexpr size_t kTenantFatalBytes = size_t{1} << 30;

inline constexpr size_t kDelayedBytes = 16U << 20; // an endpoint's packets under injected delay

// Whoever sent this recently is taken to answer the next message at once.
inline constexpr Nanoseconds kConversation = 200 * kMicrosecond;

// A shorter retry timeout would only measure the host's scheduler.
inline constexpr Nanoseconds kMinRetryTimeout = 25 * kMillisecond;
inline constexpr Nanoseconds kBusyRetry = 2 * kMillisecond;
// How long UC and UD wait for a receiver before they send regardless.
inline constexpr Nanoseconds kUnreliablePatience = 200 * kMillisecond;

} // namespace verbway::limits
