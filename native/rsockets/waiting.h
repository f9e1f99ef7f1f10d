// Spin while it pays, then sleep.
#ifndef VERBWAY_RSOCKETS_WAITING_H
#define VERBWAY_RSOCKETS_WAITING_H

#include "rsockets/sleeper.h"

// Returns zero to go on waiting. Given a sleeper, it has that watch all that it looks at.
typedef int rs_look(void *argument, struct rs_sleeper *sleeper);

// Returns what `look` did; zero at the deadline; or minus an errno.
int rs_await(rs_look *look, void *argument, uint64_t deadline);

// From poll's timeout.
uint64_t rs_deadline_in(int milliseconds);
// From a socket's, where zero means none.
uint64_t rs_deadline_of(const struct timeval *timeout);

// Brings a locked socket up to date, and has the sleeper watch it if there is one.
void rs_refresh(struct rs_socket *socket, struct rs_sleeper *sleeper);

// A call that blocks on one socket. `deadline` is zero until it first has to wait.
struct rs_wait {
    bool (*until)(const struct rs_socket *socket);
    const struct timeval *timeout;
    uint64_t deadline;
};

// Lets go of the socket meanwhile. Returns zero once the condition has held, which the caller must check again; EAGAIN
// at the timeout; EINTR; or EBADF if the socket was closed, and must then only be unlocked.
int rs_wait(struct rs_socket *socket, struct rs_wait *wait);

#endif
