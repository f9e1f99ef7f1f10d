// Cases that hold for rsockets and, built with ON_THE_KERNEL, for TCP and UDP. Both ends are in one process.
#ifndef VERBWAY_TEST_RSOCKETS_CASES_H
#define VERBWAY_TEST_RSOCKETS_CASES_H

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <stdbool.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../cm/must.h"

#ifdef ON_THE_KERNEL
#define rsocket socket
#define rbind bind
#define rlisten listen
#define raccept accept
#define rconnect connect
#define rshutdown shutdown
#define rclose close
#define rsend send
#define rsendto sendto
#define rsendmsg sendmsg
#define rrecv recv
#define rrecvfrom recvfrom
#define rrecvmsg recvmsg
#define rreadv readv
#define rwritev writev
#define rpoll poll
#define rselect select
#define rgetsockname getsockname
#define rgetpeername getpeername
#define rsetsockopt setsockopt
#define rgetsockopt getsockopt
#define rfcntl fcntl
#define repoll_create epoll_create1
#define repoll_ctl epoll_ctl
#define repoll_wait epoll_wait
#else
// The system's library may be too old to link these from.
#define LOOKED_UP(name, like) ((__typeof__(&(like)))dlsym(RTLD_DEFAULT, name))
#define repoll_create LOOKED_UP("repoll_create", epoll_create1)
#define repoll_ctl LOOKED_UP("repoll_ctl", epoll_ctl)
#define repoll_wait LOOKED_UP("repoll_wait", epoll_wait)
#endif

#define FAILS(call, error) MUST((ssize_t)(call) == -1 && errno == (error))

void add_case(const char *name, void (*run)(void));
#define CASE(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void add_##name(void) {                                                        \
        add_case(#name, name);                                                                                         \
    }                                                                                                                  \
    static void name(void)

enum { PATIENCE_MS = 60000 };

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};
// This process's, with port 0.
extern union address own_ipv4;
extern union address own_ipv6;

struct pair {
    int active;
    int passive;
};

// Gives a socket on `*address`, and fills in the port.
int bound(int type, union address *address);
int listening(union address *address, int backlog);
int connected(int type, const union address *address);
// Zero leaves the buffers as they are.
struct pair connected_pair(int buffer_bytes);
void set_number(int fd, int level, int name, int value);
int number_of(int fd, int level, int name);
short events_of(int fd, short wanted, int timeout_ms);

uint8_t byte_at(size_t position);
void fill(uint8_t *bytes, size_t length, size_t position);
void check(const uint8_t *bytes, size_t length, size_t position);

// Runs in a new thread, and returns once that sleeps.
pthread_t start_until_asleep(void *(*run)(void *), void *argument);

#endif
