// Carrying a session over a restart of its router. The progress thread calls these, without the lock.
#ifndef VERBWAY_SESSION_RESTART_H
#define VERBWAY_SESSION_RESTART_H

#include "session/state.h"

// When the router has gone, pauses the traffic through the switch, and starts a thread that returns to the next one.
// Returns how long the caller may sleep.
uint64_t vw_follow_router(struct vw_session *session);

// Once the connection is lost.
void vw_stop_following_router(struct vw_session *session);

#endif
