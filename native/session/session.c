// Starts and ends sessions, and carries them through fork.
#include "session/session.h"

#include "abi/commands.h"
#include "abi/sandbox.h"
#include "client/connection.h"
#include "client/lifeline.h"
#include "memory/guard.h"
#include "memory/mapped/mapped.h"
#include "session/channels.h"
#include "session/port.h"
#include "session/progress.h"
#include "session/traffic.h"
#include "session/unmapping.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t sessions_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vw_session *current;
static unsigned session_count; // With those that have lost their router, but still have contexts.
static int holder_cancel_state;

static void lock_sessions(void) {
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&sessions_mutex);
    holder_cancel_state = cancel_state;
}

// The connection lasts no longer than its session: a program with no device open may close every descriptor.
static void unlock_sessions(void) {
    const int saved_errno = errno;
    const int cancel_state = holder_cancel_state;
    if (current == NULL) {
        vw_connection_close();
    }
    pthread_mutex_unlock(&sessions_mutex);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

static void close_descriptors(const struct vw_session *session) {
    close(session->to_switch.doorbell);
    close(session->progress_wakeup);
}

static void destroy(struct vw_session *session) {
    if (session->port != NULL) {
        munmap(session->port, VW_PORT_BYTES);
    }
    vw_unmap_channels(session);
    close_descriptors(session);
    vw_table_release(&session->transport.keys.table);
    vw_table_release(&session->qps);
    vw_table_release(&session->srqs);
    munmap(session, sizeof *session);
}

// Without one the session ends with its router, so a refusal is no failure.
static void open_lifeline(void) {
    const struct vw_open_lifeline_request request = {0};
    struct vw_open_lifeline_reply reply;
    struct vw_call call = {.command = VW_CMD_OPEN_LIFELINE,
                           .request = &request,
                           .request_size = sizeof request,
                           .response = &reply,
                           .response_size = sizeof reply,
                           .verb = "ibv_open_device"};
    if (vw_client_call(&call) == 0 && call.fd_count == VW_OPEN_LIFELINE_FD_COUNT) {
        vw_lifeline_hold(call.fds[VW_OPEN_LIFELINE_FD_LIFELINE], &reply);
    }
}

static int open_port(struct vw_session *session) {
    struct vw_port_files files;
    int error = vw_request_port(vw_client_call, &files);
    if (error == 0) {
        session->to_switch.doorbell = files.doorbell;
        error = vw_map_port(session, files.memory);
        close(files.memory);
    }
    return error;
}

// It starts after glibc has been patched, so that it never runs code that is changing.
static int start_thread(struct vw_session *session, bool stages_memory) {
    if (stages_memory) {
        vw_unmapping_start(session);
    }
    const int error = vw_progress_start(session);
    if (error != 0) {
        vw_unmapping_stop();
    }
    return error;
}

static struct vw_session *start(bool stages_memory) {
    // Pages of its own: never ones that the program registers.
    struct vw_session *session =
        mmap(NULL, sizeof *session, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (session == MAP_FAILED) {
        return NULL;
    }
    session->to_switch.doorbell = -1;
    struct vw_node *lists[] = {&session->answering, &session->ready, &session->blocked, &session->timers,
                               &session->event_queues};
    for (size_t i = 0; i < VW_COUNT(lists); i++) {
        vw_node_init(lists[i]);
    }
    vw_table_init(&session->transport.keys.table);
    vw_table_init(&session->qps);
    vw_table_init(&session->srqs);
    session->progress_wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int error = session->progress_wakeup < 0 ? errno : open_port(session);
    if (error == 0) {
        open_lifeline();
        error = vw_connection_is_lost() ? EIO : 0;
    }
    if (error == 0) {
        vw_connection_outlive_router();
        session->sandboxed = vw_runs_in_sandbox();
        error = start_thread(session, stages_memory);
    }
    if (error != 0) {
        destroy(session);
        return vw_fail_null(error);
    }
    session_count++;
    return session;
}

// Its thread ends with the connection.
static void retire_current(void) {
    vw_connection_abandon();
    (void)eventfd_write(current->progress_wakeup, 1);
    pthread_join(current->progress_thread, NULL);
    vw_unmapping_stop();
    current = NULL;
    vw_connection_close();
}

static void retire_if_lost(void) {
    if (current != NULL && vw_connection_is_lost()) {
        retire_current();
    }
}

// A connection with no session holds nothing, so after its router has gone it can simply be made again.
static bool start_over(void) {
    const bool is_worth_it = current == NULL && vw_connection_is_lost();
    if (is_worth_it) {
        vw_connection_close();
    }
    return is_worth_it;
}

int vw_session_query(struct vw_call *call) {
    lock_sessions();
    retire_if_lost();
    int error = vw_client_call(call);
    if (error != 0 && start_over()) {
        error = vw_client_call(call);
    }
    unlock_sessions();
    return error;
}

struct vw_session *vw_session_acquire(bool stages_memory) {
    lock_sessions();
    retire_if_lost();
    if (current == NULL) {
        current = start(stages_memory);
    } else if (stages_memory) {
        vw_unmapping_start(current);
    }
    if (start_over()) {
        current = start(stages_memory);
    }
    struct vw_session *session = current;
    if (session != NULL) {
        session->references++;
        vw_guard_install();
    }
    unlock_sessions();
    return session;
}

void vw_session_release(struct vw_session *session) {
    lock_sessions();
    if (--session->references == 0) {
        if (session == current) {
            retire_current();
        }
        destroy(session);
        if (--session_count == 0) {
            vw_mapped_close();
            vw_guard_uninstall();
        }
    }
    unlock_sessions();
}

void vw_session_listen(struct vw_session *session, struct vw_listener *listener) {
    vw_enter(session);
    vw_node_insert_before(&session->event_queues, &listener->node);
    if (vw_session_failed(session)) {
        vw_event_queue_end(&listener->events);
    }
    vw_leave(session);
}

void vw_session_stop_listening(struct vw_session *session, struct vw_listener *listener) {
    vw_enter(session);
    vw_node_unlink(&listener->node);
    vw_leave(session);
}

static bool lock_is_lent;

// No thread is inside a post or a copy while the address space is duplicated.
static void before_fork(void) {
    pthread_mutex_lock(&sessions_mutex);
    vw_mapped_fork_lock();
    if (current != NULL) {
        vw_enter(current);
        vw_quiesce(current);
    }
    vw_mapped_fork_prepare();
    lock_is_lent = vw_lend_session_lock(); // fork takes the allocator's locks next.
}

static void after_fork_in_parent(void) {
    vw_reclaim_session_lock(lock_is_lent);
    vw_mapped_fork_parent();
    if (current != NULL) {
        vw_resume(current);
        vw_leave(current);
    }
    pthread_mutex_unlock(&sessions_mutex);
}

static void after_fork_in_child(void) {
    vw_mapped_fork_child();
    vw_unmapping_fork_child();
    if (current != NULL) {
        current->health = VW_INHERITED;
        vw_hang_up_channels(current);
        close_descriptors(current);
        current = NULL;
    }
    session_count = 0;
    vw_connection_fork_child();
    pthread_mutex_unlock(&sessions_mutex);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static bool try_to_quieten(struct vw_session *session) {
    if (!vw_spin_try_lock(&session->lock)) {
        return false;
    }
    const bool is_quiet = session->outside == 0;
    session->quiescing += !is_quiet;
    vw_leave(session);
    return is_quiet;
}

// A program may exit as soon as it sees a WRITE's last byte, while the thread that placed it has yet to acknowledge it.
// The wait is bounded, because a signal handler may have called exit with the lock held.
__attribute__((destructor)) static void finish_answering(void) {
    enum { PATIENCE = 1000 };
    bool is_quiet = false;
    for (unsigned attempt = 0; !is_quiet && attempt < PATIENCE; attempt++) {
        // Another thread may be closing the device.
        if (pthread_mutex_trylock(&sessions_mutex) == 0) {
            is_quiet = current == NULL || try_to_quieten(current);
            pthread_mutex_unlock(&sessions_mutex);
        }
        vw_back_off(attempt);
    }
}

// A fork needs no preparation here, and a range needs no protection from it.
int ibv_fork_init(void) {
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void) {
    return IBV_FORK_UNNEEDED;
}

VW_EXPORT int ibv_dontfork_range(void *base, size_t size) {
    (void)base;
    (void)size;
    return 0;
}

VW_EXPORT int ibv_dofork_range(void *base, size_t size) {
    return ibv_dontfork_range(base, size);
}
