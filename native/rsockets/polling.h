// Looking at one descriptor, for rpoll and repoll_wait.
#ifndef VERBWAY_RSOCKETS_POLLING_H
#define VERBWAY_RSOCKETS_POLLING_H

#include "rsockets/waiting.h"

// Brings a locked socket up to date, and gives those of `wanted` that hold, with errors and hang-ups.
short rs_poll_socket(struct rs_socket *socket, short wanted, struct rs_sleeper *sleeper);

#endif
