// Whole chunks between a link's thread and the thread that runs one of its stripes. One writes and the other reads.
#pragma once

#include <sys/eventfd.h>

#include <atomic>

#include "abi/packet.h"
#include "engine/link/stream.h"

namespace verbway::link {

class Conduit {
public:
    // Wakes one side, if it has said that it waits. Sequential consistency orders that against the positions.
    class Bell {
    public:
        [[nodiscard]] int descriptor() const { return event_.get(); }
        // Look once more afterwards.
        void ask() { is_wanted_ = true; }
        void ring_if_wanted() {
            if (is_wanted_ && is_wanted_.exchange(false)) {
                ring();
            }
        }
        void ring() const { eventfd_write(event_.get(), 1); }
        void silence() const {
            eventfd_t count;
            eventfd_read(event_.get(), &count);
        }

    private:
        Descriptor event_{checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")};
        std::atomic<bool> is_wanted_ = false;
    };

    explicit Conduit(bool outgoing) : is_outgoing(outgoing) {}

    // These two end at the buffer's end, which is a chunk's.
    std::span<uint8_t> space() { return part(written_, kBytes - (written_ - read_)); }
    ConstBytes content() { return part(read_, written_ - read_); }
    void add(size_t bytes) { written_ += bytes; }
    void remove(size_t bytes) { read_ += bytes; }

    // For the stripe's thread, once.
    void fail(std::string reason) {
        failure_ = std::move(reason);
        has_failed_ = true;
        link_bell.ring();
    }
    [[nodiscard]] const char *failure() const { return has_failed_ ? failure_.c_str() : nullptr; }

    // For the link's thread.
    void abandon() {
        is_abandoned_ = true;
        pump_bell.ring();
    }
    [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }

    const bool is_outgoing;
    Bell link_bell;
    Bell pump_bell;
    std::atomic<uint8_t> dscp = 0;

private:
    static constexpr size_t kBytes = size_t{8} * VW_CHUNK_BYTES;

    std::span<uint8_t> part(uint64_t position, size_t most) {
        return {bytes_.get() + position % kBytes, std::min(most, kBytes - position % kBytes)};
    }

    std::unique_ptr<uint8_t[]> bytes_ = std::make_unique_for_overwrite<uint8_t[]>(kBytes);
    alignas(64) std::atomic<uint64_t> written_ = 0;
    alignas(64) std::atomic<uint64_t> read_ = 0;
    std::atomic<bool> is_abandoned_ = false;
    std::atomic<bool> has_failed_ = false;
    std::string failure_;
};

} // namespace verbway::link
