// System calls made with a lock held. Unlike libc's wrappers they are not cancellation points, and
// they leave errno alone.
#ifndef VERBWAY_CLIENT_SYSCALLS_H
#define VERBWAY_CLIENT_SYSCALLS_H

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static inline void vw_send_byte(int fd) {
    const int saved_errno = errno;
    syscall(SYS_sendto, fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
    errno = saved_errno;
}

// Takes up to `most` bytes off a socket. False once the other side has closed it.
static inline bool vw_discard_bytes(int fd, size_t most) {
    const int saved_errno = errno;
    char bytes[64];
    const long count =
        syscall(SYS_recvfrom, fd, bytes, most < sizeof bytes ? most : sizeof bytes, MSG_DONTWAIT, NULL, NULL);
    const bool open = count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
    errno = saved_errno;
    return open;
}

// Whether `watched` became ready within the time, which is under a second. NULL just sleeps.
static inline bool vw_poll_briefly(struct pollfd *watched, long nanoseconds) {
    const int saved_errno = errno;
    struct timespec timeout = {.tv_nsec = nanoseconds};
    const long ready = syscall(SYS_ppoll, watched, watched != NULL ? 1 : 0, &timeout, NULL, 0);
    errno = saved_errno;
    return ready > 0;
}

#endif
