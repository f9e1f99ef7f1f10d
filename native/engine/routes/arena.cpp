#include "engine/routes/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>

namespace verbway {

namespace {

// A quarter of the default vm.max_map_count, for the whole router.
constexpr size_t kMostJoinedExtents = 16384;
std::atomic<size_t> joined_extents = 0;

uint8_t *checked_mapping(void *start) {
    checked(start == MAP_FAILED ? -1 : 0, "map a client's memory");
    return static_cast<uint8_t *>(start);
}

void check_extents(std::span<const Extent> extents, uint64_t length, uint64_t page) {
    for (const Extent &extent : extents) {
        const bool aligned = (&extent == &extents.front() || extent.offset % page == 0) &&
                             (&extent == &extents.back() || (extent.offset + extent.length) % page == 0);
        if (!aligned || extent.length == 0 || extent.length > length || extent.length > extent.arena.length ||
            extent.offset > extent.arena.length - extent.length) {
            throw Refusal(EINVAL, "an extent lies outside its arena or its region, or is not aligned");
        }
        length -= extent.length;
    }
    if (length != 0 || extents.empty()) {
        throw Refusal(EINVAL, "the extents do not cover the region");
    }
}

} // namespace

Arena map_arena(int fd, uint64_t length) {
    const int seals = checked(fcntl(fd, F_GET_SEALS), "read an arena's seals");
    struct stat file {};
    checked(fstat(fd, &file), "measure an arena");
    if ((seals & F_SEAL_SHRINK) == 0 || static_cast<uint64_t>(file.st_size) < length) {
        throw Refusal(EINVAL, "an arena must be a sealed memfd of at least its stated size");
    }
    uint8_t *start = checked_mapping(mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    return {{start, [length](uint8_t *bytes) { munmap(bytes, length); }}, length};
}

std::shared_ptr<uint8_t> join_extents(std::span<const Extent> extents, uint64_t length) {
    const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
    check_extents(extents, length, page);
    const Extent &first = extents.front();
    if (extents.size() == 1) {
        return {first.arena.bytes, first.arena.bytes.get() + first.offset};
    }

    const uint64_t lead = first.offset % page;
    const uint64_t size = lead + length;
    const size_t count = extents.size();
    uint8_t *start = checked_mapping(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    const bool too_many = (joined_extents += count) > kMostJoinedExtents;
    const std::shared_ptr<uint8_t> view(start, [size, count](uint8_t *bytes) {
        munmap(bytes, size);
        joined_extents -= count;
    });
    if (too_many) {
        throw Refusal(ENOMEM, "the router holds too many regions that are made of several extents");
    }
    for (const Extent &extent : extents) {
        const uint64_t skew = extent.offset % page;
        // With an old size of 0, mremap maps the same shared pages a second time.
        checked_mapping(mremap(extent.arena.bytes.get() + extent.offset - skew, 0, skew + extent.length,
                               MREMAP_MAYMOVE | MREMAP_FIXED, start));
        start += skew + extent.length;
    }
    return {view, view.get() + lead};
}

} // namespace verbway
