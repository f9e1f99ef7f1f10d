#include "rsockets/waiting.h"

#include <signal.h>

#include "client/clock.h"

enum { MICROSECOND_NS = 1000, MILLISECOND_NS = 1000000, SECOND_NS = 1000000000, SHORT_SPIN_DIVISOR = 16 };

// Whether the last wait outlasted a whole spin. The next then spins only briefly.
static atomic_bool spinning_failed;

static int sleep_until_found(rs_look *look, void *argument, uint64_t deadline) {
    int result = 0;
    while (result == 0 && vw_now_ns() < deadline) {
        struct rs_sleeper *sleeper = rs_sleeper_begin();
        if (!sleeper)
            return -errno;
        result = look(argument, sleeper);
        if (result == 0)
            result = -rs_sleeper_sleep(sleeper, deadline);
        rs_sleeper_end(sleeper);
        if (result == 0)
            result = look(argument, NULL);
    }
    return result;
}

int rs_await(rs_look *look, void *argument, uint64_t deadline) {
    int result = look(argument, NULL);
    if (result != 0 || deadline == 0)
        return result;
    const uint64_t start = vw_now_ns();
    const uint64_t whole_spin = (uint64_t)rs_settings()->spin_microseconds * MICROSECOND_NS;
    const bool is_wary = atomic_load_explicit(&spinning_failed, memory_order_relaxed);
    const uint64_t spin_end = rs_least(start + (is_wary ? whole_spin / SHORT_SPIN_DIVISOR : whole_spin), deadline);
    uint64_t now = start;
    while ((result = look(argument, NULL)) == 0 && (now = vw_now_ns()) < spin_end) {
    }
    if (result == 0) {
        result = sleep_until_found(look, argument, deadline);
        now = vw_now_ns();
    }
    // Twice, since waking up takes time of its own.
    const bool has_failed = now - start > 2 * whole_spin;
    if (has_failed != is_wary)
        atomic_store_explicit(&spinning_failed, has_failed, memory_order_relaxed);
    return result;
}

uint64_t rs_deadline_in(int milliseconds) {
    if (milliseconds <= 0)
        return milliseconds == 0 ? 0 : RS_FOREVER;
    return vw_now_ns() + ((uint64_t)milliseconds * MILLISECOND_NS);
}

uint64_t rs_deadline_of(const struct timeval *timeout) {
    if (!timeout || !timerisset(timeout) || timeout->tv_sec > INT32_MAX)
        return RS_FOREVER;
    return vw_now_ns() + ((uint64_t)timeout->tv_sec * SECOND_NS) + ((uint64_t)timeout->tv_usec * MICROSECOND_NS);
}

void rs_refresh(struct rs_socket *socket, struct rs_sleeper *sleeper) {
    if (sleeper)
        rs_sleeper_watch(sleeper, socket);
    else if (socket->kind->progress)
        socket->kind->progress(socket);
}

// ppoll is never restarted, and does not say which signal came. So a call goes on if every handler would have it so.
static bool handlers_restart(void) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        const bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL;
        struct sigaction action;
        if (is_fault || sigismember(&blocked, number) == 1 || sigaction(number, NULL, &action))
            continue;
        const bool is_handled = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
        if ((is_handled || (action.sa_flags & SA_RESETHAND)) && !(action.sa_flags & SA_RESTART))
            return false;
    }
    return true;
}

struct single_wait {
    struct rs_socket *socket;
    uint32_t generation;
    const struct rs_wait *wait;
};

static int look_at_one(void *argument, struct rs_sleeper *sleeper) {
    const struct single_wait *single = argument;
    struct rs_socket *socket = single->socket;
    rs_lock(socket);
    bool is_over = socket->generation != single->generation;
    if (!is_over) {
        rs_refresh(socket, sleeper);
        is_over = single->wait->until(socket);
    }
    rs_unlock(socket);
    return is_over;
}

int rs_wait(struct rs_socket *socket, struct rs_wait *wait) {
    struct single_wait single = {socket, socket->generation, wait};
    if (wait->deadline == 0)
        wait->deadline = rs_deadline_of(wait->timeout);
    rs_unlock(socket);
    int result = 0;
    do {
        result = rs_await(look_at_one, &single, wait->deadline);
    } while (result == -EINTR && wait->deadline == RS_FOREVER && handlers_restart());
    rs_lock(socket);
    if (socket->generation != single.generation)
        return EBADF;
    return result > 0 ? 0 : result == 0 ? EAGAIN : -result;
}
