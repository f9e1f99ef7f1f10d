#include "client/connection.h"

#include "client/clock.h"

#include "abi/commands.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

// A silent router is reported after the first wait, and given up after the second.
enum { HELLO_NOTICE_MS = 1500, HELLO_PATIENCE_MS = 30000 };

static pthread_mutex_t call_mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int router_socket = -1;
static _Atomic bool lost;
static _Atomic uint32_t generation = 1;
static uint16_t last_tag;
static unsigned posted; // Since the last reply, which showed all earlier commands to be served.

static const char *socket_path(void) {
    const char *path = getenv("VERBWAY_SOCKET");
    return path != NULL && path[0] != '\0' ? path : "/dev/verbway/socket";
}

static bool send_request(int fd, const struct vw_call *call, uint32_t context) {
    posted = call->post && posted + 1 < VW_MAX_QUEUED_COMMANDS ? posted + 1 : 0;
    last_tag = (last_tag + 1) % VW_POSTED_TAG;
    struct vw_request_header header = {
        .command = (uint16_t)call->command, .tag = posted > 0 ? VW_POSTED_TAG : last_tag, .context = context};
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

static void close_descriptors(struct vw_call *call) {
    while (call->fd_count > 0) {
        close(call->fds[--call->fd_count]);
    }
}

enum { REPLY_SPIN_NS = 150000 };

// Returns the command's errno, or -1 if the connection is of no more use.
static int receive_reply(int fd, struct vw_call *call) {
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
        return -1;
    }
    take_descriptors(&message, call);
    const size_t length = (size_t)received - sizeof header;
    int error = header.tag == last_tag ? header.error : -1;
    if (error > 0 && call->verb != NULL && length > 0) {
        vw_explain("%s: %.*s", call->verb, (int)length, body);
    } else if (error == 0 && (message.msg_flags & MSG_CTRUNC)) {
        vw_explain("the process is out of file descriptors; raise its limit (ulimit -n)");
        error = EMFILE;
    }
    if (error != 0) {
        close_descriptors(call);
    } else if (call->response_size > 0) {
        call->received_size = length < call->response_size ? length : call->response_size;
        memset(call->response, 0, call->response_size);
        memcpy(call->response, body, call->received_size);
    }
    return error;
}

