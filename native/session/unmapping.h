// Keeps `staged` regions from outliving their mappings. A call that takes registered pages away runs with the session's
// traffic stopped, and cuts them out of their regions before it returns.
#ifndef VERBWAY_SESSION_UNMAPPING_H
#define VERBWAY_SESSION_UNMAPPING_H

#include "memory/unmapping/spans.h"
#include "session/state.h"

struct vw_watched_region {
    struct vw_span span;
    struct vw_keys *keys;
    struct vw_key *key;
    struct vw_gaps gaps;
};

// One thread at a time, and none may fork meanwhile. Only the current session moves traffic, so only it is watched.
void vw_unmapping_start(struct vw_session *session);
// Once this returns, the session is not touched again.
void vw_unmapping_stop(void);
void vw_unmapping_fork_child(void);

// With the session's lock. A region keeps the gaps that it has.
void vw_watch_region(struct vw_session *session, struct vw_watched_region *region, struct vw_key *key);
void vw_unwatch_region(struct vw_watched_region *region);

// A thread that unmaps may hold a lock of the allocator's. So whoever holds the session's lock lends it to such threads
// for as long as it may wait for the allocator. The library's own malloc and free do this by themselves.
bool vw_lend_session_lock(void); // False if this thread does not hold it.
void vw_reclaim_session_lock(bool was_lent);

#endif
