// A client's `mapped` memory, as the router maps it. Make and free these off the engine's threads.
#pragma once

#include <memory>
#include <span>

#include "engine/base/system.h"

namespace verbway {

struct Arena {
    std::shared_ptr<uint8_t> bytes;
    uint64_t length = 0;
};

struct Extent {
    Arena arena;
    uint64_t offset;
    uint64_t length;
};

// Refuses a file that could shrink, since the engine would then fault on it.
Arena map_arena(int fd, uint64_t length);

// Gives a region's `length` bytes one address. One extent needs no new mapping; several must meet
// at page boundaries, and are mapped again side by side.
std::shared_ptr<uint8_t> join_extents(std::span<const Extent> extents, uint64_t length);

} // namespace verbway
