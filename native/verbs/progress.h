// The thread that serves the work ring when the program does not, and watches the router.
#ifndef VERBWAY_VERBS_PROGRESS_H
#define VERBWAY_VERBS_PROGRESS_H

#include "verbs/session.h"

// The thread ends once the connection is lost, after failing the device.
int vw_progress_start(struct vw_session *session);

void vw_progress_wake(struct vw_session *session);

#endif
