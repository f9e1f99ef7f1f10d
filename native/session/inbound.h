// Taking packets off the rings that this process reads. A channel's are hostile input. All need the session's lock.
#ifndef VERBWAY_SESSION_INBOUND_H
#define VERBWAY_SESSION_INBOUND_H

#include "session/state.h"

enum vw_depth {
    VW_ONE_BATCH,  // For a poller, who has completions to hand over.
    VW_EVERYTHING, // All that is there now.
};

enum vw_drained {
    VW_TOOK_SOME = 1,
    VW_LEFT_SOME = 2, // Another thread is in the way, or the program is about to post the receives.
};

// Return vw_drained bits. Call vw_answer next.
unsigned vw_drain(struct vw_session *session, struct vw_path *path, enum vw_depth depth);
unsigned vw_drain_all(struct vw_session *session, enum vw_depth depth);

#endif
