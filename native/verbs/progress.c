#include "verbs/progress.h"

#include "abi/slice.h"
#include "client/connection.h"
#include "verbs/async.h"
#include "verbs/qp.h"
#include "verbs/submit.h"
#include "verbs/syscalls.h"
#include "verbs/waiting.h"
#include "verbs/work.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

// With the work mutex held: the number of a QP whose CQ overran, once, or 0.
static uint32_t take_qp_to_fail(struct vw_session *session) {
    const struct vw_table *qps = &session->qps;
    for (struct vw_entry *at = vw_table_next(qps, NULL); at != NULL; at = vw_table_next(qps, at)) {
        if (vw_qp_at(at)->overrun == VW_OVERRUN_UNREPORTED) {
            vw_qp_at(at)->overrun = VW_OVERRUN_REPORTED;
            return at->key;
        }
    }
    session->has_qps_to_fail = false;
    return 0;
}

static void fail_qp(struct vw_session *session, uint32_t qpn) {
    vw_spin_lock(&session->submit_lock);
    struct vw_fail_qp *record = vw_submit_reserve(session, sizeof *record);
    if (record != NULL) {
        *record = (struct vw_fail_qp){.qpn = qpn};
        vw_ring_commit(&session->submit, VW_SUBMIT_FAIL_QP, 0, sizeof *record);
    }
    vw_submit_finish(session, VW_WAKE_PRODUCED);
}

static void sleep_until_needed(struct vw_session *session) {
    struct vw_bell *bell = &session->shared->library_bell;
    vw_bell_arm(bell, VW_WAKE_PRODUCED);
    struct pollfd watched[] = {{.fd = session->doorbell, .events = POLLIN},
                               {.fd = session->progress_wakeup, .events = POLLIN},
                               {.fd = vw_connection_socket(), .events = POLLRDHUP}};
    if (!vw_ring_pending(&session->work) && poll(watched, VW_COUNT(watched), -1) > 0) {
        eventfd_t count;
        if (watched[1].revents != 0) {
            (void)eventfd_read(session->progress_wakeup, &count);
        }
        if ((watched[0].revents != 0 && !vw_bell_drain(session->doorbell)) || watched[2].revents != 0) {
            vw_connection_mark_lost();
        }
    }
    vw_bell_disarm(bell);
}

static void *run(void *argument) {
    struct vw_session *session = argument;
    (void)prctl(PR_SET_NAME, "verbway");
    vw_request_short_slice();
    while (!vw_connection_is_lost()) {
        pthread_mutex_lock(&session->work_mutex);
        const uint64_t accesses_before = session->remote_accesses;
        const uint64_t replies_before = session->reply.position;
        vw_work_serve(session);
        // A lone store is for the program to answer, and it may need this CPU to do so.
        const bool expects_more =
            session->remote_accesses - accesses_before > 1 || session->reply.position != replies_before;
        const uint32_t overrun_qpn = session->has_qps_to_fail ? take_qp_to_fail(session) : 0;
        pthread_mutex_unlock(&session->work_mutex);
        if (overrun_qpn != 0) {
            fail_qp(session, overrun_qpn);
        } else if (!vw_progress_linger(session, expects_more)) {
            sleep_until_needed(session);
        }
    }
    vw_async_fail_device(session);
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

void vw_progress_wake(struct vw_session *session) {
    const uint64_t one = 1;
    syscall(SYS_write, session->progress_wakeup, &one, sizeof one);
}
