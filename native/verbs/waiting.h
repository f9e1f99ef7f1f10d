// When to spin, yield or sleep. None of it is needed for correctness.
#ifndef VERBWAY_VERBS_WAITING_H
#define VERBWAY_VERBS_WAITING_H

#include "verbs/session.h"

struct vw_progress_pace {
    unsigned credit;
};

void vw_progress_pace_init(struct vw_progress_pace *pace);

// After the progress thread did `accesses` copies: waits briefly for more if that is likely to pay.
// Returns false when the thread should sleep.
bool vw_progress_linger(struct vw_session *session, struct vw_progress_pace *pace, uint64_t accesses);

// After the `streak`th poll in a row that found no work.
void vw_poller_back_off(struct vw_session *session, unsigned streak);

#endif
