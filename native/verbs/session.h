// The rings that the process shares with the engine, used by all of its contexts.
//
// Lock order: a CQ's lock, `submit_lock`, `work_mutex`, an event queue's mutex.
#ifndef VERBWAY_VERBS_SESSION_H
#define VERBWAY_VERBS_SESSION_H

#include "abi/records.h"
#include "verbs/api.h"
#include "verbs/spinlock.h"
#include "verbs/table.h"

enum vw_health {
    VW_HEALTHY,
    VW_ROUTER_LOST,
    VW_INHERITED, // By a forked child: the rings are not mapped and any lock may be stuck.
};

enum { VW_CACHE_LINE = 64 };

struct vw_session {
    _Atomic enum vw_health health;
    struct vw_shared *shared;
    bool sandboxed;
    int doorbell;
    int progress_wakeup; // An eventfd.
    pthread_t progress_thread;
    uint64_t no_lingering_until_ns; // That thread's own.
    unsigned references;            // Contexts, and one while this is the current session.

    _Alignas(VW_CACHE_LINE) struct vw_spinlock submit_lock;
    struct vw_ring submit;

    _Alignas(VW_CACHE_LINE) pthread_mutex_t work_mutex; // Guards all that follows.
    struct vw_ring work;
    struct vw_ring reply;
    struct vw_table contexts;
    struct vw_table qps;
    struct vw_table srqs;
    unsigned armed_cqs;
    bool has_qps_to_fail;
    uint64_t remote_accesses; // Copies and atomics done for peers; tells the waiting policy of traffic.
    _Atomic unsigned empty_polls;
    _Atomic bool served_unheard; // the engine may have slept through the last batch
};

// The current session, started if there is none. Returns NULL with errno set.
struct vw_session *vw_session_acquire(void);
void vw_session_release(struct vw_session *session);

// If the router was lost, lets the next command try a new one. The old contexts stay failed.
void vw_session_retire_if_lost(void);

// For a ring that is full: lets the engine run, more patiently as `attempt` grows. Returns false if
// the engine is gone.
bool vw_session_await_engine(struct vw_session *session, unsigned attempt);

void vw_session_ring_engine(struct vw_session *session, uint32_t reasons);

static inline bool vw_session_failed(const struct vw_session *session) {
    return VW_UNLIKELY(atomic_load_explicit(&session->health, memory_order_relaxed) != VW_HEALTHY);
}

static inline bool vw_session_inherited(const struct vw_session *session) {
    return VW_UNLIKELY(atomic_load_explicit(&session->health, memory_order_relaxed) == VW_INHERITED);
}

// After publishing or releasing records: makes a system call only if the engine sleeps.
static inline void vw_session_wake_engine(struct vw_session *session, uint32_t reasons) {
    vw_full_fence();
    if (VW_UNLIKELY(__atomic_load_n(&session->shared->engine_bell.wanted, __ATOMIC_RELAXED) & reasons)) {
        vw_session_ring_engine(session, reasons);
    }
}

static inline uint32_t vw_hint_get(const struct vw_hint *hint) {
    return __atomic_load_n(&hint->value, __ATOMIC_RELAXED);
}

// Stores only a change, so that the engine keeps its copy of the cache line.
static inline void vw_hint_set(struct vw_hint *hint, uint32_t value) {
    if (vw_hint_get(hint) != value) {
        __atomic_store_n(&hint->value, value, __ATOMIC_RELAXED);
    }
}

#endif
