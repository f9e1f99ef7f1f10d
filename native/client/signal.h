// The descriptor of an event queue. As with a kernel device there is just one: a datagram socket that is connected to
// itself, and so hears nobody else. A socket, because waiting must not consume (MSG_PEEK) and consuming must not wait.
#ifndef VERBWAY_CLIENT_SIGNAL_H
#define VERBWAY_CLIENT_SIGNAL_H

#include <stdint.h>
#include <sys/un.h>

#include "client/syscalls.h"

enum { VW_SIGNAL_NAME_BYTES = 24 };

// Returns the descriptor, or -1 with errno set.
static inline int vw_signal_open(void) {
    const int fd = (int)syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    // A random abstract name, since gVisor does not choose one. In letters, as tools print /proc/net/unix as text.
    uint8_t random[VW_SIGNAL_NAME_BYTES] = {0};
    syscall(SYS_getrandom, random, sizeof random, 0);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    const size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + VW_SIGNAL_NAME_BYTES;
    for (size_t index = 0; index < sizeof random; index++)
        name.sun_path[1 + index] = (char)('a' + (random[index] & 15));
    if (syscall(SYS_bind, fd, &name, size) || syscall(SYS_connect, fd, &name, size)) {
        const int error = errno;
        syscall(SYS_close, fd);
        errno = error;
        return -1;
    }
    // What a stranger may have sent before the connect.
    char byte = 0;
    while (syscall(SYS_recvfrom, fd, &byte, 1, MSG_DONTWAIT, NULL, NULL) >= 0) {
    }
    return fd;
}

// Each event makes an edge for EPOLLET, as the kernel's do, and leaves one byte in the socket.
static inline void vw_signal_raise(int fd, bool is_raised) {
    vw_send_byte(fd);
    if (is_raised)
        vw_discard_bytes(fd, 1);
}

static inline void vw_signal_lower(int fd) {
    vw_discard_bytes(fd, 1);
}

// From now on a reader finds the end: the empty datagram tells one that does not block.
static inline void vw_signal_end(int fd) {
    const int saved_errno = errno;
    syscall(SYS_sendto, fd, "", 0, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
    syscall(SYS_shutdown, fd, SHUT_RD);
    errno = saved_errno;
}

#endif
