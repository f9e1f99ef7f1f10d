// Asynchronous events, from the work ring to ibv_get_async_event.
#ifndef VERBWAY_VERBS_ASYNC_H
#define VERBWAY_VERBS_ASYNC_H

#include "verbs/session.h"

// With the work mutex held.
void vw_async_deliver(struct vw_session *session, const struct vw_event *event);

// The router is lost: gives every context IBV_EVENT_DEVICE_FATAL, once, and ends every wait.
void vw_async_fail_device(struct vw_session *session);

#endif
