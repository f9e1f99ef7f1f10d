// Starting and ending sessions, and the QPs that they host.
#ifndef VERBWAY_SESSION_SESSION_H
#define VERBWAY_SESSION_SESSION_H

#include "client/client.h"
#include "session/state.h"

// The current session, started if there is none or its router was lost; contexts of the old one stay failed. Returns
// NULL with errno set.
struct vw_session *vw_session_acquire(bool stages_memory);
// With the last reference, the library gives back all that it holds in the process.
void vw_session_release(struct vw_session *session);

// A command that needs no context. With no session, it has a connection of its own.
int vw_session_query(struct vw_call *call);

// These take the lock.
void vw_session_listen(struct vw_session *session, struct vw_listener *listener);
void vw_session_stop_listening(struct vw_session *session, struct vw_listener *listener);

#endif
