// Writing to the submit ring: take `submit_lock`, reserve and commit records, then finish.
#ifndef VERBWAY_VERBS_SUBMIT_H
#define VERBWAY_VERBS_SUBMIT_H

#include "verbs/session.h"

void *vw_submit_await_room(struct vw_session *session, uint32_t size);

// Waits while the ring is full. NULL only if the engine is gone.
static inline void *vw_submit_reserve(struct vw_session *session, uint32_t size) {
    void *room = vw_ring_reserve(&session->submit, size);
    return VW_UNLIKELY(room == NULL) ? vw_submit_await_room(session, size) : room;
}

// Hands the records to the engine and releases the lock.
static inline void vw_submit_finish(struct vw_session *session, enum vw_wake_reason reason) {
    vw_ring_publish(&session->submit);
    vw_spin_unlock(&session->submit_lock);
    vw_session_wake_engine(session, reason);
}

#endif
