#include "rsockets/sleeper.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/clock.h"
#include "client/disarm.h"
#include "client/peek.h"

enum { SECOND_NS = 1000000000 };

struct watched {
    struct rs_socket *socket; // NULL for a plain descriptor.
    uint32_t generation;
};

// It is not on the stack, which a cancellation or a handler's longjmp would take away.
struct rs_sleeper {
    int wake_fd;
    bool lacks_memory;
    size_t count;
    size_t room;
    struct pollfd *fds;
    struct watched *watched;
};

static pthread_key_t own_sleeper;

const struct timespec *rs_time_until(uint64_t deadline, struct timespec *left) {
    const uint64_t now = vw_now_ns();
    const uint64_t nanoseconds = deadline > now ? deadline - now : 0;
    *left = (struct timespec){(time_t)(nanoseconds / SECOND_NS), (long)(nanoseconds % SECOND_NS)};
    return deadline == RS_FOREVER ? NULL : left;
}

int rs_poll_plain(struct pollfd *fds, nfds_t count, uint64_t deadline) {
    for (;;) {
        const unsigned before = vw_client_own_signals();
        struct timespec timeout = {0};
        const int ready = ppoll(fds, count, deadline == 0 ? &timeout : rs_time_until(deadline, &timeout), NULL);
        if (ready >= 0 || errno != EINTR || vw_client_own_signals() == before)
            return ready;
    }
}

static bool make_room(struct rs_sleeper *sleeper) {
    const size_t room = (2 * sleeper->room) + 8;
    struct pollfd *fds = realloc(sleeper->fds, room * sizeof *fds);
    if (fds)
        sleeper->fds = fds;
    struct watched *watched = fds ? realloc(sleeper->watched, room * sizeof *watched) : NULL;
    if (!watched)
        return false;
    sleeper->watched = watched;
    sleeper->room = room;
    return true;
}

static bool add(struct rs_sleeper *sleeper, int fd, short events, struct watched watched) {
    if (sleeper->count == sleeper->room && !make_room(sleeper)) {
        sleeper->lacks_memory = true;
        return false;
    }
    sleeper->fds[sleeper->count] = (struct pollfd){.fd = fd, .events = events};
    sleeper->watched[sleeper->count++] = watched;
    return true;
}

void rs_sleeper_watch_fd(struct rs_sleeper *sleeper, int fd, short events) {
    add(sleeper, fd, events, (struct watched){0});
}

void rs_sleeper_watch(struct rs_sleeper *sleeper, struct rs_socket *socket) {
    struct rs_queues *queues = &socket->queues;
    if (socket->sleeper_count == socket->sleeper_room) {
        int *sleepers = realloc(socket->sleepers, (socket->sleeper_room + 4) * sizeof *sleepers);
        if (!sleepers) {
            sleeper->lacks_memory = true;
            return;
        }
        socket->sleepers = sleepers;
        socket->sleeper_room += 4;
    }
    // A CQ that cannot be armed has lost its device, and its channel stays readable.
    if (queues->qp && !queues->is_armed)
        queues->is_armed = ibv_req_notify_cq(queues->cq, 0) == 0;
    const int fd = queues->qp && queues->is_armed ? queues->channel->fd : -1;
    // Before this thread is listed, or it would wake itself.
    if (socket->kind->progress)
        socket->kind->progress(socket);
    if (add(sleeper, fd, POLLIN, (struct watched){socket, socket->generation}))
        socket->sleepers[socket->sleeper_count++] = sleeper->wake_fd;
}

int rs_sleeper_sleep(struct rs_sleeper *sleeper, uint64_t deadline) {
    if (sleeper->lacks_memory)
        return ENOMEM;
    if (rs_poll_plain(sleeper->fds, sleeper->count, deadline) < 0)
        return errno;
    uint64_t wake_ups = 0;
    if (sleeper->count > 0 && sleeper->fds[0].revents)
        syscall(SYS_read, sleeper->wake_fd, &wake_ups, sizeof wake_ups);
    return 0;
}

static void stop_watching(const struct rs_sleeper *sleeper, struct rs_socket *socket, bool has_event) {
    struct rs_queues *queues = &socket->queues;
    for (unsigned index = 0; index < socket->sleeper_count; index++) {
        if (socket->sleepers[index] == sleeper->wake_fd) {
            socket->sleepers[index] = socket->sleepers[--socket->sleeper_count];
            break;
        }
    }
    if (!queues->is_armed)
        return;
    if (has_event) {
        rs_queues_take_event(queues);
        // The others must arm it again.
        rs_wake_sleepers(socket);
    } else if (socket->sleeper_count == 0 && vw_client_disarm(queues->cq)) {
        queues->is_armed = false;
    }
}

void rs_sleeper_end(struct rs_sleeper *sleeper) {
    for (; sleeper->count > 0; sleeper->count--) {
        const struct watched watched = sleeper->watched[sleeper->count - 1];
        if (!watched.socket)
            continue;
        rs_lock(watched.socket);
        if (watched.socket->generation == watched.generation)
            stop_watching(sleeper, watched.socket, sleeper->fds[sleeper->count - 1].revents != 0);
        rs_unlock(watched.socket);
    }
}

static void dismiss(void *argument) {
    struct rs_sleeper *sleeper = argument;
    rs_sleeper_end(sleeper);
    syscall(SYS_close, sleeper->wake_fd);
    free(sleeper->fds);
    free(sleeper->watched);
    free(sleeper);
}

static struct rs_sleeper *create(void) {
    struct rs_sleeper *sleeper = calloc(1, sizeof *sleeper);
    if (!sleeper)
        return NULL;
    sleeper->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    const int error = sleeper->wake_fd < 0 ? errno : pthread_setspecific(own_sleeper, sleeper);
    if (!error)
        return sleeper;
    dismiss(sleeper);
    errno = error;
    return NULL;
}

struct rs_sleeper *rs_sleeper_begin(void) {
    struct rs_sleeper *sleeper = pthread_getspecific(own_sleeper);
    if (!sleeper && !(sleeper = create()))
        return NULL;
    rs_sleeper_end(sleeper);
    sleeper->lacks_memory = false;
    rs_sleeper_watch_fd(sleeper, sleeper->wake_fd, POLLIN);
    return sleeper;
}

// Its eventfd is the parent's too.
static void dismiss_in_child(void) {
    struct rs_sleeper *sleeper = pthread_getspecific(own_sleeper);
    if (!sleeper)
        return;
    sleeper->count = 0;
    dismiss(sleeper);
    pthread_setspecific(own_sleeper, NULL);
}

__attribute__((constructor)) static void prepare_sleepers(void) {
    pthread_key_create(&own_sleeper, dismiss);
    pthread_atfork(NULL, NULL, dismiss_in_child);
}
