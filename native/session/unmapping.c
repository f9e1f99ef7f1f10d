#include "session/unmapping.h"

#include "client/client.h"
#include "memory/range.h"
#include "memory/unmapping/intercept.h"

// Some seconds, for a signal handler that waits for the copy which it interrupted.
enum { PATIENCE = 40000 };
enum { NOT_LENT = 1 };

static struct vw_session *_Atomic watched;
static _Atomic unsigned visitors;            // Threads that may be using `watched`.
static struct vw_spinlock loan = {NOT_LENT}; // Free while the session's lock is lent.

// Comes after the session's lock. Its holder waits for nothing.
static struct vw_spinlock regions_lock;
static struct vw_span *regions;

bool vw_lend_session_lock(void) {
    visitors++;
    const struct vw_session *session = watched;
    const bool lends = session != NULL && vw_spin_is_mine(&session->lock);
    visitors--;
    if (lends) {
        vw_spin_unlock(&loan);
    }
    return lends;
}

void vw_reclaim_session_lock(bool was_lent) {
    if (was_lent) {
        vw_spin_lock(&loan);
    }
}

void vw_watch_region(struct vw_session *session, struct vw_watched_region *region, struct vw_key *key) {
    region->key = key;
    region->keys = &session->transport.keys;
    region->span.addresses = (struct vw_addresses){(uintptr_t)key->bytes, (uintptr_t)key->bytes + key->length};
    region->span.priority = key->key;
    vw_keys_track_gaps(key, &region->gaps);
    if (session == watched && key->length != 0) {
        vw_spin_lock(&regions_lock);
        vw_spans_insert(&regions, &region->span);
        vw_spin_unlock(&regions_lock);
    }
}

void vw_unwatch_region(struct vw_watched_region *region) {
    vw_spin_lock(&regions_lock);
    vw_spans_remove(&regions, &region->span);
    vw_spin_unlock(&regions_lock);
}

static bool visit_regions(struct vw_addresses addresses, void (*visit)(struct vw_span *, struct vw_addresses)) {
    if (addresses.start >= addresses.end || vw_spin_is_mine(&regions_lock)) {
        return false; // The latter in a signal handler.
    }
    // A forked child can find the lock stuck, until our fork handler has run.
    for (unsigned attempt = 0; !vw_spin_try_lock(&regions_lock); attempt++) {
        if (attempt == PATIENCE) {
            return false;
        }
        vw_back_off(attempt);
    }
    const bool found = vw_spans_visit(regions, addresses, visit);
    vw_spin_unlock(&regions_lock);
    return found;
}

static void cut_region(struct vw_span *span, struct vw_addresses lost) {
    struct vw_watched_region *region = VW_CONTAINER(span, struct vw_watched_region, span);
    vw_keys_cut(region->keys, region->key, (struct vw_gap){lost.start, lost.end});
}

static void cut_regions(struct vw_addresses lost) {
    visit_regions(lost, cut_region);
}

// Returns the lock to release, if any, once no copy is under way or can start. It does not use vw_enter and vw_leave,
// which allocate.
static struct vw_spinlock *stop_traffic(struct vw_session *session) {
    struct vw_spinlock *taken = NULL;
    unsigned attempt = 0;
    while (taken == NULL && !vw_spin_is_mine(&session->lock) && attempt < PATIENCE) {
        taken = vw_spin_try_lock(&session->lock) ? &session->lock : vw_spin_try_lock(&loan) ? &loan : NULL;
        vw_back_off(attempt++);
    }
    while (session->copies != session->copies_ended && attempt < PATIENCE) {
        vw_back_off(attempt++);
    }
    return taken;
}

static long make_threatening_call(const struct vw_system_call *call, struct vw_threat threat) {
    visitors++;
    struct vw_session *session = watched;
    struct vw_spinlock *taken = session != NULL ? stop_traffic(session) : NULL;
    const long result = vw_make_call(call);
    if (session != NULL) {
        vw_report_losses(call, threat, result, cut_regions);
    }
    if (taken != NULL) {
        vw_spin_unlock(taken);
    }
    visitors--;
    return result;
}

static long make_call(const struct vw_system_call *call) {
    const bool has_regions = __atomic_load_n(&regions, __ATOMIC_RELAXED) != NULL;
    const struct vw_threat threat = has_regions ? vw_threat_of(call) : (struct vw_threat){0};
    const long result = visit_regions(threat.removed, NULL) || visit_regions(threat.replaced, NULL)
                            ? make_threatening_call(call, threat)
                            : vw_make_call(call);
    vw_range_note_change();
    return result;
}

void vw_unmapping_start(struct vw_session *session) {
    watched = session;
    const int error = vw_intercept_start(make_call);
    vw_range_expect_notes(error == 0);
    if (error != 0 && error != ENOSYS) {
        vw_explain("ibv_open_device: cannot watch for the unmapping of registered memory (%s); let the process make "
                   "its code writable, or deregister each region before freeing it",
                   strerror(error));
    }
}

void vw_unmapping_stop(void) {
    struct vw_session *session = watched;
    if (session != NULL) {
        vw_spin_lock(&session->lock);
        watched = NULL;
        vw_spin_unlock(&session->lock);
        for (unsigned attempt = 0; visitors != 0; attempt++) {
            vw_back_off(attempt);
        }
    }
    vw_spin_lock(&regions_lock);
    regions = NULL;
    vw_spin_unlock(&regions_lock);
    vw_range_expect_notes(false);
    vw_intercept_stop();
}

void vw_unmapping_fork_child(void) {
    watched = NULL;
    visitors = 0;
    loan.holder = NOT_LENT;
    regions_lock.holder = 0;
    regions = NULL;
}
