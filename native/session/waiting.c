// The progress thread sleeps unless it is needed, and a peer wakes it for what the bell names.
//
//   A program that is not polling   Every packet wakes it.
//   One that polls ("attended")     Only a WRITE does, which the program could be watching its memory for. Nobody can
//                                   see any other packet's effect without polling or arming a CQ, and a peer that is
//                                   kept waiting rings urgently.
//   One whose polls keep placing    The thread looks in now and then instead ("napping").
//   WRITEs, or sending
#include "session/waiting.h"

#include <sched.h>

#include "client/clock.h"
#include "client/syscalls.h"
#include "session/completions.h"

enum {
    ATTENDED_NS = 2000000,
    NAP_NS = 200000,
    LONGEST_NAP_NS = 800000,
    NAP_DIVISOR = 16, // A nap that turns out needless costs no more than this share of the stream before it.
    WORK_FOR_A_NAP = 8,
    LONGEST_STINT_NS = 2000000,

    SPIN_NS = 60000,
    WAKE_UP_COST_NS = 40000, // What a spin that succeeds has saved.
    MOST_CREDIT_NS = 500000,
    REFILL_DIVISOR = 128,  // The share of all time that may be spent on spins that fail.
    MOST_REFILL_NS = 2000, // For each wait, or hundreds of processes would spin all the CPUs away.

    POLLS_PER_CLOCK = 16,
    POLL_NS = 10000,          // Before a poller hurries its peers and yields.
    SHARED_POLL_NS = 1000,    // The same, while its yields find another thread waiting.
    SHARED_HURRY_NS = 500000, // Its peers may then only be waiting for a CPU, and their threads would wait too.
    HANDOVER_NS = 1500,       // A yield that takes longer has.

    STREAM_PACKETS = 3,
    REST_NS = 700,

    SANDBOX_FACTOR = 32, // A sandbox's system calls cost that much more.
};

static uint64_t scaled(const struct vw_session *session, uint64_t nanoseconds) {
    return session->sandboxed ? nanoseconds * SANDBOX_FACTOR : nanoseconds;
}

// A reader on the heels of a stream takes each cache line from under its writer, and halves the rate of both.
void vw_caught_up(struct vw_session *session, const struct vw_path *path, unsigned packets) {
    if (packets >= STREAM_PACKETS) {
        atomic_store_explicit(&session->rests_until, vw_now_ns() + REST_NS, memory_order_relaxed);
        atomic_store_explicit(&session->resting, path, memory_order_relaxed);
    }
}

const struct vw_path *vw_resting_path(struct vw_session *session) {
    const struct vw_path *path = atomic_load_explicit(&session->resting, memory_order_relaxed);
    if (path == NULL || vw_now_ns() < atomic_load_explicit(&session->rests_until, memory_order_relaxed)) {
        return path;
    }
    atomic_store_explicit(&session->resting, NULL, memory_order_relaxed);
    return NULL;
}

// One acknowledgement may answer all that is out, and the stream then goes on.
static bool is_in_stream(const struct vw_hosted_qp *qp) {
    uint32_t *grace = &qp->session->stream_grace;
    if (qp->core.requester.sent - qp->core.requester.acked >= STREAM_PACKETS) {
        *grace = qp->core.requester.crosses_link ? STREAM_PACKETS : 0;
        return true;
    }
    return *grace != 0 && (*grace)-- != 0;
}

uint32_t vw_reasons_to_ring(const struct vw_hosted_qp *qp, const struct vw_packet *packet, bool is_direct) {
    const bool is_request = vw_is_request(packet->type);
    if (!is_direct) {
        const bool streams = is_request && is_in_stream(qp);
        return streams || (qp->session->is_polling && packet->type != VW_RESPONSE) ? VW_WAKE_LATER
                                                                                   : vw_wake_reason_of(packet);
    }
    if (packet->type == VW_DATAGRAM) {
        return VW_WAKE_PACKET | VW_WAKE_DATAGRAM;
    }
    // A program that waits for an event will not poll, and so would never hurry its peer.
    return vw_wake_reason_of(packet) | (is_request && qp->session->armed_for_connections != 0 ? VW_WAKE_URGENT : 0);
}

