#include "engine/link/tcp_link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>

namespace verbway::link {
namespace {

// From this size, a system call of its own costs less than copying the payload into the backlog.
constexpr uint32_t kDirectBytes = 24 * 1024;
constexpr size_t kBatchBytes = size_t{128} * 1024;
// Whoever sent a request this recently is taken to answer the next at once.
constexpr Nanoseconds kConversation = 200 * kMicrosecond;
// In a conversation, a lone acknowledgement waits this long to share a segment with the answer.
constexpr Nanoseconds kAckHold = 2 * kMicrosecond;
constexpr Nanoseconds kGreetingTimeout = 5000 * kMillisecond;
// TCP's retransmissions soon come seconds apart. A new connection resumes sooner than that.
constexpr int kSilenceLimitMs = 2000;
constexpr int kSendFlags = MSG_NOSIGNAL | MSG_DONTWAIT;
constexpr std::array<uint8_t, 8> kZeros{};

// The options only tune, so a socket that lacks one is still usable.
void set_option(int fd, int level, int name, int value) {
    (void)setsockopt(fd, level, name, &value, sizeof value);
}

void tune(int fd) {
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, kSilenceLimitMs);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    // BBR, the default on some hosts, paces with timers and pauses to probe.
    constexpr std::string_view kCubic = "cubic";
    (void)setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kCubic.data(), kCubic.size());
}

std::string describe(int error) {
    return std::generic_category().message(error);
}

} // namespace

TcpLink::~TcpLink() {
    disconnect();
}

void TcpLink::connect(int fd, bool dialled, uint8_t dscp) {
    disconnect();
    fd_ = fd;
    tune(fd);
    set_dscp(dscp);
    try {
        reader_.emplace();
    } catch (const std::bad_alloc &) {
        return fail(describe(ENOMEM));
    }
    if (!backlog_.reserve(kGreeting.size())) {
        return fail(describe(ENOMEM));
    }
    backlog_.append(kGreeting.data(), kGreeting.size());
    silent_ = dialled;
    greeting_due_ = loop_.now() + kGreetingTimeout;
    update_interest();
    if (fd_ >= 0) {
        request_turn();
        sink_.link_changed(id_, true);
    }
}

void TcpLink::set_dscp(uint8_t dscp) const {
    if (fd_ >= 0) {
        // One of the two fits the socket's family. The low two bits are ECN's.
        set_option(fd_, IPPROTO_IP, IP_TOS, dscp << 2);
        set_option(fd_, IPPROTO_IPV6, IPV6_TCLASS, dscp << 2);
    }
}

// Senders wait from one batch on, if the socket is full.
Exit::Room TcpLink::room(const vw_packet &packet) {
    return writable() ? Room::kFree : room_behind(backlog_.size(), kBatchBytes, packet);
}

bool TcpLink::is_ample() {
    return backlog_.size() < kFullBytes / 2;
}

void TcpLink::send(const Frame &frame, const uint8_t *payload) {
    const vw_packet &packet = frame.packet;
    if (fd_ < 0) {
        return;
    }
    if (!backlog_.reserve(frame_bytes(packet.payload_bytes))) {
        error_ = ENOBUFS; // a frame is lost only with the connection, which its senders hear of
        return request_turn();
    }
    request_turn();
    const bool lone_ack = packet.type == VW_ACK && backlog_.empty() && !corked_;
    hold_until_ = lone_ack && loop_.now() - requested_at_ < kConversation ? loop_.now() + kAckHold : 0;
    if (vw_is_request(packet.type)) {
        requested_at_ = loop_.now();
    }
    if (packet.payload_bytes >= kDirectBytes && writable()) {
        return send_directly(frame, payload);
    }
    backlog_.append(&frame, sizeof frame);
    backlog_.append(payload, packet.payload_bytes);
    backlog_.append(kZeros.data(), padding_after(packet.payload_bytes));
    if (backlog_.size() >= kBatchBytes) {
        flush();
    }
}

