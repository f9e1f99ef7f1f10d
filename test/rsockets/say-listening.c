// Preloaded into rsocket servers, which do not say when a client can come. The line is stock-aid.c's.
#include <dlfcn.h>
#include <rdma/rsocket.h>
#include <stdio.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static int announce(int result) {
    return result == 0 && fputs("now listening\n", stderr) < 0 ? -1 : result;
}

int rlisten(int socket, int backlog) {
    return announce(NEXT(rlisten)(socket, backlog));
}

int rbind(int socket, const struct sockaddr *address, socklen_t size) {
    int type = 0;
    const int result = NEXT(rbind)(socket, address, size);
    const int is_datagram = result == 0 &&
                            NEXT(rgetsockopt)(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
                            type == SOCK_DGRAM;
    return is_datagram ? announce(result) : result;
}
