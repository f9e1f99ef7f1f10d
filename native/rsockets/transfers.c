// The calls that send and receive, which all come down to rsendmsg and rrecvmsg.
#include <limits.h>
#include <rdma/rsocket.h>

#include "rsockets/socket.h"

static int begin(struct rs_transfer *transfer, const struct iovec *buffers, size_t count, int flags) {
    pthread_testcancel();
    transfer->cursor = (struct rs_cursor){.buffer = buffers};
    transfer->flags = flags;
    transfer->has_address = transfer->is_truncated = false;
    if (count > IOV_MAX)
        return EINVAL;
    for (size_t index = 0; index < count; index++) {
        if (buffers[index].iov_len > SSIZE_MAX - transfer->cursor.left)
            return EINVAL;
        transfer->cursor.left += buffers[index].iov_len;
    }
    return flags & (MSG_OOB | MSG_ERRQUEUE) ? EOPNOTSUPP : 0;
}

ssize_t rsendmsg(int socket, const struct msghdr *msg, int flags) {
    struct rs_transfer transfer;
    int error = msg->msg_control && msg->msg_controllen > 0 ? EOPNOTSUPP
                                                            : begin(&transfer, msg->msg_iov, msg->msg_iovlen, flags);
    if (error)
        return rs_result(-error);
    struct rs_socket *entered = rs_enter(socket);
    if (!entered)
        return -1;
    // A stream ignores the address, as TCP does.
    transfer.has_address = msg->msg_name && msg->msg_namelen > 0 && entered->kind->type == SOCK_DGRAM;
    if (transfer.has_address)
        error = rs_take_address(entered->family, msg->msg_name, msg->msg_namelen, &transfer.address);
    const ssize_t result = error ? -error : entered->kind->send(entered, &transfer);
    rs_unlock(entered);
    return rs_result(result);
}

ssize_t rrecvmsg(int socket, struct msghdr *msg, int flags) {
    struct rs_transfer transfer;
    const int error = begin(&transfer, msg->msg_iov, msg->msg_iovlen, flags);
    if (error)
        return rs_result(-error);
    struct rs_socket *entered = rs_enter(socket);
    if (!entered)
        return -1;
    const int family = entered->family;
    // rdma-core names a stream's peer too.
    if (msg->msg_name)
        transfer.address = entered->remote;
    const ssize_t result = entered->kind->receive(entered, &transfer);
    rs_unlock(entered);
    if (result < 0)
        return rs_result(result);
    if (msg->msg_name)
        rs_give_address(family, &transfer.address, msg->msg_name, &msg->msg_namelen);
    msg->msg_controllen = 0;
    msg->msg_flags = transfer.is_truncated ? MSG_TRUNC : 0;
    return result;
}

ssize_t rsendto(int socket, const void *buf, size_t len, int flags, const struct sockaddr *dest_addr,
                socklen_t addrlen) {
    struct iovec buffer = {(void *)buf, len};
    const struct msghdr message = {
        .msg_name = (void *)dest_addr, .msg_namelen = addrlen, .msg_iov = &buffer, .msg_iovlen = 1};
    return rsendmsg(socket, &message, flags);
}

ssize_t rrecvfrom(int socket, void *buf, size_t len, int flags, struct sockaddr *src_addr, socklen_t *addrlen) {
    struct iovec buffer = {buf, len};
    const bool wants_name = src_addr && addrlen;
    struct msghdr message = {.msg_name = wants_name ? src_addr : NULL,
                             .msg_namelen = wants_name ? *addrlen : 0,
                             .msg_iov = &buffer,
                             .msg_iovlen = 1};
    const ssize_t result = rrecvmsg(socket, &message, flags);
    if (wants_name)
        *addrlen = message.msg_namelen;
    return result;
}

ssize_t rsend(int socket, const void *buf, size_t len, int flags) {
    return rsendto(socket, buf, len, flags, NULL, 0);
}

ssize_t rrecv(int socket, void *buf, size_t len, int flags) {
    return rrecvfrom(socket, buf, len, flags, NULL, NULL);
}

ssize_t rwrite(int socket, const void *buf, size_t count) {
    return rsend(socket, buf, count, 0);
}

ssize_t rread(int socket, void *buf, size_t count) {
    return rrecv(socket, buf, count, 0);
}

ssize_t rwritev(int socket, const struct iovec *iov, int iovcnt) {
    return rsendmsg(socket, &(struct msghdr){.msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)iovcnt}, 0);
}

ssize_t rreadv(int socket, const struct iovec *iov, int iovcnt) {
    return rrecvmsg(socket, &(struct msghdr){.msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)iovcnt}, 0);
}
