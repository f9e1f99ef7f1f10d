#include "client/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "abi/commands.h"
#include "client/greeting.h"
#include "client/journal.h"
#include "client/lifeline.h"
#include "client/wire.h"

enum state { UP, AWAY, LOST };

// A command holds the first until it is answered, so that it keeps its place while it waits for the next router. It
// then lets go of the second, for the thread that returns to that router.
static pthread_mutex_t call_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t wire_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t no_longer_away = PTHREAD_COND_INITIALIZER;

static _Atomic int router_socket = -1;
static _Atomic enum state state;
static _Atomic bool outlives_router;
static _Atomic uint32_t generation = 1;
static uint16_t last_tag;
static unsigned posted; // Since the last reply, which showed all earlier commands to be served.

static bool change_state(enum state from, enum state to) {
    return atomic_compare_exchange_strong(&state, &from, to);
}

// Returns whether it was not lost already.
static bool give_up(void) {
    const enum state before = atomic_exchange(&state, LOST);
    shutdown(router_socket, SHUT_RDWR); // Wakes every thread that waits on it.
    if (before == AWAY) {
        pthread_mutex_lock(&wire_mutex);
        pthread_cond_broadcast(&no_longer_away);
        pthread_mutex_unlock(&wire_mutex);
    }
    return before != LOST;
}

static void mark_lost(void) {
    if (give_up()) {
        vw_explain("lost the router at %s: it stopped, or removed this endpoint; the device has failed",
                   vw_router_path());
    }
}

static int new_socket(void) {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
}

// A router that hangs up may be about to restart, so it gets a second try.
static int connect_to_router(void) {
    int error = VW_BROKEN;
    for (int tries = 0; error == VW_BROKEN && tries < 2; tries++) {
        router_socket = new_socket(); // Already, so that a child forked meanwhile closes it.
        if (router_socket < 0) {
            return errno;
        }
        error = vw_greet(router_socket);
        if (error != 0) {
            close(atomic_exchange(&router_socket, -1));
        }
    }
    if (error == VW_BROKEN) {
        vw_explain("the router at %s hung up during the handshake; see its log", vw_router_path());
    }
    return error == VW_BROKEN ? ENODEV : error;
}

static int send_and_note(struct vw_call *call, uint32_t context, uint16_t tag) {
    posted = call->post && posted + 1 < VW_MAX_QUEUED_COMMANDS ? posted + 1 : 0;
    if (!vw_wire_send(router_socket, call, context, posted > 0 ? VW_POSTED_TAG : tag)) {
        return VW_BROKEN;
    }
    const int error = posted > 0 ? 0 : vw_wire_receive(router_socket, call, tag);
    if (error != VW_BROKEN && posted == 0) {
        vw_journal_settle();
    }
    if (error == 0 && outlives_router) {
        vw_journal_note(call, context, posted > 0);
    }
    return error;
}

// A command that was not answered goes to the next router with the same tag.
static int exchange(struct vw_call *call, uint32_t context, bool waits) {
    int error = state == UP && router_socket < 0 ? connect_to_router() : 0;
    if (error != 0) {
        return error;
    }
    last_tag = (last_tag + 1) % VW_POSTED_TAG;
    for (;;) {
        while (state == AWAY && waits) {
            pthread_cond_wait(&no_longer_away, &wire_mutex);
        }
        if (state != UP) {
            return EIO;
        }
        error = send_and_note(call, context, last_tag);
        if (error != VW_BROKEN) {
            return error;
        }
        vw_connection_break();
    }
}

static int call_when_free(struct vw_call *call, uint32_t context, bool waits) {
    call->received_size = 0;
    call->fd_count = 0;
    const int saved_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int error = !waits && state == AWAY ? EIO : EWOULDBLOCK;
    if (error != EIO && (waits ? pthread_mutex_lock(&call_mutex) : pthread_mutex_trylock(&call_mutex)) == 0) {
        pthread_mutex_lock(&wire_mutex);
        error = exchange(call, context, waits);
        pthread_mutex_unlock(&wire_mutex);
        pthread_mutex_unlock(&call_mutex);
    }
    pthread_setcancelstate(cancel_state, NULL);
    errno = error != 0 ? error : saved_errno;
    return error;
}

int vw_connection_call(struct vw_call *call, uint32_t context) {
    return call_when_free(call, context, true);
}

int vw_connection_try_call(struct vw_call *call) {
    return call_when_free(call, 0, false);
}

int vw_client_call(struct vw_call *call) {
    return vw_connection_call(call, 0);
}

int vw_client_command(const char *verb, uint32_t command, const void *request, size_t request_size, void *response,
                      size_t response_size) {
    struct vw_call call = {.command = command,
                           .request = request,
                           .request_size = request_size,
                           .response = response,
                           .response_size = response_size,
                           .verb = verb};
    const int error = vw_client_call(&call);
    vw_close_descriptors(&call);
    return error;
}

uint32_t vw_client_generation(void) {
    return generation;
}

bool vw_client_is_lost(void) {
    return vw_connection_is_lost();
}

int vw_connection_socket(void) {
    return router_socket;
}

void vw_connection_outlive_router(void) {
    outlives_router = vw_lifeline_is_held();
}

void vw_connection_break(void) {
    if (!outlives_router) {
        mark_lost();
    } else if (change_state(UP, AWAY)) {
        shutdown(router_socket, SHUT_RDWR);
    }
}

bool vw_connection_is_away(void) {
    return state == AWAY;
}

static int send_while_away(struct vw_call *call) {
    return vw_wire_send(router_socket, call, 0, 0) ? vw_wire_receive(router_socket, call, 0) : VW_BROKEN;
}

// The socket keeps its number, since another thread may be about to shut it down.
static int reconnect(void) {
    const int fd = new_socket();
    if (fd < 0) {
        return VW_BROKEN;
    }
    const bool is_replaced = dup3(fd, router_socket, O_CLOEXEC) >= 0;
    close(fd);
    return state == LOST ? EIO : is_replaced ? vw_greet_again(router_socket, vw_lifeline_token()) : VW_BROKEN;
}

void vw_connection_return(int (*declare)(vw_send *send, void *argument), void *argument) {
    int error = VW_BROKEN;
    for (uint32_t waited_s = 0; error == VW_BROKEN && vw_lifeline_await(&waited_s);) {
        pthread_mutex_lock(&wire_mutex);
        error = reconnect();
        waited_s = error == 0 ? 0 : waited_s;
        error = error != 0 ? error : declare(send_while_away, argument);
        if (error == 0 && change_state(AWAY, UP)) {
            posted = 0;
            vw_journal_settle();
            pthread_cond_broadcast(&no_longer_away);
        }
        pthread_mutex_unlock(&wire_mutex);
    }
    if (error != 0) {
        mark_lost();
    }
}

void vw_connection_abandon(void) {
    give_up();
}

bool vw_connection_is_lost(void) {
    return state == LOST;
}

static void start_generation(void) {
    const int fd = atomic_exchange(&router_socket, -1);
    if (fd >= 0) {
        close(fd);
    }
    vw_lifeline_close();
    outlives_router = false;
    posted = 0;
    state = UP;
    generation++;
}

void vw_connection_close(void) {
    pthread_mutex_lock(&call_mutex);
    vw_journal_clear();
    start_generation();
    pthread_mutex_unlock(&call_mutex);
}

void vw_connection_fork_child(void) {
    pthread_mutex_init(&call_mutex, NULL);
    pthread_mutex_init(&wire_mutex, NULL);
    pthread_cond_init(&no_longer_away, NULL);
    vw_journal_disown();
    start_generation();
}
