#include "rsockets/socket.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/client.h"
#include "client/syscalls.h"

enum { PAGE_ENTRIES = 1024, PAGES = 1024 };

typedef _Atomic(struct rs_socket *) entry;

// Readers take no lock.
static _Atomic(entry *) pages[PAGES];
static _Atomic(struct rs_socket *) all;
static struct rs_socket *unused;
static pthread_mutex_t growing = PTHREAD_MUTEX_INITIALIZER;

// What a forked child has of its parent's sockets: it can only close them.
static const struct rs_kind inherited;

// A thread that polls would take the mutex again and again before a waiter has woken.
void rs_lock_contended(struct rs_socket *socket) {
    if (atomic_fetch_add(&socket->contenders, 1) != 0)
        sched_yield();
    pthread_mutex_lock(&socket->mutex);
    atomic_fetch_sub(&socket->contenders, 1);
}

bool rs_try_lock_briefly(struct rs_socket *socket) {
    enum { ATTEMPTS = 100, NAP_NS = 1000000 };
    atomic_fetch_add(&socket->contenders, 1);
    int attempt = 0;
    for (; attempt < ATTEMPTS && pthread_mutex_trylock(&socket->mutex); attempt++)
        vw_poll_briefly(NULL, NAP_NS);
    atomic_fetch_sub(&socket->contenders, 1);
    return attempt < ATTEMPTS;
}

static struct rs_socket *take_unused(void) {
    pthread_mutex_lock(&growing);
    struct rs_socket *socket = unused;
    if (socket) {
        unused = socket->next_unused;
    } else if ((socket = calloc(1, sizeof *socket))) {
        pthread_mutex_init(&socket->mutex, NULL);
        socket->fd = -1;
        socket->next_of_all = all;
        all = socket;
    }
    pthread_mutex_unlock(&growing);
    return socket;
}

struct rs_socket *rs_new(const struct rs_kind *kind, size_t body_bytes, int family) {
    void *body = calloc(1, body_bytes);
    struct rs_socket *socket = body ? take_unused() : NULL;
    if (!socket) {
        free(body);
        return NULL;
    }
    rs_lock(socket);
    memset(&socket->fd, 0, sizeof *socket - offsetof(struct rs_socket, fd));
    socket->fd = -1;
    socket->kind = kind;
    socket->body = body;
    socket->family = family;
    socket->local = socket->remote = rs_wildcard(family);
    socket->options = rs_settings()->options;
    return socket;
}

static entry *entry_of(int fd) {
    entry *page = fd >= 0 && fd < PAGES * PAGE_ENTRIES ? pages[fd / PAGE_ENTRIES] : NULL;
    return page ? &page[fd % PAGE_ENTRIES] : NULL;
}

int rs_enlist(struct rs_socket *socket, int fd) {
    if (fd >= PAGES * PAGE_ENTRIES)
        return EMFILE;
    pthread_mutex_lock(&growing);
    if (!pages[fd / PAGE_ENTRIES])
        pages[fd / PAGE_ENTRIES] = calloc(PAGE_ENTRIES, sizeof(entry));
    pthread_mutex_unlock(&growing);
    entry *place = entry_of(fd);
    if (!place)
        return ENOMEM;
    socket->fd = fd;
    *place = socket;
    return 0;
}

void rs_unlist(struct rs_socket *socket) {
    entry *place = entry_of(socket->fd);
    if (place)
        *place = NULL;
    socket->fd = -1;
    socket->generation++;
    rs_changed(socket);
}

void rs_free(struct rs_socket *socket) {
    if (socket->kind->destroy)
        socket->kind->destroy(socket);
    free(socket->body);
    socket->body = NULL;
    socket->kind = NULL;
    rs_unlock(socket);
    pthread_mutex_lock(&growing);
    socket->next_unused = unused;
    unused = socket;
    pthread_mutex_unlock(&growing);
}

bool rs_is_socket(int fd) {
    entry *place = entry_of(fd);
    return place && *place;
}

struct rs_socket *rs_find(int fd) {
    entry *place = entry_of(fd);
    struct rs_socket *socket = place ? *place : NULL;
    if (!socket)
        return NULL;
    rs_lock(socket);
    if (socket->fd == fd)
        return socket;
    rs_unlock(socket);
    return NULL;
}

struct rs_socket *rs_enter(int fd) {
    struct rs_socket *socket = rs_find(fd);
    if (socket && socket->kind->type != 0)
        return socket;
    if (socket && socket->kind == &inherited)
        vw_explain("rsocket %d belongs to the parent process; under librspreload.so, set RDMAV_FORK_SAFE=1", fd);
    if (socket)
        rs_unlock(socket);
    errno = EBADF;
    return NULL;
}

struct rs_socket *rs_all(void) {
    return all;
}

void rs_wake_sleepers(struct rs_socket *socket) {
    const uint64_t one = 1;
    for (; socket->sleeper_count > 0; socket->sleeper_count--)
        syscall(SYS_write, socket->sleepers[socket->sleeper_count - 1], &one, sizeof one);
}

// Other threads may have been anywhere, so what they could have been changing is left behind.
static void disown_in_child(void) {
    pthread_mutex_init(&growing, NULL);
    unused = NULL;
    for (struct rs_socket *socket = all; socket; socket = socket->next_of_all) {
        pthread_mutex_init(&socket->mutex, NULL);
        socket->contenders = 0;
        socket->sleepers = NULL;
        socket->sleeper_count = socket->sleeper_room = 0;
        socket->kind = socket->fd >= 0 ? &inherited : NULL;
        socket->body = NULL;
        socket->queues = (struct rs_queues){0};
    }
}

__attribute__((constructor)) static void watch_forks_for_sockets(void) {
    pthread_atfork(NULL, NULL, disown_in_child);
}
