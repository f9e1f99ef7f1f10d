// One thread's sleep on sockets and plain descriptors. The thread polls the sockets' completion channels itself, and
// has an eventfd for whatever another thread sees first.
#ifndef VERBWAY_RSOCKETS_SLEEPER_H
#define VERBWAY_RSOCKETS_SLEEPER_H

#include "rsockets/socket.h"

#define RS_FOREVER UINT64_MAX

struct rs_sleeper;

// ppoll, except that the signals with which `mapped` memory pauses threads do not interrupt it.
int rs_poll_plain(struct pollfd *fds, nfds_t count, uint64_t deadline);

// Gives ppoll's timeout: `left`, or NULL for no deadline.
const struct timespec *rs_time_until(uint64_t deadline, struct timespec *left);

// Gives this thread's, watching nothing; or NULL with errno set.
struct rs_sleeper *rs_sleeper_begin(void);
// The socket is locked. The caller must look at it again afterwards.
void rs_sleeper_watch(struct rs_sleeper *sleeper, struct rs_socket *socket);
void rs_sleeper_watch_fd(struct rs_sleeper *sleeper, int fd, short events);
// Returns zero or an errno. A cancellation point.
int rs_sleeper_sleep(struct rs_sleeper *sleeper, uint64_t deadline);
void rs_sleeper_end(struct rs_sleeper *sleeper);

#endif