uint32_t vw_reasons_to_wake(const struct vw_session *session) {
    if (session->spinners != 0) {
        return 0;
    }
    // UCX keeps the CQ of its datagrams armed while it polls for the rest.
    const uint32_t always = VW_WAKE_URGENT | (session->armed_cqs != 0 ? VW_WAKE_DATAGRAM : 0);
    if (session->napping && session->armed_for_connections == 0) {
        return always;
    }
    const bool is_left_alone = !session->attended || session->armed_for_connections != 0;
    const bool for_sending = is_left_alone || !session->poller_sends;
    return always | VW_WAKE_WRITE | (is_left_alone || (for_sending && session->unsent_qps != 0) ? VW_WAKE_PACKET : 0) |
           (for_sending && vw_node_is_linked(&session->blocked) ? VW_WAKE_ROOM : 0);
}

void vw_set_bells(struct vw_session *session, uint32_t reasons) {
    session->wanted = reasons;
    vw_bell_set(session->to_switch.own_bell,
                reasons | (reasons & VW_WAKE_DATAGRAM ? VW_WAKE_PACKET | VW_WAKE_ROOM : 0));
    VW_EACH_CHANNEL(channel, session, session->open_channels) {
        vw_bell_set(channel->own_bell, reasons);
    }
    vw_full_fence();
}

// A sandbox's CPU numbers are not the host's.
static void publish_cpu(struct vw_session *session) {
    const uint32_t cpu = session->sandboxed ? 0 : (uint32_t)sched_getcpu() + 1;
    if (__atomic_load_n(&session->port->library_cpu, __ATOMIC_RELAXED) != cpu) {
        __atomic_store_n(&session->port->library_cpu, cpu, __ATOMIC_RELAXED);
    }
}

static void publish_idleness(struct vw_session *session, enum vw_idleness idleness) {
    if (__atomic_load_n(&session->port->library_idleness, __ATOMIC_RELAXED) != idleness) {
        __atomic_store_n(&session->port->library_idleness, idleness, __ATOMIC_RELAXED);
    }
}

// An engine that shares this CPU may want it, to watch a link. A missed request costs only time.
static void offer_cpu(struct vw_session *session, enum vw_idleness idleness) {
    publish_idleness(session, idleness);
    if (vw_bell_claim(session->to_switch.peer_bell, VW_WAKE_IDLE)) {
        vw_send_byte(session->to_switch.doorbell);
    }
}

static void ring_if_wanted(struct vw_session *session, struct vw_path *path) {
    if (VW_UNLIKELY(path->reasons != 0 && vw_bell_claim(path->peer_bell, path->reasons))) {
        publish_cpu(session);
        vw_send_byte(path->doorbell);
    }
    path->reasons = 0;
}

void vw_wake_peers(struct vw_session *session) {
    if (session->to_switch.reasons == 0 && session->touched_channels == 0) {
        return;
    }
    publish_idleness(session, VW_BUSY);
    if (session->to_switch.reasons & ~(uint32_t)VW_WAKE_ROOM) {
        atomic_store_explicit(&session->owes_bell, !(session->to_switch.reasons & (VW_WAKE_PACKET | VW_WAKE_WRITE)),
                              memory_order_relaxed);
    }
    vw_full_fence();
    ring_if_wanted(session, &session->to_switch);
    VW_EACH_CHANNEL(channel, session, session->touched_channels) {
        ring_if_wanted(session, channel);
    }
    session->touched_channels = 0;
}

void vw_hurry_peers(struct vw_session *session) {
    VW_EACH_CHANNEL(channel, session, session->open_channels) {
        struct vw_ring *ring = &channel->outlet.ring;
        if (ring->consumed < channel->awaited && ring->position - vw_ring_unread(ring) < channel->awaited) {
            vw_touch(session, channel, VW_WAKE_URGENT);
        }
    }
}

void vw_watch_pollers(struct vw_session *session, uint64_t now) {
    const bool polled = atomic_load_explicit(&session->polled, memory_order_relaxed);
    if (polled) {
        atomic_store_explicit(&session->polled, false, memory_order_relaxed);
        session->polled_at = now;
    }
    session->attended = now - session->polled_at < ATTENDED_NS;
    const bool was_napping = session->napping || session->poller_sends;
    session->napping = polled && session->visible_work >= WORK_FOR_A_NAP;
    session->poller_sends = polled && (session->unsent_qps != 0 || vw_node_is_linked(&session->blocked));
    session->napping_since = was_napping ? session->napping_since : now;
    session->visible_work = 0;
}