static bool becomes_readable(int fd, int milliseconds) {
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    int ready;
    do {
        ready = poll(&readable, 1, milliseconds);
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

static int shake_hands(int fd, const char *path) {
    const struct vw_hello_request request = {
        .magic = VW_PROTOCOL_MAGIC, .oldest_version = VW_PROTOCOL_VERSION, .newest_version = VW_PROTOCOL_VERSION};
    struct vw_hello_reply reply = {0};
    char refusal_prefix[sizeof(struct sockaddr_un) + 32] = "the router at ";
    strncat(refusal_prefix, path, sizeof(struct sockaddr_un));
    struct vw_call call = {.command = VW_CMD_HELLO,
                           .request = &request,
                           .request_size = sizeof request,
                           .response = &reply,
                           .response_size = sizeof reply,
                           .verb = refusal_prefix};
    // A router that turns us away may have answered and hung up already, so read in any case.
    (void)send_request(fd, &call, 0);
    if (!becomes_readable(fd, HELLO_NOTICE_MS)) {
        vw_explain("the router at %s is not answering; waiting %d s more", path, HELLO_PATIENCE_MS / 1000);
        if (!becomes_readable(fd, HELLO_PATIENCE_MS)) {
            return ETIMEDOUT;
        }
    }
    const int error = receive_reply(fd, &call);
    close_descriptors(&call);
    if (error < 0) {
        vw_explain("the router at %s hung up during the handshake; see its log", path);
        return ENODEV;
    }
    if (error == 0 && reply.version != VW_PROTOCOL_VERSION) {
        vw_explain("the router at %s speaks protocol version %u and this library needs %u; upgrade the router", path,
                   reply.version, VW_PROTOCOL_VERSION);
        return EPROTONOSUPPORT;
    }
    return error;
}

static int connect_socket(int fd, const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = strlen(path);
    if (length >= sizeof address.sun_path) {
        return ENAMETOOLONG;
    }
    memcpy(address.sun_path, path, length + 1);
    // Bounds the wait for room in the backlog of a router that has stopped accepting.
    struct timeval patience = {.tv_sec = HELLO_PATIENCE_MS / 1000};
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    int error;
    do {
        error = connect(fd, (const struct sockaddr *)&address, sizeof address) == 0 ? 0 : errno;
    } while (error == EINTR);
    patience.tv_sec = 0;
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    return error;
}

static int connect_to_router(void) {
    const char *path = socket_path();
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return errno;
    }
    router_socket = fd; // Already, so that a child forked meanwhile closes it.
    int error = connect_socket(fd, path);
    if (error != 0) {
        vw_explain("no router at %s (%s); start the program with `verbway run`, or give its container "
                   "a Verbway device",
                   path, strerror(error));
        error = ENODEV;
    } else {
        error = shake_hands(fd, path);
    }
    if (error != 0) {
        router_socket = -1;
        close(fd);
    }
    return error;
}

static int exchange(struct vw_call *call, uint32_t context) {
    if (lost) {
        return EIO;
    }
    int error = router_socket < 0 ? connect_to_router() : 0;
    if (error == 0) {
        error = !send_request(router_socket, call, context) ? -1 : posted > 0 ? 0 : receive_reply(router_socket, call);
    }
    if (error < 0) {
        vw_connection_mark_lost();
        return EIO;
    }
    return error;
}

static int call_when_free(struct vw_call *call, uint32_t context, int (*lock)(pthread_mutex_t *)) {
    call->received_size = 0;
    call->fd_count = 0;
    const int saved_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int error = EWOULDBLOCK;
    if (lock(&call_mutex) == 0) {
        error = exchange(call, context);
        pthread_mutex_unlock(&call_mutex);
    }
    pthread_setcancelstate(cancel_state, NULL);
    errno = error != 0 ? error : saved_errno;
    return error;
}

int vw_connection_call(struct vw_call *call, uint32_t context) {
    return call_when_free(call, context, pthread_mutex_lock);
}

int vw_connection_try_call(struct vw_call *call) {
    return call_when_free(call, 0, pthread_mutex_trylock);
}

int vw_client_call(struct vw_call *call) {
    return vw_connection_call(call, 0);
}

int vw_client_command(const char *verb, uint32_t command, const void *request, size_t request_size, void *response,
                      size_t response_size) {
    struct vw_call call = {.command = command,
                           .request = request,
                           .request_size = request_size,
                           .response = response,
                           .response_size = response_size,
                           .verb = verb};
    const int error = vw_client_call(&call);
    close_descriptors(&call);
    return error;
}

uint32_t vw_client_generation(void) {
    return generation;
}

int vw_connection_socket(void) {
    return router_socket;
}

void vw_connection_abandon(void) {
    lost = true;
    shutdown(router_socket, SHUT_RDWR); // Wakes every thread that waits on it.
}

void vw_connection_mark_lost(void) {
    if (!atomic_exchange(&lost, true)) {
        vw_explain("lost the router at %s: it stopped, or removed this endpoint; the device has failed", socket_path());
        vw_connection_abandon();
    }
}

bool vw_connection_is_lost(void) {
    return lost;
}

static void start_generation(void) {
    const int fd = atomic_exchange(&router_socket, -1);
    if (fd >= 0) {
        close(fd);
    }
    lost = false;
    generation++;
}

void vw_connection_close(void) {
    pthread_mutex_lock(&call_mutex);
    start_generation();
    pthread_mutex_unlock(&call_mutex);
}

void vw_connection_fork_child(void) {
    pthread_mutex_init(&call_mutex, NULL);
    start_generation();
}
