// epoll over rsockets. Its number is that of a kernel epoll, which holds the plain descriptors.
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rsockets/polling.h"

// Calls of RDMACM_1.5, which older headers lack.
int repoll_create(int flags);
int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event);
int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout);

struct interest {
    struct rs_socket *socket;
    uint32_t generation;
    struct epoll_event event;
    bool is_spent;     // EPOLLONESHOT, and reported.
    bool was_reported; // At `reported_changes`, for EPOLLET.
    uint32_t reported_changes;
};

// A set's lock comes before its sockets'.
struct interests {
    struct interest *list;
    size_t count;
    size_t room;
    size_t turn; // Where the next look starts, so that a short array starves nobody. `count` stands for the kernel's.
    bool has_plain;
};

static void destroy(struct rs_socket *set) {
    free(((struct interests *)set->body)->list);
}

static const struct rs_kind set_kind = {.destroy = destroy};

int repoll_create(int flags) {
    const int fd = (int)syscall(SYS_epoll_create1, flags & EPOLL_CLOEXEC);
    if (fd < 0)
        return -1;
    struct rs_socket *set = rs_new(&set_kind, sizeof(struct interests), AF_UNSPEC);
    const int error = set ? rs_enlist(set, fd) : ENOMEM;
    if (!error) {
        rs_unlock(set);
        return fd;
    }
    if (set)
        rs_free(set);
    syscall(SYS_close, fd);
    return (int)rs_result(-error);
}

// Gives it locked, or NULL with errno set.
static struct rs_socket *enter_set(int fd) {
    struct rs_socket *set = rs_find(fd);
    if (set && set->kind == &set_kind)
        return set;
    if (set)
        rs_unlock(set);
    errno = set ? EINVAL : EBADF;
    return NULL;
}

static int change(struct interests *interests, int operation, const struct interest *wanted) {
    struct interest *known = interests->list;
    struct interest *end = known + interests->count;
    while (known != end && (known->socket != wanted->socket || known->generation != wanted->generation))
        known++;
    if (operation == EPOLL_CTL_MOD || operation == EPOLL_CTL_DEL) {
        if (known == end)
            return ENOENT;
        *known = operation == EPOLL_CTL_MOD ? *wanted : interests->list[--interests->count];
        return 0;
    }
    if (operation != EPOLL_CTL_ADD || known != end)
        return operation == EPOLL_CTL_ADD ? EEXIST : EINVAL;
    if (interests->count == interests->room) {
        const size_t room = (2 * interests->room) + 8;
        struct interest *list = realloc(interests->list, room * sizeof *list);
        if (!list)
            return ENOMEM;
        interests->list = list;
        interests->room = room;
    }
    interests->list[interests->count++] = *wanted;
    return 0;
}

int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event) {
    if (!event && op != EPOLL_CTL_DEL)
        return (int)rs_result(-EFAULT);
    struct interest wanted = {.socket = rs_find(fd), .event = event ? *event : (struct epoll_event){0}};
    if (wanted.socket) {
        wanted.generation = wanted.socket->generation;
        if (rs_leave(wanted.socket, wanted.socket->kind->readiness ? 0 : EINVAL))
            return -1;
    }
    struct rs_socket *set = enter_set(epfd);
    if (!set)
        return -1;
    struct interests *interests = set->body;
    interests->has_plain |= !wanted.socket;
    rs_changed(set);
    if (wanted.socket)
        return rs_leave(set, change(interests, op, &wanted));
    return rs_leave(set, syscall(SYS_epoll_ctl, epfd, op, fd, event) ? errno : 0);
}

// Returns how many events it gave, or -1 if the socket has been closed.
static int look_at_socket(struct interest *interest, struct rs_sleeper *sleeper, struct epoll_event *event) {
    struct rs_socket *socket = interest->socket;
    rs_lock(socket);
    const bool is_open = socket->generation == interest->generation;
    // epoll's bits are poll's.
    const uint16_t events =
        is_open && !interest->is_spent ? rs_poll_socket(socket, (short)interest->event.events, sleeper) : 0;
    const uint32_t changes = socket->changes;
    rs_unlock(socket);
    const bool is_old_news =
        (interest->event.events & EPOLLET) && interest->was_reported && changes == interest->reported_changes;
    if (!events || is_old_news)
        return is_open ? 0 : -1;
    interest->was_reported = true;
    interest->reported_changes = changes;
    interest->is_spent = interest->event.events & EPOLLONESHOT;
    *event = (struct epoll_event){events, interest->event.data};
    return 1;
}

struct epoll_call {
    struct rs_socket *set;
    uint32_t generation;
    struct epoll_event *events;
    int room;
};

static int look_at_plain(const struct epoll_call *call, struct rs_sleeper *sleeper, int given) {
    if (sleeper)
        rs_sleeper_watch_fd(sleeper, call->set->fd, POLLIN);
    const long count = syscall(SYS_epoll_pwait, call->set->fd, call->events + given, call->room - given, 0, NULL, 0);
    return count > 0 ? (int)count : 0;
}

static void forget_closed(struct interests *interests) {
    size_t kept = 0;
    for (size_t index = 0; index < interests->count; index++) {
        if (interests->list[index].socket)
            interests->list[kept++] = interests->list[index];
    }
    interests->count = kept;
}

static int look_at_set(const struct epoll_call *call, struct rs_sleeper *sleeper) {
    struct interests *interests = call->set->body;
    rs_refresh(call->set, sleeper);
    int given = 0;
    bool has_closed = false;
    for (size_t step = 0; step <= interests->count && given < call->room; step++) {
        interests->turn = interests->turn < interests->count ? interests->turn + 1 : 0;
        if (interests->turn == interests->count) {
            given += interests->has_plain ? look_at_plain(call, sleeper, given) : 0;
            continue;
        }
        struct interest *interest = &interests->list[interests->turn];
        const int count = look_at_socket(interest, sleeper, call->events + given);
        given += count > 0;
        has_closed |= count < 0;
        interest->socket = count < 0 ? NULL : interest->socket;
    }
    if (has_closed)
        forget_closed(interests);
    return given;
}

static int look(void *argument, struct rs_sleeper *sleeper) {
    const struct epoll_call *call = argument;
    rs_lock(call->set);
    const int result = call->set->generation == call->generation ? look_at_set(call, sleeper) : -EBADF;
    rs_unlock(call->set);
    return result;
}

int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout) {
    pthread_testcancel();
    struct rs_socket *set = enter_set(epfd);
    if (!set)
        return -1;
    struct epoll_call call = {set, set->generation, events, maxevents};
    if (rs_leave(set, maxevents > 0 ? 0 : EINVAL))
        return -1;
    return (int)rs_result(rs_await(look, &call, rs_deadline_in(timeout)));
}
