// A named pipe from the router. While this process holds it, the next router knows that it is alive, keeps its numbers
// and ports, and writes here when it is ready.
#ifndef VERBWAY_CLIENT_LIFELINE_H
#define VERBWAY_CLIENT_LIFELINE_H

#include <stdbool.h>
#include <stdint.h>

#include "abi/commands.h"

// Owns `fd`.
void vw_lifeline_hold(int fd, const struct vw_open_lifeline_reply *terms);
void vw_lifeline_close(void);
bool vw_lifeline_is_held(void);
const uint8_t *vw_lifeline_token(void);

// Waits until it is worth trying the socket. False if this process has been dismissed, or has waited long enough.
// `*waited_s` starts at 0, and leaves out the time for which the process was stopped.
bool vw_lifeline_await(uint32_t *waited_s);

// Makes vw_lifeline_await return false.
void vw_lifeline_cut(void);

#endif
