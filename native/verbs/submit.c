#include "verbs/submit.h"

#include "verbs/work.h"

void *vw_submit_await_room(struct vw_session *session, uint32_t size) {
    void *room = NULL;
    vw_ring_publish(&session->submit);
    for (unsigned attempt = 0; room == NULL; attempt++) {
        vw_session_wake_engine(session, VW_WAKE_PRODUCED | VW_WAKE_POLLING);
        // The engine may itself be waiting for room on the work ring.
        if (!vw_work_try_serve(session) && !vw_session_await_engine(session, attempt)) {
            return NULL;
        }
        room = vw_ring_reserve(&session->submit, size);
    }
    return room;
}
