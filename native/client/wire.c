#include "client/wire.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "abi/commands.h"
#include "client/clock.h"

bool vw_wire_send(int fd, const struct vw_call *call, uint32_t context, uint16_t tag) {
    struct vw_request_header header = {.command = (uint16_t)call->command, .tag = tag, .context = context};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)call->request, call->request_size}};
    const struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    ssize_t sent;
    do {
        sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    } while (sent < 0 && errno == EINTR);
    return sent >= 0;
}

static void take_descriptors(struct msghdr *message, struct vw_call *call) {
    const struct cmsghdr *control = CMSG_FIRSTHDR(message);
    if (control != NULL && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS) {
        call->fd_count = (unsigned)((control->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(call->fds, CMSG_DATA(control), call->fd_count * sizeof(int));
    }
}

void vw_close_descriptors(struct vw_call *call) {
    while (call->fd_count > 0) {
        close(call->fds[--call->fd_count]);
    }
}

enum { REPLY_SPIN_NS = 150000 };

int vw_wire_receive(int fd, struct vw_call *call, uint16_t tag) {
    struct vw_reply_header header;
    char body[VW_MAX_PACKET_BYTES - sizeof header];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof call->fds)];
    struct iovec parts[] = {{&header, sizeof header}, {body, sizeof body}};
    struct msghdr message = {
        .msg_iov = parts, .msg_iovlen = 2, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t received;
    // Most replies come sooner than a sleeping CPU wakes. The router may need this one meanwhile.
    for (const uint64_t start = vw_now_ns();; sched_yield()) {
        const int eagerly = vw_now_ns() - start < REPLY_SPIN_NS ? MSG_DONTWAIT : 0;
        received = recvmsg(fd, &message, MSG_CMSG_CLOEXEC | eagerly);
        if (received >= 0 || (errno != EINTR && !(errno == EAGAIN && eagerly))) {
            break;
        }
    }
    if (received < (ssize_t)sizeof header) {
        return VW_BROKEN;
    }
    take_descriptors(&message, call);
    const size_t length = (size_t)received - sizeof header;
    int error = header.tag == tag ? header.error : VW_BROKEN;
    if (error > 0 && call->verb != NULL && length > 0) {
        vw_explain("%s: %.*s", call->verb, (int)length, body);
    } else if (error == 0 && (message.msg_flags & MSG_CTRUNC)) {
        vw_explain("the process is out of file descriptors; raise its limit (ulimit -n)");
        error = EMFILE;
    }
    if (error != 0) {
        vw_close_descriptors(call);
    } else if (call->response_size > 0) {
        call->received_size = length < call->response_size ? length : call->response_size;
        memset(call->response, 0, call->response_size);
        memcpy(call->response, body, call->received_size);
    }
    return error;
}

bool vw_becomes_readable(int fd, int milliseconds) {
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    int ready;
    do {
        ready = poll(&readable, 1, milliseconds);
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

int vw_wire_connect(int fd, const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = strlen(path);
    if (length >= sizeof address.sun_path) {
        return ENAMETOOLONG;
    }
    memcpy(address.sun_path, path, length + 1);
    // Bounds the wait for room in the backlog of a router that has stopped accepting.
    struct timeval patience = {.tv_sec = VW_HELLO_PATIENCE_MS / 1000};
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    int error;
    do {
        error = connect(fd, (const struct sockaddr *)&address, sizeof address) == 0 ? 0 : errno;
    } while (error == EINTR);
    patience.tv_sec = 0;
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    return error;
}
