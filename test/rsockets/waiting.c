#include <signal.h>
#include <stdatomic.h>

#include "cases.h"

// Gives the byte, or minus an errno.
static void *receive_byte(void *fd) {
    char byte = 0;
    return (void *)(intptr_t)(rrecv(*(int *)fd, &byte, 1, 0) < 0 ? -errno : byte);
}

static void *accept_one(void *fd) {
    return (void *)(intptr_t)(raccept(*(int *)fd, NULL, NULL) < 0 ? -errno : 0);
}

static intptr_t result_of(pthread_t thread) {
    void *result = NULL;
    MUST(pthread_join(thread, &result) == 0);
    return (intptr_t)result;
}

CASE(each_sleeper_on_one_socket_gets_its_byte) {
    struct pair pair = connected_pair(0);
    pthread_t threads[3];
    for (int index = 0; index < 3; index++)
        threads[index] = start_until_asleep(receive_byte, &pair.passive);
    for (char byte = 1; byte <= 4; byte *= 2)
        MUST(rsend(pair.active, &byte, 1, 0) == 1);
    MUST(result_of(threads[0]) + result_of(threads[1]) + result_of(threads[2]) == 7);
}

CASE(a_shutdown_wakes_readers_and_acceptors) {
    struct pair pair = connected_pair(0);
    const pthread_t reader = start_until_asleep(receive_byte, &pair.passive);
    MUST(rshutdown(pair.passive, SHUT_RD) == 0 && result_of(reader) == 0);
    union address address = own_ipv4;
    int listener = listening(&address, 1);
    const pthread_t acceptor = start_until_asleep(accept_one, &listener);
    MUST(rshutdown(listener, SHUT_RDWR) == 0 && result_of(acceptor) == -EINVAL);
}

CASE(a_cancelled_reader_leaves_the_socket_usable) {
    struct pair pair = connected_pair(0);
    const pthread_t reader = start_until_asleep(receive_byte, &pair.passive);
    MUST(pthread_cancel(reader) == 0 && result_of(reader) == (intptr_t)PTHREAD_CANCELED);
    const pthread_t next = start_until_asleep(receive_byte, &pair.passive);
    MUST(rsend(pair.active, "x", 1, 0) == 1 && result_of(next) == 'x' && rclose(pair.passive) == 0);
}

static atomic_bool was_signalled;

static void note_signal(int number) {
    was_signalled = number != 0;
}

CASE(signals_interrupt_unless_they_restart) {
    struct pair pair = connected_pair(0);
    for (int flags = 0; flags <= SA_RESTART; flags += SA_RESTART) {
        was_signalled = false;
        MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal, .sa_flags = flags}, NULL) == 0);
        const pthread_t reader = start_until_asleep(receive_byte, &pair.passive);
        MUST(pthread_kill(reader, SIGUSR1) == 0);
        while (!was_signalled)
            usleep(1000);
        MUST(!flags || rsend(pair.active, "x", 1, 0) == 1);
        MUST(result_of(reader) == (flags ? 'x' : -EINTR));
    }
}

CASE(timeouts) {
    static char bytes[1 << 24];
    const struct pair pair = connected_pair(65536);
    const struct timeval soon = {.tv_usec = 20000};
    MUST(rsetsockopt(pair.active, SOL_SOCKET, SO_RCVTIMEO, &soon, sizeof soon) == 0);
    MUST(rsetsockopt(pair.active, SOL_SOCKET, SO_SNDTIMEO, &soon, sizeof soon) == 0);
    FAILS(rrecv(pair.active, bytes, 1, 0), EAGAIN);
    MUST(events_of(pair.active, POLLIN, 20) == 0);
    const ssize_t sent = rsend(pair.active, bytes, sizeof bytes, 0);
    MUST(sent > 0 && sent < (ssize_t)sizeof bytes);
}

