// Serves the work ring: the library's part as the device's DMA engine.
#ifndef VERBWAY_VERBS_WORK_H
#define VERBWAY_VERBS_WORK_H

#include "verbs/session.h"

// Serves what the engine has published so far, with the work mutex held. Says if there was anything.
bool vw_work_serve(struct vw_session *session);

// The same without the mutex: does nothing if another thread is serving.
static inline bool vw_work_try_serve(struct vw_session *session) {
    if (!vw_ring_pending(&session->work) || pthread_mutex_trylock(&session->work_mutex) != 0) {
        return false;
    }
    const bool served = vw_work_serve(session);
    pthread_mutex_unlock(&session->work_mutex);
    return served;
}

#endif
