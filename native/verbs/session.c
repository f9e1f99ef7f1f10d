// Starts and ends sessions, and carries them through fork.
#include "verbs/session.h"

#include "abi/commands.h"
#include "abi/sandbox.h"
#include "client/connection.h"
#include "verbs/mapped/mapped.h"
#include "verbs/progress.h"
#include "verbs/syscalls.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

enum { YIELDS_BEFORE_SLEEP = 256, SLEEP_NS = 100000 };

static pthread_mutex_t sessions_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vw_session *current;

static void close_descriptors(const struct vw_session *session) {
    close(session->doorbell);
    close(session->progress_wakeup);
}

static void destroy(struct vw_session *session) {
    if (session->shared != NULL) {
        munmap(session->shared, VW_SHARED_BYTES);
    }
    close_descriptors(session);
    vw_table_release(&session->contexts);
    vw_table_release(&session->qps);
    vw_table_release(&session->srqs);
    munmap(session, sizeof *session);
}

static int map_rings(struct vw_session *session) {
    const struct vw_open_rings_request request = {0};
    struct vw_open_rings_reply reply;
    struct vw_call call = {.command = VW_CMD_OPEN_RINGS,
                           .request = &request,
                           .request_size = sizeof request,
                           .response = &reply,
                           .response_size = sizeof reply,
                           .verb = "ibv_open_device"};
    int error = vw_client_call(&call);
    if (error != 0) {
        return error;
    }
    if (call.fd_count != VW_OPEN_RINGS_FD_COUNT || reply.memory_bytes < VW_SHARED_BYTES) {
        vw_explain("ibv_open_device: the router's shared memory did not arrive; a sandbox must let "
                   "descriptors in through the router's socket");
        while (call.fd_count > 0) {
            close(call.fds[--call.fd_count]);
        }
        return EPROTO;
    }
    session->doorbell = call.fds[VW_OPEN_RINGS_FD_DOORBELL];
    const int memory_fd = call.fds[VW_OPEN_RINGS_FD_MEMORY];
    char *memory = mmap(NULL, VW_SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
    error = errno;
    close(memory_fd);
    if (memory == MAP_FAILED) {
        return error;
    }
    (void)madvise(memory, VW_SHARED_BYTES, MADV_DONTFORK);
    struct vw_shared *shared = (struct vw_shared *)memory;
    session->shared = shared;
    vw_ring_init(&session->submit, memory + VW_SUBMIT_OFFSET, VW_SUBMIT_BYTES, &shared->submit);
    vw_ring_init(&session->work, memory + VW_WORK_OFFSET, VW_WORK_BYTES, &shared->work);
    vw_ring_init(&session->reply, memory + VW_REPLY_OFFSET, VW_REPLY_BYTES, &shared->reply);
    return 0;
}

static struct vw_session *start(void) {
    // A page of its own: never one that the program registers.
    struct vw_session *session =
        mmap(NULL, sizeof *session, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (session == MAP_FAILED) {
        return NULL;
    }
    session->references = 1;
    session->doorbell = -1;
    pthread_mutex_init(&session->work_mutex, NULL);
    vw_table_init(&session->contexts);
    vw_table_init(&session->qps);
    vw_table_init(&session->srqs);
    session->progress_wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int error = session->progress_wakeup < 0 ? errno : map_rings(session);
    if (error == 0) {
        session->sandboxed = vw_runs_in_sandbox();
        vw_hint_set(&session->shared->sandboxed, session->sandboxed);
        error = vw_progress_start(session);
    }
    if (error != 0) {
        if (session->doorbell >= 0 || error == EMFILE) {
            vw_connection_abandon(); // A connection gets its rings only once, and the program may try again.
        }
        destroy(session);
        return vw_fail_null(error);
    }
    return session;
}

static void drop_reference(struct vw_session *session) {
    if (--session->references == 0) {
        destroy(session);
    }
}

void vw_session_retire_if_lost(void) {
    pthread_mutex_lock(&sessions_mutex);
    if (vw_connection_is_lost()) {
        if (current != NULL) {
            vw_progress_wake(current);
            pthread_join(current->progress_thread, NULL);
            drop_reference(current);
            current = NULL;
        }
        vw_connection_reset();
    }
    pthread_mutex_unlock(&sessions_mutex);
}

struct vw_session *vw_session_acquire(void) {
    pthread_mutex_lock(&sessions_mutex);
    if (current == NULL) {
        current = start();
    }
    struct vw_session *session = current;
    if (session != NULL) {
        session->references++;
    }
    pthread_mutex_unlock(&sessions_mutex);
    return session;
}

void vw_session_release(struct vw_session *session) {
    pthread_mutex_lock(&sessions_mutex);
    drop_reference(session);
    pthread_mutex_unlock(&sessions_mutex);
}

void vw_session_ring_engine(struct vw_session *session, uint32_t reasons) {
    // The caller may hold a lock, and neither posting nor polling is a cancellation point.
    const int saved_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    vw_bell_ring(&session->shared->engine_bell, session->doorbell, reasons);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

bool vw_session_await_engine(struct vw_session *session, unsigned attempt) {
    struct pollfd hang_up = {.fd = session->doorbell, .events = POLLRDHUP};
    if (attempt < YIELDS_BEFORE_SLEEP) {
        sched_yield();
    } else if (vw_poll_briefly(&hang_up, SLEEP_NS)) {
        return false;
    }
    return !vw_session_failed(session);
}

// No thread is inside a post or a copy while the address space is duplicated.
static void before_fork(void) {
    pthread_mutex_lock(&sessions_mutex);
    vw_mapped_fork_lock();
    if (current != NULL) {
        vw_spin_lock(&current->submit_lock);
        pthread_mutex_lock(&current->work_mutex);
    }
    vw_mapped_fork_prepare();
}

static void after_fork_in_parent(void) {
    vw_mapped_fork_parent();
    if (current != NULL) {
        pthread_mutex_unlock(&current->work_mutex);
        vw_spin_unlock(&current->submit_lock);
    }
    pthread_mutex_unlock(&sessions_mutex);
}

static void after_fork_in_child(void) {
    vw_mapped_fork_child();
    if (current != NULL) {
        current->health = VW_INHERITED;
        close_descriptors(current);
        current = NULL;
    }
    vw_connection_fork_child();
    pthread_mutex_unlock(&sessions_mutex);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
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
