#include "verbs/waiting.h"

#include "verbs/clock.h"

#include <sched.h>

enum { LINGER_NS = 20000, POLLS_PER_YIELD = 16 };

static bool shares_cpu_with_engine(const struct vw_session *session) {
    return (uint32_t)sched_getcpu() == vw_hint_get(&session->shared->engine_cpu);
}

void vw_progress_pace_init(struct vw_progress_pace *pace) {
    pace->credit = 0;
}

bool vw_progress_linger(struct vw_session *session, struct vw_progress_pace *pace, uint64_t accesses) {
    (void)pace;
    if (accesses < 2 || vw_hint_get(&session->shared->polling)) {
        return false;
    }
    const uint64_t deadline = vw_now_ns() + LINGER_NS;
    while (!vw_ring_pending(&session->work)) {
        if (vw_now_ns() > deadline) {
            return false;
        }
        sched_yield();
    }
    return true;
}

void vw_poller_back_off(struct vw_session *session, unsigned streak) {
    if (streak % POLLS_PER_YIELD == 0 || shares_cpu_with_engine(session)) {
        sched_yield();
    }
}
