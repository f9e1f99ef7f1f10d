// Our end of a Unix socket whose other end a client holds.
//
// A client can send descriptors on it. Whichever thread drops one, by reading past it or by closing the socket, may
// run its last close, and that can wait for as long as the client likes (a TCP socket with SO_LINGER). So a shared
// thread reads and closes these sockets only through this file.
#pragma once

#include <sys/types.h>

#include <utility>

namespace verbway {

// Call it before the client can reach the socket. A listener's connections inherit SO_PASSRIGHTS.
void guard_client_socket(int fd);

// A recv that never waits, with MSG_TRUNC's result on a packet socket. Fails with EPERM, and takes nothing, if
// descriptors come next: close the socket then.
ssize_t receive_from_client(int fd, void *bytes, size_t size);

// Never waits. The client sees the end at once. Also for a listener, whose backlog can hold descriptors.
void close_client_socket(int fd) noexcept;

// The same for our copy of a socket that a client holds too, and that must go on working.
void close_elsewhere(int fd) noexcept;

class ClientSocket {
public:
    ClientSocket() = default;
    explicit ClientSocket(int fd) : fd_(fd) { guard_client_socket(fd); }
    ClientSocket(ClientSocket &&other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    ClientSocket &operator=(ClientSocket &&other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~ClientSocket() {
        if (fd_ >= 0) {
            close_client_socket(fd_);
        }
    }
    [[nodiscard]] int get() const { return fd_; }

private:
    int fd_ = -1;
};

} // namespace verbway
