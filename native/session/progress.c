#include "session/progress.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "abi/slice.h"
#include "client/clock.h"
#include "client/connection.h"
#include "client/syscalls.h"
#include "session/channels.h"
#include "session/doorbells.h"
#include "session/restart.h"
#include "session/traffic.h"
#include "session/waiting.h"
#include "transport/answers.h"

enum { SECOND_NS = 1000000000 };

void vw_fail_device(struct vw_session *session) {
    vw_enter(session);
    vw_quiesce(session);
    if (!vw_session_failed(session)) {
        vw_move_traffic(session, VW_EVERYTHING); // What has arrived still counts.
        vw_resume(session);
        vw_leave(session);
        vw_enter(session);
        vw_quiesce(session);
    }
    if (atomic_exchange(&session->health, VW_ROUTER_LOST) == VW_HEALTHY) {
        for (struct vw_node *at = session->event_queues.next; at != &session->event_queues; at = at->next) {
            struct vw_listener *listener = VW_CONTAINER(at, struct vw_listener, node);
            if (listener->is_context) {
                vw_event_queue_push(&listener->events, (struct vw_notice){.type = IBV_EVENT_DEVICE_FATAL});
            }
            vw_event_queue_end(&listener->events);
        }
    }
    vw_resume(session);
    vw_leave(session);
}

// Returns the time of the next timer.
static uint64_t run_timers(struct vw_session *session, uint64_t now) {
    while (vw_node_is_linked(&session->timers)) {
        struct vw_hosted_qp *qp = VW_CONTAINER(session->timers.next, struct vw_hosted_qp, timer);
        if (qp->timer_at > now || qp->is_busy) {
            return qp->timer_at;
        }
        // A thread that lost the CPU sees its answers before it gives up on them.
        if (qp->core.requester.retry_at != 0 && session->drained_at != now) {
            session->drained_at = now;
            vw_drain_all(session, VW_EVERYTHING);
            continue;
        }
        vw_node_unlink(&qp->timer);
        vw_requester_on_timer(&qp->core);
        vw_reschedule(session, &qp->requester);
    }
    return VW_FOREVER;
}

static bool has_work(void *argument) {
    struct vw_session *session = argument;
    return vw_has_packets(session) || atomic_load_explicit(&session->polled, memory_order_relaxed) ||
           (atomic_load_explicit(&session->has_turns, memory_order_relaxed) && vw_poll_traffic(session));
}

// With the lock: does the work of a program that is not polling, for as long as it keeps coming. A lone small WRITE is
// for the program to answer, which may need this CPU.
static void stand_in(struct vw_session *session, uint64_t start) {
    const unsigned before = session->requests_taken;
    vw_move_traffic(session, VW_ONE_BATCH);
    if (session->requests_taken - before <= 1 && session->unsent_qps == 0) {
        return;
    }
    session->spinners++;
    vw_set_bells(session, 0);
    vw_leave(session);
    for (unsigned turn = 1; !atomic_load_explicit(&session->polled, memory_order_relaxed); turn++) {
        if ((!vw_poll_traffic(session) &&
             !vw_spin_while_it_pays(session, &session->thread_credit, has_work, session)) ||
            vw_stint_is_over(start, turn)) {
            break;
        }
    }
    vw_enter(session);
    session->spinners--;
}

// Returns how long the thread may sleep.
static uint64_t look(struct vw_session *session, bool was_woken) {
    const uint64_t now = vw_now_ns();
    vw_enter(session);
    vw_watch_pollers(session, now);
    run_timers(session, now);
    if (!session->attended) {
        stand_in(session, now);
    }
    // While the program polls, the rings are its own, unless a peer has asked.
    const bool has_work = was_woken || !session->attended || vw_reasons_to_wake(session) != session->wanted ||
                          (!session->napping && vw_node_is_linked(&session->ready)) || session->was_unsettled;
    session->was_unsettled = has_work && (vw_prepare_to_sleep(session) & VW_LEFT_SOME);
    VW_EACH_CHANNEL(channel, session, session->open_channels) {
        vw_wind_down(session, channel);
    }
    const uint64_t later = vw_now_ns();
    const uint64_t timer_at = run_timers(session, later);
    const uint64_t limit =
        vw_node_is_linked(&session->ready) && !session->napping ? 0 : vw_sleep_limit(session, session->was_unsettled);
    const uint64_t until_timer = timer_at == VW_FOREVER ? VW_FOREVER : timer_at > later ? timer_at - later : 0;
    session->visible_work = 0;
    session->thread_is_needed = false;
    vw_settle_bell(session);
    vw_leave(session);
    return limit < until_timer ? limit : until_timer;
}

// Returns whether anybody woke it.
static bool sleep_for(struct vw_session *session, uint64_t limit) {
    enum { OWN = 3 };
    struct pollfd watched[OWN + VW_MAX_CHANNELS];
    watched[0] = (struct pollfd){.fd = session->is_returning ? -1 : session->to_switch.doorbell, .events = POLLIN};
    watched[1] = (struct pollfd){.fd = session->progress_wakeup, .events = POLLIN};
    watched[2] = (struct pollfd){.fd = session->is_returning ? -1 : vw_connection_socket(), .events = POLLRDHUP};
    nfds_t count = OWN;
    VW_EACH_CHANNEL(channel, session, session->open_channels) {
        watched[count++] = (struct pollfd){.fd = channel->doorbell, .events = POLLIN};
    }
    const struct timespec timeout = {(time_t)(limit / SECOND_NS), (long)(limit % SECOND_NS)};
    if (ppoll(watched, count, limit == VW_FOREVER ? NULL : &timeout, NULL) <= 0) {
        return false;
    }
    eventfd_t wake_ups;
    if (watched[1].revents != 0) {
        (void)eventfd_read(session->progress_wakeup, &wake_ups);
    }
    if ((watched[0].revents != 0 && !vw_discard_bytes(watched[0].fd, SIZE_MAX)) || watched[2].revents != 0) {
        vw_connection_break();
    }
    count = OWN;
    VW_EACH_CHANNEL(channel, session, session->open_channels) {
        if (watched[count++].revents != 0 && !vw_hear_doorbell(session, channel)) {
            vw_enter(session);
            channel->state = VW_PATH_ENDED;
            vw_leave(session);
        }
    }
    return true;
}

static void *run(void *argument) {
    struct vw_session *session = argument;
    (void)prctl(PR_SET_NAME, "verbway");
    (void)prctl(PR_SET_TIMERSLACK, 1000);
    vw_request_short_slice();
    for (bool was_woken = true; !vw_connection_is_lost();) {
        const uint64_t until_due = vw_follow_router(session);
        uint64_t limit = look(session, was_woken);
        limit = limit < until_due ? limit : until_due;
        const uint64_t channels = session->open_channels;
        if (!vw_tend_channels(session)) {
            const uint64_t soon = vw_sleep_limit(session, true);
            limit = limit < soon ? limit : soon;
        }
        vw_thread_will_sleep(session);
        was_woken = channels != session->open_channels || sleep_for(session, limit);
    }
    vw_stop_following_router(session);
    vw_fail_device(session);
    vw_enter(session);
    vw_hang_up_channels(session);
    vw_spin_unlock(&session->lock);
    return NULL;
}

int vw_progress_start(struct vw_session *session) {
    // The program's signals must go to its own threads; faults are ours to handle.
    sigset_t blocked;
    sigset_t saved;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    const int error = pthread_create(&session->progress_thread, NULL, run, session);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (error != 0) {
        vw_explain("ibv_open_device: cannot start the device's thread (%s); raise the limit on processes",
                   strerror(error));
    }
    return error;
}
