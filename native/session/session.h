// Starting and ending sessions, and the QPs that they host.
#ifndef VERBWAY_SESSION_SESSION_H
#define VERBWAY_SESSION_SESSION_H

#include "session/state.h"

// The current session, started if there is none. Returns NULL with errno set.
struct vw_session *vw_session_acquire(void);
void vw_session_release(struct vw_session *session);

// If the router was lost, lets the next command try a new one. The old contexts stay failed.
void vw_session_retire_if_lost(void);

// These take the lock.
void vw_session_listen(struct vw_session *session, struct vw_listener *listener);
void vw_session_stop_listening(struct vw_session *session, struct vw_listener *listener);

#endif
