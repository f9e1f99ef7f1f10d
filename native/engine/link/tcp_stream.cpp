#include "engine/link/tcp_stream.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>

namespace verbway::link {
namespace {
// TCP's retransmissions soon come seconds apart. A new connection resumes sooner than that.
constexpr int kSilenceLimitMs = 2000;
// What the kernel may hold beyond TCP's window. Nothing can pass it there.
constexpr int kUnsentBytes = 256 << 10;
} // namespace

TcpStream::TcpStream(Loop &loop, Descriptor socket) : loop_(loop), socket_(std::move(socket)) {
    set_option(IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(IPPROTO_TCP, TCP_NOTSENT_LOWAT, kUnsentBytes);
    set_option(IPPROTO_TCP, TCP_USER_TIMEOUT, kSilenceLimitMs);
    set_option(IPPROTO_TCP, TCP_KEEPIDLE, 1);
    set_option(IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
}

TcpStream::~TcpStream() {
    loop_.forget(*this);
    loop_.unwatch(socket_.get());
    // A reset, so that the kernel does not deliver old frames after a new connection has begun.
    const linger at_once = {.l_onoff = 1, .l_linger = 0};
    (void)setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

// The options only tune, so a socket that lacks one is still usable.
void TcpStream::set_option(int level, int name, int value) const {
    (void)setsockopt(socket_.get(), level, name, &value, sizeof value);
}

// One of the two fits the socket's family. The low two bits are ECN's.
void TcpStream::set_dscp(uint8_t dscp) {
    set_option(IPPROTO_IP, IP_TOS, dscp << 2);
    set_option(IPPROTO_IPV6, IPV6_TCLASS, dscp << 2);
}

void TcpStream::start(Owner &owner) {
    owner_ = &owner;
    watch(false);
}

void TcpStream::watch(bool for_room) {
    awaits_room_ = for_room;
    check(loop_.watch(socket_.get(), (is_reading_ ? EPOLLIN : 0U) | (for_room ? EPOLLOUT : 0U), *this) ? 0 : -1);
}

void TcpStream::set_reading(bool is_reading) {
    if (std::exchange(is_reading_, is_reading) != is_reading) {
        watch(awaits_room_);
    }
}

void TcpStream::check(ssize_t result) {
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
        fail(std::generic_category().message(errno));
    }
}

// MSG_MORE keeps each frame's tail from becoming a segment of its own.
size_t TcpStream::write(ConstBytes head, ConstBytes body, bool more) {
    std::array<iovec, 2> parts = {
        {{const_cast<uint8_t *>(head.data()), head.size()}, {const_cast<uint8_t *>(body.data()), body.size()}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const int flags = MSG_NOSIGNAL | MSG_DONTWAIT | (more ? MSG_MORE : 0);
    const ssize_t result =
        body.empty() ? send(socket_.get(), head.data(), head.size(), flags) : sendmsg(socket_.get(), &message, flags);
    check(result);
    const size_t taken = std::max<ssize_t>(result, 0);
    const bool is_full = taken < head.size() + body.size();
    corked_ = more || (corked_ && is_full);
    if (is_full) {
        watch(true);
    }
    return taken;
}

// Setting it again pushes out what MSG_MORE held back (tcp(7)).
void TcpStream::push() {
    if (std::exchange(corked_, false)) {
        set_option(IPPROTO_TCP, TCP_NODELAY, 1);
    }
}

size_t TcpStream::read(std::span<uint8_t> into) {
    const ssize_t result = recv(socket_.get(), into.data(), into.size(), MSG_DONTWAIT);
    check(result);
    if (result == 0) {
        fail("the peer closed the connection");
    }
    return std::max<ssize_t>(result, 0);
}

size_t TcpStream::unacknowledged() const {
    int bytes = 0;
    return ioctl(socket_.get(), SIOCOUTQ, &bytes) == 0 ? bytes : 0;
}

void TcpStream::on_ready(uint32_t events) {
    if ((events & EPOLLOUT) != 0) {
        watch(false);
        owner_->on_writable();
    }
    if (!is_reading_ && (events & (EPOLLERR | EPOLLHUP)) != 0) {
        fail(std::generic_category().message(ECONNRESET));
    }
    if ((events & ~EPOLLOUT) != 0) {
        owner_->on_readable();
    }
}

} // namespace verbway::link
