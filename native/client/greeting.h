// Finding the router, and the first command of a connection.
#ifndef VERBWAY_CLIENT_GREETING_H
#define VERBWAY_CLIENT_GREETING_H

#include <stdint.h>

// As it was at the latest vw_greet.
const char *vw_router_path(void);

// Connects a new socket and says hello. Returns 0, an errno that it has explained, or VW_BROKEN.
int vw_greet(int fd);

// Connects a new socket, and has the next router know this process by its token. Returns 0, that router's refusal, or
// VW_BROKEN if there is none yet.
int vw_greet_again(int fd, const uint8_t *token);

// The router has been waited for in vain, so vw_greet does not wait again until one has answered.
void vw_expect_no_router(void);

#endif
