#include "session/doorbells.h"

#include "client/syscalls.h"

enum { DESCRIPTORS = -2, BYTES_AT_ONCE = 64 };

// The bytes that come next, 0 at the end, -1 if there are none yet, or DESCRIPTORS. A peek closes nothing.
static long peek(int doorbell) {
    char bytes[BYTES_AT_ONCE];
    struct iovec data = {bytes, sizeof bytes};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    const long count = syscall(SYS_recvmsg, doorbell, &message, MSG_PEEK | MSG_DONTWAIT);
    if (count < 0) {
        return errno == EAGAIN || errno == EINTR ? -1 : 0;
    }
    return message.msg_flags & MSG_CTRUNC ? DESCRIPTORS : count;
}

// In a sandbox a second system call would double the cost of a wake-up.
bool vw_hear_doorbell(const struct vw_session *session, const struct vw_path *channel) {
    const long count = session->sandboxed ? BYTES_AT_ONCE : peek(channel->doorbell);
    return count == -1 || (count > 0 && vw_discard_bytes(channel->doorbell, (size_t)count));
}

static void *close_descriptor(void *fd) {
    close((int)(intptr_t)fd);
    return NULL;
}

void vw_close_doorbell(const struct vw_session *session, const struct vw_path *channel) {
    const int doorbell = channel->doorbell;
    long count = 0;
    if (vw_session_inherited(session)) {
        close(doorbell); // The parent still uses it.
        return;
    }
    shutdown(doorbell, SHUT_RDWR);
    while (!session->sandboxed && (count = peek(doorbell)) > 0) {
        vw_discard_bytes(doorbell, (size_t)count);
    }
    pthread_t closer;
    if (count != DESCRIPTORS) {
        close(doorbell);
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the argument is the descriptor
    } else if (pthread_create(&closer, NULL, close_descriptor, (void *)(intptr_t)doorbell) == 0) {
        pthread_detach(closer);
    }
}
