#include "rsockets/datagram_kind.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "client/clock.h"
#include "rsockets/service.h"
#include "rsockets/waiting.h"

// Nobody tells us when a peer's port changes hands. So we introduce ourselves again this often, and after a silence
// this long go by UDP until the peer has answered.
enum { TRUST_NS = 1000000000 };

int rs_datagrams_open(struct rs_socket *socket) {
    const int fd = (int)syscall(SYS_socket, socket->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    rs_datagrams_of(socket)->udp_fd = fd;
    const int error = fd < 0 ? errno : rs_enlist(socket, fd);
    if (error && fd >= 0)
        syscall(SYS_close, fd);
    return error ? error : rs_service_watch(socket);
}

// bind or connect, on the UDP socket.
static int call_with(struct rs_socket *socket, long call, const struct sockaddr_in6 *address) {
    struct sockaddr_storage given = {.ss_family = AF_UNSPEC};
    socklen_t size = sizeof given;
    if (address)
        rs_give_address(socket->family, address, &given, &size);
    if (syscall(call, socket->fd, &given, size))
        return errno;
    size = sizeof given;
    if (syscall(SYS_getsockname, socket->fd, &given, &size))
        return errno;
    socket->local = rs_address_of(&given);
    return 0;
}

static int bind_to(struct rs_socket *socket, const struct sockaddr_in6 *address) {
    return call_with(socket, SYS_bind, address);
}

static int connect_to(struct rs_socket *socket, const struct sockaddr_in6 *address) {
    const int error = call_with(socket, SYS_connect, address);
    if (error)
        return error;
    struct sockaddr_storage remote;
    socklen_t size = sizeof remote;
    socket->is_connected = syscall(SYS_getpeername, socket->fd, &remote, &size) == 0;
    if (socket->is_connected)
        socket->remote = rs_address_of(&remote);
    return 0;
}

static int shut_down(struct rs_socket *socket, bool reading, bool writing) {
    rs_datagrams_of(socket)->stopped_reading |= reading;
    rs_datagrams_of(socket)->stopped_writing |= writing;
    rs_changed(socket);
    return socket->is_connected ? 0 : ENOTCONN;
}

static void progress(struct rs_socket *socket) {
    rs_mailbox_progress(socket, &rs_datagrams_of(socket)->mailbox);
}

static bool is_readable(const struct rs_socket *socket) {
    const struct rs_datagrams *datagrams = rs_datagrams_of(socket);
    return datagrams->mailbox.letter_count > 0 || datagrams->stopped_reading || datagrams->mailbox.is_broken ||
           socket->error;
}

static bool is_writable(const struct rs_socket *socket) {
    const struct rs_mailbox *mailbox = &rs_datagrams_of(socket)->mailbox;
    return !socket->queues.qp || mailbox->sends_under_way < mailbox->send_slots || mailbox->is_broken;
}

static short readiness(const struct rs_socket *socket) {
    const bool has_error = socket->error || rs_datagrams_of(socket)->mailbox.is_broken;
    return (short)((is_readable(socket) ? POLLIN : 0) | (is_writable(socket) ? POLLOUT : 0) |
                   (has_error ? POLLERR : 0));
}

// Returns zero once the condition holds, or an errno.
static int await(struct rs_socket *socket, int flags, struct rs_wait wait) {
    if (!wait.until(socket))
        progress(socket);
    int error = 0;
    while (!error && !wait.until(socket))
        error = rs_may_block(socket, flags) ? rs_wait(socket, &wait) : EAGAIN;
    return error ? error : rs_take_error(socket);
}

static int send_to(struct rs_socket *socket, const struct sockaddr_in6 *to, struct rs_transfer *transfer) {
    struct rs_datagrams *datagrams = rs_datagrams_of(socket);
    const uint64_t now = vw_now_ns();
    struct rs_peer *peer = rs_peer_at(&datagrams->peers, to, &socket->local, now);
    if (!peer)
        return rs_introduce(socket, to, &socket->local, transfer);
    peer->is_confirmed &= now - peer->used_at < TRUST_NS;
    peer->used_at = now;
    if (!rs_mailbox_fits(peer, transfer->cursor.left) || !rs_peer_is_reachable(peer, datagrams->mailbox.pd)) {
        peer->introduced_at = now;
        return rs_introduce(socket, to, &peer->source, transfer);
    }
    if (now - peer->introduced_at >= TRUST_NS) {
        peer->introduced_at = now;
        (void)rs_introduce(socket, to, &peer->source, NULL);
    }
    return rs_mailbox_send(socket, &datagrams->mailbox, peer, &transfer->cursor);
}

static ssize_t send_datagram(struct rs_socket *socket, struct rs_transfer *transfer) {
    struct rs_datagrams *datagrams = rs_datagrams_of(socket);
    const size_t length = transfer->cursor.left;
    if (!transfer->has_address && !socket->is_connected)
        return -EDESTADDRREQ;
    if (datagrams->stopped_writing)
        return -EPIPE;
    int error = 0;
    if (socket->local.sin6_port == 0) {
        const struct sockaddr_in6 wildcard = rs_wildcard(socket->family);
        error = bind_to(socket, &wildcard);
    }
    if (error || (error = rs_mailbox_open(socket, &datagrams->mailbox)) ||
        (error = await(socket, transfer->flags, (struct rs_wait){is_writable, &socket->options.send_timeout, 0})))
        return -error;
    if (datagrams->mailbox.is_broken)
        return -ENETDOWN;
    error = send_to(socket, transfer->has_address ? &transfer->address : &socket->remote, transfer);
    return error ? -error : (ssize_t)length;
}

static ssize_t receive_datagram(struct rs_socket *socket, struct rs_transfer *transfer) {
    const int error =
        await(socket, transfer->flags, (struct rs_wait){is_readable, &socket->options.receive_timeout, 0});
    if (error)
        return -error;
    struct rs_mailbox *mailbox = &rs_datagrams_of(socket)->mailbox;
    if (mailbox->letter_count == 0)
        return mailbox->is_broken ? -ENETDOWN : 0;
    const struct rs_letter letter = mailbox->letters[mailbox->first_letter];
    const size_t count = rs_least(letter.length, transfer->cursor.left);
    rs_scatter(&transfer->cursor, letter.bytes, count);
    transfer->has_address = true;
    transfer->address = letter.source;
    transfer->is_truncated = count < letter.length;
    if (!(transfer->flags & MSG_PEEK))
        rs_mailbox_drop_first(socket, mailbox);
    return (ssize_t)(transfer->flags & MSG_TRUNC ? letter.length : count);
}

static bool is_flushed(const struct rs_socket *socket) {
    const struct rs_mailbox *mailbox = &rs_datagrams_of(socket)->mailbox;
    return mailbox->sends_under_way == 0 || mailbox->is_broken;
}

static void flush(struct rs_socket *socket, const struct timeval *timeout) {
    struct rs_wait wait = {is_flushed, timeout, 0};
    while (!is_flushed(socket) && rs_wait(socket, &wait) == EINTR) {
    }
}

static void destroy(struct rs_socket *socket) {
    struct rs_datagrams *datagrams = rs_datagrams_of(socket);
    // A forked child may keep the UDP socket open, and so in the service's set.
    if (datagrams->udp_fd >= 0)
        rs_service_unwatch(datagrams->udp_fd);
    rs_peers_clear(&datagrams->peers);
    rs_mailbox_close(socket, &datagrams->mailbox);
}

const struct rs_kind rs_datagram_kind = {.type = SOCK_DGRAM,
                                         .bind = bind_to,
                                         .connect = connect_to,
                                         .shutdown = shut_down,
                                         .send = send_datagram,
                                         .receive = receive_datagram,
                                         .progress = progress,
                                         .readiness = readiness,
                                         .flush = flush,
                                         .destroy = destroy,
                                         .on_input = rs_take_introductions};
