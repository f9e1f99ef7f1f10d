// When to spin, yield or sleep. None of it is needed for correctness.
#ifndef VERBWAY_VERBS_WAITING_H
#define VERBWAY_VERBS_WAITING_H

#include "verbs/session.h"

// Also tells the engine where this thread runs.
bool vw_shares_cpu_with_engine(struct vw_session *session);

// After the progress thread served a batch: waits briefly for more if that is likely to pay.
// Returns false when the thread should sleep.
bool vw_progress_linger(struct vw_session *session, bool expects_more);

// After a poll that found no work.
void vw_poller_back_off(struct vw_session *session);

#endif
