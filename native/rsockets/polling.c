#include "rsockets/polling.h"

#include <rdma/rsocket.h>
#include <stdlib.h>

enum { ON_THE_STACK = 64 };

short rs_poll_socket(struct rs_socket *socket, short wanted, struct rs_sleeper *sleeper) {
    if (!socket->kind->readiness)
        return POLLNVAL;
    rs_refresh(socket, sleeper);
    int events = socket->kind->readiness(socket);
    events |= (events & POLLIN ? POLLRDNORM : 0) | (events & POLLOUT ? POLLWRNORM : 0);
    return (short)(events & (wanted | POLLERR | POLLHUP));
}

struct poll_set {
    struct pollfd *fds;
    nfds_t count;
};

// Asks the kernel about the plain descriptors that have gathered. Returns how many are ready, or minus an errno.
static int poll_plain(struct pollfd **plain, nfds_t count) {
    struct pollfd fds[ON_THE_STACK];
    for (nfds_t index = 0; index < count; index++)
        fds[index] = *plain[index];
    const int ready = count > 0 ? rs_poll_plain(fds, count, 0) : 0;
    for (nfds_t index = 0; ready > 0 && index < count; index++)
        plain[index]->revents = fds[index].revents;
    return ready < 0 ? -errno : ready;
}

static int look(void *argument, struct rs_sleeper *sleeper) {
    struct poll_set *set = argument;
    struct pollfd *plain[ON_THE_STACK];
    nfds_t plain_count = 0;
    int ready = 0;
    for (nfds_t index = 0; index < set->count; index++) {
        struct pollfd *entry = &set->fds[index];
        struct rs_socket *socket = rs_find(entry->fd);
        entry->revents = 0;
        if (socket) {
            entry->revents = rs_poll_socket(socket, entry->events, sleeper);
            rs_unlock(socket);
            ready += entry->revents != 0;
        } else if (entry->fd >= 0) {
            plain[plain_count++] = entry;
            if (sleeper)
                rs_sleeper_watch_fd(sleeper, entry->fd, entry->events);
        }
        if (plain_count == ON_THE_STACK || index + 1 == set->count) {
            const int more = poll_plain(plain, plain_count);
            if (more < 0)
                return more;
            ready += more;
            plain_count = 0;
        }
    }
    return ready;
}

static bool has_sockets(const struct pollfd *fds, nfds_t count) {
    for (nfds_t index = 0; index < count; index++) {
        if (rs_is_socket(fds[index].fd))
            return true;
    }
    return false;
}

static int poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline) {
    pthread_testcancel();
    if (has_sockets(fds, count))
        return (int)rs_result(rs_await(look, &(struct poll_set){fds, count}, deadline));
    // librspreload.so sends every select here.
    return rs_poll_plain(fds, count, deadline);
}

int rpoll(struct pollfd *fds, nfds_t nfds, int timeout) {
    return poll_until(fds, nfds, rs_deadline_in(timeout));
}

enum { SETS = 3 };
static const short asked_by_set[SETS] = {POLLIN, POLLOUT, POLLPRI};
static const short shown_in_set[SETS] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

// Not FD_ISSET, whose fortified form refuses the larger sets that programs allocate.
static unsigned long *word_of(fd_set *set, int fd) {
    return (unsigned long *)set + (fd / NFDBITS);
}

static unsigned long bit_of(int fd) {
    return 1UL << (fd % NFDBITS);
}

static nfds_t gather_sets(fd_set *sets[SETS], int limit, struct pollfd *fds) {
    nfds_t count = 0;
    for (int fd = 0; fd < limit; fd++) {
        int events = 0;
        for (int set = 0; set < SETS; set++)
            events |= sets[set] && (*word_of(sets[set], fd) & bit_of(fd)) ? asked_by_set[set] : 0;
        if (events)
            fds[count++] = (struct pollfd){.fd = fd, .events = (short)events};
    }
    return count;
}

static int count_bits(const struct pollfd *entry) {
    int bits = 0;
    for (int set = 0; set < SETS; set++)
        bits += (entry->events & asked_by_set[set]) && (entry->revents & shown_in_set[set]);
    return bits;
}

// Returns how many bits are ready, or minus an errno. A hang-up that no set shows is not looked at again.
static int select_until(struct pollfd *fds, nfds_t count, uint64_t deadline) {
    for (;;) {
        const int ready = poll_until(fds, count, deadline);
        if (ready <= 0)
            return ready < 0 ? -errno : 0;
        int bits = 0;
        for (nfds_t index = 0; index < count; index++) {
            if (fds[index].revents & POLLNVAL)
                return -EBADF;
            bits += count_bits(&fds[index]);
        }
        if (bits > 0)
            return bits;
        for (nfds_t index = 0; index < count; index++)
            fds[index].fd = fds[index].revents ? ~fds[index].fd : fds[index].fd;
    }
}

static void clear_unready(fd_set *sets[SETS], const struct pollfd *fds, nfds_t count) {
    for (nfds_t index = 0; index < count; index++) {
        const int fd = fds[index].fd < 0 ? ~fds[index].fd : fds[index].fd;
        for (int set = 0; set < SETS; set++) {
            if (sets[set] && !(fds[index].revents & shown_in_set[set]))
                *word_of(sets[set], fd) &= ~bit_of(fd);
        }
    }
}

int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds, struct timeval *timeout) {
    if (nfds < 0 || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
        return (int)rs_result(-EINVAL);
    fd_set *sets[SETS] = {readfds, writefds, exceptfds};
    struct pollfd few[FD_SETSIZE];
    struct pollfd *many = nfds > FD_SETSIZE ? malloc(nfds * sizeof *many) : NULL;
    if (nfds > FD_SETSIZE && !many)
        return -1;
    struct pollfd *fds = many ? many : few;
    const nfds_t count = gather_sets(sets, nfds, fds);
    const uint64_t deadline = timeout && !timerisset(timeout) ? 0 : rs_deadline_of(timeout);
    const int result = select_until(fds, count, deadline);
    if (result >= 0)
        clear_unready(sets, fds, count);
    free(many);
    struct timespec left;
    if (timeout && rs_time_until(deadline, &left))
        TIMESPEC_TO_TIMEVAL(timeout, &left);
    return (int)rs_result(result);
}