// The kernel copies the payload from where it is; only what it does not take joins the backlog.
// MSG_MORE keeps each frame's tail from becoming a segment of its own.
void TcpLink::send_directly(const Frame &frame, const uint8_t *payload) {
    const vw_packet &packet = frame.packet;
    std::array<iovec, 4> parts = {{{backlog_.data(), backlog_.size()},
                                   {const_cast<Frame *>(&frame), sizeof frame},
                                   {const_cast<uint8_t *>(payload), packet.payload_bytes},
                                   {const_cast<uint8_t *>(kZeros.data()), padding_after(packet.payload_bytes)}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const size_t total = backlog_.size() + frame_bytes(packet.payload_bytes);
    size_t taken = written(sendmsg(fd_, &message, kSendFlags | MSG_MORE), total);
    corked_ = true;

    const size_t from_backlog = std::min(taken, backlog_.size());
    taken -= from_backlog;
    for (const iovec &part : std::span(parts).subspan(1)) {
        const size_t sent = std::min(taken, part.iov_len);
        backlog_.append(static_cast<const uint8_t *>(part.iov_base) + sent, part.iov_len - sent);
        taken -= sent;
    }
    backlog_.consume(from_backlog);
}

size_t TcpLink::written(ssize_t result, size_t wanted) {
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
        error_ = errno;
    }
    const size_t bytes = result < 0 ? 0 : static_cast<size_t>(result);
    socket_full_ = bytes < wanted;
    sent_bytes_ += bytes;
    return bytes;
}

void TcpLink::flush() {
    if (!backlog_.empty() && writable()) {
        backlog_.consume(written(::send(fd_, backlog_.data(), backlog_.size(), kSendFlags), backlog_.size()));
        corked_ = corked_ && socket_full_;
    }
}

void TcpLink::request_turn() {
    if (!turn_requested_) {
        turn_requested_ = true;
        loop_.defer(*this);
    }
}

void TcpLink::on_turn() {
    turn_requested_ = false;
    if (fd_ < 0) {
        return;
    }
    if (reader_->paused() && !waiting.linked()) {
        accept(0);
        if (fd_ < 0) {
            return;
        }
    }
    if (loop_.now() < hold_until_) {
        return request_turn();
    }
    flush();
    if (error_ != 0) {
        return fail(describe(error_));
    }
    if (sent_bytes_ != 0) {
        drained(std::exchange(sent_bytes_, 0));
    }
    if (corked_) {
        // Setting it again pushes out what MSG_MORE held back (tcp(7)).
        set_option(fd_, IPPROTO_TCP, TCP_NODELAY, 1);
        corked_ = false;
    }
    if (!reader_->greeted()) {
        if (loop_.now() >= greeting_due_) {
            return fail("the peer sent no greeting");
        }
        loop_.defer_until(*this, greeting_due_);
    }
    update_interest();
}

void TcpLink::on_ready(uint32_t events) {
    if ((events & EPOLLOUT) != 0) {
        socket_full_ = false;
        request_turn();
    }
    if ((events & (EPOLLERR | EPOLLHUP)) != 0 && fd_ >= 0 && reader_->paused()) {
        fail(describe(ECONNRESET));
    } else if ((events & ~EPOLLOUT) != 0 && fd_ >= 0 && !reader_->paused()) {
        read();
    }
}

// One read a round, so that a busy link does not keep the thread from other work.
void TcpLink::read() {
    const std::span<uint8_t> space = reader_->space();
    const ssize_t bytes = recv(fd_, space.data(), space.size(), MSG_DONTWAIT);
    if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) {
        return;
    }
    if (bytes <= 0) {
        return fail(bytes == 0 ? "the peer closed the connection" : describe(errno));
    }
    accept(static_cast<size_t>(bytes));
}

// While a frame waits for room the socket is not read, and TCP slows the other host.
void TcpLink::accept(size_t bytes) {
    const char *fault = reader_->accept(bytes, [this](const Frame &frame, const uint8_t *payload) {
        return sink_.receive(tenant_, id_, frame, payload, this);
    });
    if (fault != nullptr) {
        return fail(fault);
    }
    if (reader_->paused()) {
        request_turn();
    }
    if (silent_ && reader_->greeted()) {
        silent_ = false;
        request_turn();
    }
}

void TcpLink::update_interest() {
    const uint32_t interest = (reader_->paused() ? EPOLLERR : EPOLLIN) | (socket_full_ ? EPOLLOUT : 0U);
    if (interest == interest_) {
        return;
    }
    if (!loop_.watch(fd_, interest, *this)) {
        return fail(describe(errno));
    }
    interest_ = interest;
}

void TcpLink::fail(std::string reason) {
    disconnect();
    sink_.link_changed(id_, false);
    loop_.report({.kind = Event::Kind::kLinkDown, .subject = id_, .reason = std::move(reason)});
}

void TcpLink::disconnect() {
    loop_.forget(*this);
    waiting.unlink();
    release_waiters();
    if (interest_ != 0) {
        loop_.unwatch(fd_);
    }
    if (fd_ >= 0) {
        // A reset, so that the kernel does not deliver old frames after a new connection has begun.
        const linger at_once = {.l_onoff = 1, .l_linger = 0};
        (void)setsockopt(fd_, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
        close(fd_);
    }
    fd_ = -1;
    error_ = 0;
    interest_ = 0;
    reader_.reset();
    backlog_ = {};
    silent_ = socket_full_ = corked_ = turn_requested_ = false;
}

} // namespace verbway::link
