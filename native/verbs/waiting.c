#include "verbs/waiting.h"

#include "verbs/clock.h"

#include <sched.h>

enum {
    LINGER_NS = 40000,
    LOST_CPU_NS = 500000,
    PAUSE_PER_LOST_NS = 8,
    SANDBOX_LINGER_NS = 1000000,
    SANDBOX_POLLS_PER_YIELD = 1 << 15,
};

bool vw_shares_cpu_with_engine(struct vw_session *session) {
    if (session->sandboxed) {
        return false; // A sandbox's CPU numbers are not the host's.
    }
    const uint32_t cpu = (uint32_t)sched_getcpu();
    vw_hint_set(&session->shared->library_cpu, cpu + 1);
    return cpu == vw_hint_get(&session->shared->engine_cpu);
}

bool vw_progress_linger(struct vw_session *session, bool expects_more) {
    if (vw_shares_cpu_with_engine(session) || !expects_more || vw_hint_get(&session->shared->polling)) {
        return false;
    }
    const uint64_t start = vw_now_ns();
    const uint64_t deadline = start + (session->sandboxed ? SANDBOX_LINGER_NS : LINGER_NS);
    for (uint64_t now = start; !vw_ring_pending(&session->work);) {
        if (now > deadline || now < session->no_lingering_until_ns) {
            return false;
        }
        if (!session->sandboxed) {
            sched_yield(); // The sender may be waiting for this CPU.
        }
        now = vw_now_ns();
        // The CPU went to a thread that does not yield. Only a sleeper can preempt that.
        if (!session->sandboxed && now - start > LOST_CPU_NS) {
            session->no_lingering_until_ns = now + (now - start) * PAUSE_PER_LOST_NS;
        }
    }
    return true;
}

void vw_poller_back_off(struct vw_session *session) {
    (void)vw_shares_cpu_with_engine(session);
    const uint32_t wanted = __atomic_load_n(&session->shared->engine_bell.wanted, __ATOMIC_RELAXED);
    if ((wanted & VW_WAKE_POLLING) &&
        (atomic_exchange_explicit(&session->served_unheard, false, memory_order_relaxed) ||
         vw_ring_pending(&session->submit))) {
        vw_session_ring_engine(session, VW_WAKE_POLLING);
    } else if (!session->sandboxed ||
               atomic_fetch_add_explicit(&session->empty_polls, 1, memory_order_relaxed) % SANDBOX_POLLS_PER_YIELD ==
                   0) {
        sched_yield();
    }
}
