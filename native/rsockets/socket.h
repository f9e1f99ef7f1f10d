// What all kinds of rsocket share, and the table that finds one by its number.
//
// A socket's memory is reused but never freed. So a thread needs no reference, and may be cancelled while it waits: it
// locks the socket, and sees from `generation` whether it is still the same one.
#ifndef VERBWAY_RSOCKETS_SOCKET_H
#define VERBWAY_RSOCKETS_SOCKET_H

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>

#include "rsockets/address.h"
#include "rsockets/cursor.h"
#include "rsockets/queues.h"
#include "rsockets/settings.h"
#include "rsockets/wire.h"

struct rs_socket;

// One call that sends or receives.
struct rs_transfer {
    struct rs_cursor cursor;
    int flags;
    bool has_address;
    struct sockaddr_in6 address; // Where to send, or who sent.
    bool is_truncated;
};

// An rdma_cm event, already acknowledged. `id` may have been destroyed since, unless the socket still names it.
struct rs_event {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id;
    struct rs_greeting greeting;
};

// All are called with the socket locked, and any may be NULL. An int is zero or an errno; a count is minus that.
struct rs_kind {
    int type; // SOCK_STREAM, SOCK_DGRAM, or zero for what is no socket.
    int (*bind)(struct rs_socket *socket, const struct sockaddr_in6 *address);
    int (*connect)(struct rs_socket *socket, const struct sockaddr_in6 *address); // NULL dissolves.
    int (*shutdown)(struct rs_socket *socket, bool reading, bool writing);
    ssize_t (*send)(struct rs_socket *socket, struct rs_transfer *transfer);
    ssize_t (*receive)(struct rs_socket *socket, struct rs_transfer *transfer);
    // Takes in completions.
    void (*progress)(struct rs_socket *socket);
    short (*readiness)(const struct rs_socket *socket);
    // Before it is closed, or the process exits: waits until what was sent has arrived, or the timeout if there is one.
    void (*flush)(struct rs_socket *socket, const struct timeval *timeout);

    // With the service's lock as well.
    void (*destroy)(struct rs_socket *socket);
    void (*on_event)(struct rs_socket *socket, const struct rs_event *event); // Unlocks it, or frees it.
    void (*on_input)(struct rs_socket *socket);
    // Returns whether it wants to be called again in a second.
    bool (*on_tick)(struct rs_socket *socket);
};

struct rs_socket {
    pthread_mutex_t mutex;
    atomic_uint contenders;
    uint32_t generation;
    struct rs_socket *next_of_all;
    struct rs_socket *next_unused;
    int *sleepers; // The eventfds of the threads that wait for it.
    unsigned sleeper_count;
    unsigned sleeper_room;

    // From here on, made anew with each use.
    int fd; // -1 while the program has no number for it.
    const struct rs_kind *kind;
    void *body; // The kind's.
    int family;
    int status_flags;
    int descriptor_flags;
    int error; // For SO_ERROR, or the next call.
    uint32_t changes;
    bool is_connected;
    struct sockaddr_in6 local;
    struct sockaddr_in6 remote;
    struct rs_options options;
    struct rs_queues queues;
};

void rs_lock_contended(struct rs_socket *socket);

static inline void rs_lock(struct rs_socket *socket) {
    if (atomic_load_explicit(&socket->contenders, memory_order_relaxed) != 0 || pthread_mutex_trylock(&socket->mutex))
        rs_lock_contended(socket);
}

static inline void rs_unlock(struct rs_socket *socket) {
    pthread_mutex_unlock(&socket->mutex);
}

// Gives up after a moment.
bool rs_try_lock_briefly(struct rs_socket *socket);

// Gives it locked, with no number and a zeroed body; or NULL.
struct rs_socket *rs_new(const struct rs_kind *kind, size_t body_bytes, int family);
// Returns zero or an errno. The socket then owns `fd`.
int rs_enlist(struct rs_socket *socket, int fd);
// Takes its number away, for the caller to close, and ends the calls that wait for it.
void rs_unlist(struct rs_socket *socket);
// Destroys and unlocks one that has no number.
void rs_free(struct rs_socket *socket);

bool rs_is_socket(int fd);
// Gives it locked, or NULL.
struct rs_socket *rs_find(int fd);
// The same for a call on a socket, with errno set.
struct rs_socket *rs_enter(int fd);
// The first of all that ever were. One that is not in use has no kind.
struct rs_socket *rs_all(void);

void rs_wake_sleepers(struct rs_socket *socket);

// Its readiness may have changed.
static inline void rs_changed(struct rs_socket *socket) {
    socket->changes++;
    if (socket->sleeper_count > 0)
        rs_wake_sleepers(socket);
}

static inline int rs_take_error(struct rs_socket *socket) {
    const int error = socket->error;
    socket->error = 0;
    return error;
}

static inline bool rs_may_block(const struct rs_socket *socket, int flags) {
    return !(socket->status_flags & O_NONBLOCK) && !(flags & MSG_DONTWAIT);
}

// libc's convention, from a count or minus an errno.
static inline ssize_t rs_result(ssize_t count) {
    if (count >= 0)
        return count;
    errno = (int)-count;
    return -1;
}

// Unlocks, and gives libc's result for zero or an errno.
static inline int rs_leave(struct rs_socket *socket, int error) {
    rs_unlock(socket);
    return (int)rs_result(-error);
}

#endif
