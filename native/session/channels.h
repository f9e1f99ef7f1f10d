// Opening and closing direct channels. Only the progress thread does, since both take a command.
#ifndef VERBWAY_SESSION_CHANNELS_H
#define VERBWAY_SESSION_CHANNELS_H

#include "session/state.h"

// Without the lock. Returns false if another thread's command is in the way, and it must be called again soon.
bool vw_tend_channels(struct vw_session *session);

// For a session that has failed or is inherited: tells each peer by hanging up.
void vw_hang_up_channels(struct vw_session *session);
// For one that is being destroyed.
void vw_unmap_channels(struct vw_session *session);

#endif
