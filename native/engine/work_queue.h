// A client's work ring, continued in private memory when the library is behind. A record has its
// final position from the start, so callers need not know where it is kept.
#pragma once

#include <cstddef>

#include "abi/records.h"

namespace verbway {

class WorkQueue {
public:
    // The overflow is added to `tenant_bytes` for as long as it exists.
    WorkQueue(uint8_t *shared, size_t &tenant_bytes);
    WorkQueue(const WorkQueue &) = delete;
    WorkQueue &operator=(const WorkQueue &) = delete;
    ~WorkQueue() { drop_overflow(); }

    // Appends a record with its header filled in. Write to it only: the client may be changing it.
    // Null when out of memory.
    void *append(uint16_t type, uint16_t flags, uint32_t size) {
        void *record = first_ == nullptr ? vw_ring_reserve(&ring_, size) : nullptr;
        if (record == nullptr) {
            return append_overflow({size, type, flags});
        }
        vw_ring_commit(&ring_, type, flags, size);
        end_ = ring_.position;
        return record;
    }

    // Reads the library's cursor. False if it is impossible.
    bool refresh() { return vw_ring_refresh_consumed(&ring_); }
    // Moves overflow onto the ring and publishes. True if the library has something new.
    bool publish();
    void drop_overflow();

    [[nodiscard]] uint64_t end() const { return end_; }
    [[nodiscard]] uint64_t published() const { return published_; }
    [[nodiscard]] uint64_t served() const { return ring_.peer; }
    [[nodiscard]] size_t backlog() const { return end_ - ring_.peer; }
    [[nodiscard]] bool overflowing() const { return first_ != nullptr; }

private:
    struct Block;
    void *append_overflow(vw_record header);
    void drop_first_block();

    vw_ring ring_{};
    uint64_t end_ = 0;
    uint64_t published_ = 0;
    Block *first_ = nullptr;
    Block *last_ = nullptr;
    size_t &tenant_bytes_;
};

} // namespace verbway
