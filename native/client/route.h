// Asks the network namespace's routing table.
#ifndef VERBWAY_CLIENT_ROUTE_H
#define VERBWAY_CLIENT_ROUTE_H

#include "client/syscalls.h"

// The address that IP would send from. Connecting a UDP socket sends nothing. Under librspreload.so, libc's socket()
// would give an rsocket.
static inline bool vw_routed_source(const struct sockaddr *destination, socklen_t size,
                                    struct sockaddr_storage *source) {
    const long fd = syscall(SYS_socket, destination->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    socklen_t source_size = sizeof *source;
    const bool is_routed =
        syscall(SYS_connect, fd, destination, size) == 0 && syscall(SYS_getsockname, fd, source, &source_size) == 0;
    syscall(SYS_close, fd);
    return is_routed;
}

#endif
