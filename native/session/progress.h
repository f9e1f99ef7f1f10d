// The thread that moves traffic when the program does not, runs the timers and watches the router.
#ifndef VERBWAY_SESSION_PROGRESS_H
#define VERBWAY_SESSION_PROGRESS_H

#include "session/state.h"

// The thread ends once the connection is lost, after failing the device.
int vw_progress_start(struct vw_session *session);

// The router is lost: gives every context IBV_EVENT_DEVICE_FATAL, once, and ends every wait and every copy.
void vw_fail_device(struct vw_session *session);

#endif
