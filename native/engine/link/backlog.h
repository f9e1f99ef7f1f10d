// Bytes that wait for a stream, in one piece so that one call sends them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

namespace verbway::link {

class Backlog {
public:
    [[nodiscard]] size_t size() const { return end_ - start_; }
    [[nodiscard]] bool empty() const { return end_ == start_; }
    [[nodiscard]] uint8_t *data() const { return buffer_.get() + start_; }

    // Makes room for `append`. False if more than `most` would wait, or without memory.
    bool reserve(size_t bytes, size_t most = SIZE_MAX) {
        return capacity_ - end_ >= bytes || (size() + bytes <= most && make_room(bytes));
    }

    void append(const void *bytes, size_t length) {
        if (length != 0) {
            std::memcpy(buffer_.get() + end_, bytes, length);
            end_ += length;
        }
    }

    void consume(size_t bytes) {
        start_ += bytes;
        if (start_ == end_) {
            start_ = end_ = 0;
        }
    }

    // Gives back the memory of a burst.
    void trim() {
        if (empty() && capacity_ > kKeptBytes) {
            *this = {};
        }
    }

private:
    static constexpr size_t kLeastBytes = size_t{256} << 10;
    static constexpr size_t kKeptBytes = size_t{4} << 20;

    bool make_room(size_t bytes) {
        const size_t kept = size();
        // With twice the room that is needed, each byte is moved once at most, on average.
        const size_t wanted = std::max(2 * (kept + bytes), kLeastBytes);
        if (wanted <= capacity_) {
            std::memmove(buffer_.get(), data(), kept);
        } else {
            std::unique_ptr<uint8_t[]> larger(new (std::nothrow) uint8_t[wanted]);
            if (!larger) {
                return false;
            }
            std::copy_n(data(), kept, larger.get());
            buffer_ = std::move(larger);
            capacity_ = wanted;
        }
        start_ = 0;
        end_ = kept;
        return true;
    }

    std::unique_ptr<uint8_t[]> buffer_;
    size_t capacity_ = 0;
    size_t start_ = 0;
    size_t end_ = 0;
};

} // namespace verbway::link
