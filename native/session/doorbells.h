// A channel's doorbell, whose other end a hostile process may hold.
//
// Before Linux 6.16 it can send descriptors. Whichever thread drops one, by reading past it or by closing the socket,
// may run its last close, and that can wait for as long as the sender likes (a TCP socket with SO_LINGER).
#ifndef VERBWAY_SESSION_DOORBELLS_H
#define VERBWAY_SESSION_DOORBELLS_H

#include "session/state.h"

// Takes the wake-ups. False once the peer has closed it, or sent descriptors.
bool vw_hear_doorbell(const struct vw_session *session, const struct vw_path *channel);
// Never waits.
void vw_close_doorbell(const struct vw_session *session, const struct vw_path *channel);

#endif