static void *select_readable(void *argument) {
    const int *fds = argument;
    fd_set set;
    FD_ZERO(&set);
    FD_SET(fds[0], &set);
    FD_SET(fds[1], &set);
    MUST(rselect(FD_SETSIZE, &set, NULL, NULL, NULL) == 1 && !FD_ISSET(fds[0], &set) != !FD_ISSET(fds[1], &set));
    return (void *)(intptr_t)fds[FD_ISSET(fds[1], &set) != 0];
}

CASE(select_over_sockets_and_pipes) {
    const struct pair pair = connected_pair(0);
    int ends[2];
    char byte = 0;
    MUST(pipe(ends) == 0);
    int fds[] = {pair.passive, ends[0]};
    pthread_t thread = start_until_asleep(select_readable, fds);
    MUST(write(ends[1], "x", 1) == 1 && result_of(thread) == ends[0] && read(ends[0], &byte, 1) == 1);
    thread = start_until_asleep(select_readable, fds);
    MUST(rsend(pair.active, "x", 1, 0) == 1 && result_of(thread) == pair.passive);

    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(pair.active, &readable);
    fd_set writable = readable;
    MUST(rselect(pair.active + 1, &readable, &writable, NULL, &(struct timeval){0}) == 1);
    MUST(!FD_ISSET(pair.active, &readable) && FD_ISSET(pair.active, &writable));
    struct timeval soon = {.tv_usec = 10000};
    MUST(rselect(pair.active + 1, &writable, NULL, NULL, &soon) == 0 && soon.tv_usec == 0);
}

// Gives the tag of the one event, or zero.
static uint64_t next_tag(int set, int timeout_ms) {
    struct epoll_event event = {0};
    MUST(repoll_wait(set, &event, 1, timeout_ms) >= 0);
    return event.data.u64;
}

static void *await_tag(void *set) {
    return (void *)(intptr_t)next_tag(*(int *)set, PATIENCE_MS);
}

CASE(epoll_levels_edges_and_single_shots) {
    const struct pair pair = connected_pair(0);
    int set = repoll_create(EPOLL_CLOEXEC);
    MUST(rsend(pair.active, "x", 1, 0) == 1);
    const pthread_t thread = start_until_asleep(await_tag, &set);
    MUST(repoll_ctl(set, EPOLL_CTL_ADD, pair.passive, &(struct epoll_event){EPOLLIN, {.u64 = 1}}) == 0);
    MUST(result_of(thread) == 1 && next_tag(set, 0) == 1);
    FAILS(repoll_ctl(set, EPOLL_CTL_ADD, pair.passive, &(struct epoll_event){0}), EEXIST);
    FAILS(repoll_ctl(set, EPOLL_CTL_DEL, pair.active, NULL), ENOENT);

    int ends[2];
    MUST(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    MUST(repoll_ctl(set, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.u64 = 2}}) == 0);
    MUST(next_tag(set, 0) + next_tag(set, 0) == 3 && repoll_ctl(set, EPOLL_CTL_DEL, ends[0], NULL) == 0);

    MUST(repoll_ctl(set, EPOLL_CTL_MOD, pair.passive, &(struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 4}}) == 0);
    MUST(next_tag(set, 0) == 4 && next_tag(set, 0) == 0);
    MUST(rsend(pair.active, "y", 1, 0) == 1 && next_tag(set, PATIENCE_MS) == 4);
    MUST(repoll_ctl(set, EPOLL_CTL_MOD, pair.passive, &(struct epoll_event){EPOLLIN | EPOLLONESHOT, {.u64 = 5}}) == 0);
    MUST(next_tag(set, 0) == 5 && next_tag(set, 0) == 0);
    MUST(repoll_ctl(set, EPOLL_CTL_MOD, pair.passive, &(struct epoll_event){EPOLLIN, {.u64 = 6}}) == 0);
    MUST(rclose(pair.passive) == 0 && next_tag(set, 0) == 0 && rclose(set) == 0);
}
