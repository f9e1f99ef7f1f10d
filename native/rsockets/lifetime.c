// The calls that make, name, join and end sockets.
#include <rdma/rsocket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/clock.h"
#include "rsockets/datagram_kind.h"
#include "rsockets/listener.h"
#include "rsockets/service.h"
#include "rsockets/stream_kind.h"

enum { EXIT_PATIENCE_SECONDS = 10, SECOND_NS = 1000000000 };

// Unlocks it.
static void discard(struct rs_socket *socket) {
    const int fd = socket->fd;
    rs_unlist(socket);
    rs_unlock(socket);
    rs_service_lock();
    rs_lock(socket);
    rs_free(socket);
    rs_service_unlock();
    if (fd >= 0)
        syscall(SYS_close, fd);
}

// librspreload.so offers every socket, and makes an ordinary one when this fails.
int rsocket(int domain, int type, int protocol) {
    const int kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
    const bool is_stream = kind == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP);
    const bool is_datagram = kind == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP);
    if ((domain != AF_INET && domain != AF_INET6) || (!is_stream && !is_datagram))
        return (int)rs_result(-ENOTSUP);
    int error = rs_service_start();
    if (error)
        return (int)rs_result(-error);
    struct rs_socket *socket = is_stream ? rs_new(&rs_stream_kind, sizeof(struct rs_stream), domain)
                                         : rs_new(&rs_datagram_kind, sizeof(struct rs_datagrams), domain);
    if (!socket)
        return (int)rs_result(-ENOMEM);
    socket->status_flags = type & SOCK_NONBLOCK ? O_NONBLOCK : 0;
    socket->descriptor_flags = type & SOCK_CLOEXEC ? FD_CLOEXEC : 0;
    error = is_stream ? rs_service_number(socket) : rs_datagrams_open(socket);
    const int fd = socket->fd;
    if (error)
        discard(socket);
    else
        rs_unlock(socket);
    return (int)rs_result(error ? -error : fd);
}

int rbind(int socket, const struct sockaddr *addr, socklen_t addrlen) {
    struct rs_socket *entered = rs_enter(socket);
    if (!entered)
        return -1;
    struct sockaddr_in6 address;
    const int error = rs_take_address(entered->family, addr, addrlen, &address);
    return rs_leave(entered, error ? error : entered->kind->bind(entered, &address));
}

int rconnect(int socket, const struct sockaddr *addr, socklen_t addrlen) {
    struct rs_socket *entered = rs_enter(socket);
    if (!entered)
        return -1;
    if (addr && addrlen >= sizeof addr->sa_family && addr->sa_family == AF_UNSPEC)
        return rs_leave(entered, entered->kind->connect(entered, NULL));
    struct sockaddr_in6 address;
    const int error = rs_take_address(entered->family, addr, addrlen, &address);
    return rs_leave(entered, error ? error : entered->kind->connect(entered, &address));
}

int rlisten(int socket, int backlog) {
    struct rs_socket *entered = rs_enter(socket);
    if (!entered)
        return -1;
    return rs_leave(entered, entered->kind == &rs_stream_kind ? rs_listen(entered, backlog) : EOPNOTSUPP);
}

int raccept(int socket, struct sockaddr *addr, socklen_t *addrlen) {
    struct rs_socket *entered = rs_enter(socket);
    if (!entered)
        return -1;
    const int family = entered->family;
    struct sockaddr_in6 peer;
    const int result = entered->kind == &rs_stream_kind ? rs_accept(entered, &peer) : -EOPNOTSUPP;
    rs_unlock(entered);
    if (result >= 0 && addr && addrlen)
        rs_give_address(family, &peer, addr, addrlen);
    return (int)rs_result(result);
}

static int give_name(int fd, struct sockaddr *address, socklen_t *size, bool is_peer) {
    struct rs_socket *socket = rs_enter(fd);
    if (!socket)
        return -1;
    if (!size || (is_peer && !socket->is_connected))
        return rs_leave(socket, size ? ENOTCONN : EFAULT);
    rs_give_address(socket->family, is_peer ? &socket->remote : &socket->local, address, size);
    return rs_leave(socket, 0);
}

int rgetsockname(int socket, struct sockaddr *addr, socklen_t *addrlen) {
    return give_name(socket, addr, addrlen, false);
}

int rgetpeername(int socket, struct sockaddr *addr, socklen_t *addrlen) {
    return give_name(socket, addr, addrlen, true);
}

int rshutdown(int socket, int how) {
    struct rs_socket *entered = rs_enter(socket);
    if (!entered)
        return -1;
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
        return rs_leave(entered, EINVAL);
    return rs_leave(entered, entered->kind->shutdown(entered, how != SHUT_WR, how != SHUT_RD));
}

int rclose(int socket) {
    struct rs_socket *found = rs_find(socket);
    if (!found)
        return (int)rs_result(-EBADF);
    const uint32_t generation = found->generation;
    if (found->kind->flush)
        found->kind->flush(found, NULL);
    if (found->generation != generation)
        return rs_leave(found, EBADF);
    discard(found);
    return 0;
}

// Programs leave sockets to the kernel, which would go on sending. One that a signal has interrupted stays locked.
__attribute__((destructor)) static void flush_at_exit(void) {
    const uint64_t deadline = vw_now_ns() + ((uint64_t)EXIT_PATIENCE_SECONDS * SECOND_NS);
    for (struct rs_socket *socket = rs_all(); socket; socket = socket->next_of_all) {
        const uint64_t now = vw_now_ns();
        const struct timeval patience = {now < deadline ? (time_t)((deadline - now) / SECOND_NS) : 0, 1};
        if (!rs_try_lock_briefly(socket))
            continue;
        if (socket->fd >= 0 && socket->kind->flush)
            socket->kind->flush(socket, &patience);
        rs_unlock(socket);
    }
}
