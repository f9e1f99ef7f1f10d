// Descriptors, the clock and sealed memory.
#pragma once

#include <unistd.h>

#include <ctime>
#include <utility>

#include "engine/base/types.h"

namespace verbway {

class Descriptor {
public:
    explicit Descriptor(int fd = -1) : fd_(fd) {}
    Descriptor(Descriptor &&other) noexcept : fd_(other.release()) {}
    Descriptor &operator=(Descriptor &&other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor() {
        if (fd_ >= 0) {
            close(fd_);
        }
    }
    [[nodiscard]] int get() const { return fd_; }
    int release() { return std::exchange(fd_, -1); }

private:
    int fd_;
};

// Returns `result`, or throws a Refusal for errno if it is negative.
int checked(int result, const char *what);

inline Nanoseconds read_clock(clockid_t clock = CLOCK_MONOTONIC) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<Nanoseconds>(time.tv_sec) * 1'000'000'000 + static_cast<Nanoseconds>(time.tv_nsec);
}

// A memfd that nobody can shrink, so that touching its mapping never raises SIGBUS.
Descriptor sealed_memory(const char *name, size_t bytes);

} // namespace verbway