uint64_t vw_sleep_limit(const struct vw_session *session, bool unsettled) {
    if (!unsettled && !session->napping && !session->poller_sends) {
        return session->attended ? ATTENDED_NS : VW_FOREVER;
    }
    const uint64_t earned = unsettled ? 0 : (session->polled_at - session->napping_since) / NAP_DIVISOR;
    return scaled(session, earned < NAP_NS ? NAP_NS : earned < LONGEST_NAP_NS ? earned : LONGEST_NAP_NS);
}

// On a shared core, spinning keeps the CPU from the very thread that it waits for. So it must earn its time.
bool vw_spin_while_it_pays(struct vw_session *session, struct vw_spin_credit *credit, bool (*until)(void *),
                           void *argument) {
    const uint64_t start = vw_now_ns();
    const int64_t most = (int64_t)scaled(session, MOST_CREDIT_NS);
    const uint64_t share = (start - __atomic_load_n(&credit->refilled_at, __ATOMIC_RELAXED)) / REFILL_DIVISOR;
    const uint64_t refill = share < scaled(session, MOST_REFILL_NS) ? share : scaled(session, MOST_REFILL_NS);
    int64_t balance = __atomic_load_n(&credit->nanoseconds, __ATOMIC_RELAXED) + (int64_t)refill;
    bool found = false;
    publish_cpu(session);
    // The engine would not get the CPU from the progress thread, whose slice is as short as its own.
    const bool is_in_the_way =
        credit == &session->thread_credit && __atomic_load_n(&session->port->engine_is_beside, __ATOMIC_RELAXED);
    if (balance > 0 && !is_in_the_way) {
        for (unsigned turn = 1; !(found = until(argument)); turn++) {
            const uint64_t spun = turn % POLLS_PER_CLOCK == 0 ? vw_now_ns() - start : 0;
            if (spun > scaled(session, SPIN_NS)) {
                break;
            }
            vw_cpu_relax();
        }
        balance += found ? (int64_t)scaled(session, WAKE_UP_COST_NS) : -(int64_t)scaled(session, SPIN_NS);
    }
    __atomic_store_n(&credit->nanoseconds, balance < most ? balance : most, __ATOMIC_RELAXED);
    __atomic_store_n(&credit->refilled_at, start, __ATOMIC_RELAXED);
    return found;
}

void vw_thread_will_sleep(struct vw_session *session) {
    if (!session->attended) {
        offer_cpu(session, VW_IDLE_ASLEEP);
    }
}

bool vw_stint_is_over(uint64_t start, unsigned turn) {
    return turn % POLLS_PER_CLOCK == 0 && vw_now_ns() - start > LONGEST_STINT_NS;
}

bool vw_poller_idle(struct vw_session *session) {
    const unsigned polls = atomic_load_explicit(&session->empty_polls, memory_order_relaxed) + 1;
    atomic_store_explicit(&session->empty_polls, polls, memory_order_relaxed);
    if (polls % POLLS_PER_CLOCK != 0) {
        return false;
    }
    const uint64_t now = vw_now_ns();
    if (polls == POLLS_PER_CLOCK) {
        atomic_store_explicit(&session->idle_since, now, memory_order_relaxed);
        publish_cpu(session);
    }
    offer_cpu(session, VW_IDLE_POLLING);
    const bool shared = atomic_load_explicit(&session->shares_cpu, memory_order_relaxed);
    return now - atomic_load_explicit(&session->idle_since, memory_order_relaxed) >=
           scaled(session, shared ? SHARED_POLL_NS : POLL_NS);
}

bool vw_poller_is_impatient(struct vw_session *session) {
    const uint64_t now = vw_now_ns();
    uint64_t since = atomic_load_explicit(&session->starved_since, memory_order_relaxed);
    if (since == 0) {
        atomic_store_explicit(&session->starved_since, since = now, memory_order_relaxed);
    }
    const uint64_t shared_at = atomic_load_explicit(&session->shared_cpu_at, memory_order_relaxed);
    return now - shared_at >= SHARED_HURRY_NS || now - since >= SHARED_HURRY_NS;
}

void vw_poller_yield(struct vw_session *session) {
    const uint64_t before = vw_now_ns();
    sched_yield();
    const uint64_t after = vw_now_ns();
    const bool handed_over = !session->sandboxed && after - before > HANDOVER_NS;
    atomic_store_explicit(&session->shares_cpu, handed_over, memory_order_relaxed);
    if (handed_over) {
        atomic_store_explicit(&session->shared_cpu_at, after, memory_order_relaxed);
    }
    atomic_store_explicit(&session->empty_polls, 0, memory_order_relaxed);
}
