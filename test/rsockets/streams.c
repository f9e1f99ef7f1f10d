#include <netinet/tcp.h>
#include <signal.h>

#include "cases.h"

enum { MOST_BYTES = 300000 };

struct course {
    int fd;
    size_t total;
    unsigned seed;
};

// Mostly short, and now and then longer than a buffer.
static size_t split(struct course *course, size_t position, uint8_t *bytes, struct iovec parts[3]) {
    const size_t limit = rand_r(&course->seed) % 16 == 0 ? MOST_BYTES : rand_r(&course->seed) % 2 ? 5000 : 100;
    size_t length = 1 + (rand_r(&course->seed) % limit);
    length = length < course->total - position ? length : course->total - position;
    const size_t first = rand_r(&course->seed) % (length + 1);
    parts[0] = (struct iovec){bytes, first};
    parts[1] = (struct iovec){NULL, 0};
    parts[2] = (struct iovec){bytes + first, length - first};
    return length;
}

static void *send_all(void *argument) {
    struct course *course = argument;
    uint8_t *bytes = malloc(MOST_BYTES);
    for (size_t position = 0, length = 0; position < course->total; position += length) {
        struct iovec parts[3];
        length = split(course, position, bytes, parts);
        fill(bytes, length, position);
        MUST(rwritev(course->fd, parts, 3) == (ssize_t)length);
    }
    free(bytes);
    MUST(rshutdown(course->fd, SHUT_WR) == 0);
    return NULL;
}

static void *receive_all(void *argument) {
    static const int flags[] = {0, 0, MSG_PEEK, MSG_WAITALL};
    struct course *course = argument;
    uint8_t *bytes = malloc(MOST_BYTES);
    for (size_t position = 0; position < course->total;) {
        struct iovec parts[3];
        const size_t length = split(course, position, bytes, parts);
        const int flag = flags[rand_r(&course->seed) % 4];
        const ssize_t count = rrecvmsg(course->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, flag);
        MUST(count > 0 && (flag != MSG_WAITALL || count == (ssize_t)length));
        check(bytes, count, position);
        position += flag == MSG_PEEK ? 0 : count;
    }
    MUST(rrecv(course->fd, bytes, 1, 0) == 0);
    free(bytes);
    return NULL;
}

CASE(four_threads_stream_both_ways) {
    static const int buffers[] = {0, 50000, 2048};
    for (size_t round = 0; round < 3; round++) {
#ifdef ON_THE_KERNEL
        if (round == 2)
            return; // TCP crawls with such a window.
#endif
        const struct pair pair = connected_pair(buffers[round]);
        struct course courses[4];
        pthread_t threads[4];
        for (unsigned index = 0; index < 4; index++) {
            courses[index] = (struct course){index % 2 ? pair.active : pair.passive, 12000000 >> (2 * round), index};
            MUST(pthread_create(&threads[index], NULL, index < 2 ? send_all : receive_all, &courses[index]) == 0);
        }
        for (int index = 0; index < 4; index++)
            MUST(pthread_join(threads[index], NULL) == 0);
        MUST(rclose(pair.active) == 0 && rclose(pair.passive) == 0);
    }
}

CASE(a_full_socket_refuses_and_recovers) {
    static uint8_t bytes[7001];
    const struct pair pair = connected_pair(65536);
    MUST(rfcntl(pair.active, F_SETFL, O_NONBLOCK) == 0 && rfcntl(pair.active, F_GETFL) == (O_RDWR | O_NONBLOCK));
    FAILS(rrecv(pair.active, bytes, 1, 0), EAGAIN);
    size_t sent = 0;
    for (ssize_t count = 0; count >= 0; count = rsend(pair.active, bytes, sizeof bytes, 0))
        fill(bytes, sizeof bytes, sent += count);
    MUST(errno == EAGAIN && sent >= 65536);
    for (size_t read = 0; read < sent;) {
        const ssize_t count = rrecv(pair.passive, bytes, sizeof bytes, 0);
        MUST(count > 0);
        check(bytes, count, read);
        read += count;
    }
    MUST(events_of(pair.active, POLLIN | POLLOUT, PATIENCE_MS) == POLLOUT);
}

CASE(half_closing) {
    char text[8];
    const struct pair pair = connected_pair(0);
    MUST(rsend(pair.active, "ask", 3, 0) == 3 && rshutdown(pair.active, SHUT_WR) == 0);
    FAILS(rsend(pair.active, "more", 4, MSG_NOSIGNAL), EPIPE);
    MUST(events_of(pair.passive, POLLRDHUP, PATIENCE_MS) == POLLRDHUP);
    MUST(rrecv(pair.passive, text, sizeof text, MSG_WAITALL) == 3 && rrecv(pair.passive, text, 1, 0) == 0);
    MUST(rsend(pair.passive, "answer", 6, 0) == 6 && rclose(pair.passive) == 0);
    MUST(events_of(pair.active, 0, PATIENCE_MS) == POLLHUP);
    MUST(rrecv(pair.active, text, sizeof text, MSG_WAITALL) == 6 && memcmp(text, "answer", 6) == 0);
    MUST(rrecv(pair.active, text, 1, 0) == 0);
    FAILS(rrecv(pair.passive, text, 1, 0), EBADF);
}

CASE(an_abort_is_a_reset) {
    const struct pair pair = connected_pair(0);
    const struct linger abort = {1, 0};
    MUST(rsetsockopt(pair.active, SOL_SOCKET, SO_LINGER, &abort, sizeof abort) == 0 && rclose(pair.active) == 0);
    MUST(events_of(pair.passive, 0, PATIENCE_MS) == (POLLERR | POLLHUP));
    FAILS(rrecv(pair.passive, &(char){0}, 1, 0), ECONNRESET);
    FAILS(rsend(pair.passive, "x", 1, MSG_NOSIGNAL), EPIPE);
}

CASE(what_a_process_sent_outlives_its_exit) {
    static uint8_t bytes[200000];
    union address address = own_ipv4;
    const int listener = listening(&address, 1);
    if (fork() == 0) {
        fill(bytes, sizeof bytes, 0);
        MUST(rclose(listener) == 0 && rsend(connected(SOCK_STREAM, &address), bytes, sizeof bytes, 0) == sizeof bytes);
        exit(0);
    }
    const int fd = raccept(listener, NULL, NULL);
    MUST(rrecv(fd, bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes && rrecv(fd, bytes, 1, 0) == 0);
    check(bytes, sizeof bytes, 0);
    int status = -1;
    MUST(wait(&status) > 0 && status == 0);
}

CASE(a_refused_connection_can_be_tried_again) {
    union address address = own_ipv4;
    const int listener = bound(SOCK_STREAM, &address);
    const int eager = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(rconnect(eager, &address.any, sizeof address), EINPROGRESS);
    MUST(events_of(eager, POLLOUT, PATIENCE_MS) == (POLLOUT | POLLERR | POLLHUP));
    MUST(number_of(eager, SOL_SOCKET, SO_ERROR) == ECONNREFUSED && number_of(eager, SOL_SOCKET, SO_ERROR) == 0);
    const int fd = rsocket(AF_INET, SOCK_STREAM, 0);
    FAILS(rconnect(fd, &address.any, sizeof address), ECONNREFUSED);
    FAILS(rgetpeername(fd, &(struct sockaddr){0}, &(socklen_t){16}), ENOTCONN);
    MUST(rlisten(listener, 1) == 0 && rconnect(fd, &address.any, sizeof address) == 0);
    FAILS(rconnect(fd, &address.any, sizeof address), EISCONN);
}

CASE(callers_beyond_the_backlog_wait_their_turn) {
#ifdef ON_THE_KERNEL
    enum { CALLERS = 3 }; // TCP's wait is a second for each.
#else
    enum { CALLERS = 12 };
#endif
    union address address = own_ipv4;
    const int listener = listening(&address, 2);
    MUST(rfcntl(listener, F_SETFL, O_NONBLOCK) == 0 && number_of(listener, SOL_SOCKET, SO_ACCEPTCONN) == 1);
    FAILS(raccept(listener, NULL, NULL), EAGAIN);
    int callers[CALLERS];
    for (int index = 0; index < CALLERS; index++) {
        callers[index] = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        FAILS(rconnect(callers[index], &address.any, sizeof address), EINPROGRESS);
    }
    for (int index = 0; index < CALLERS; index++) {
        union address peer;
        MUST(events_of(listener, POLLIN, PATIENCE_MS) == POLLIN);
        const int fd = raccept(listener, &peer.any, &(socklen_t){sizeof peer});
        MUST(rfcntl(fd, F_GETFL) == O_RDWR && rsend(fd, &peer.ipv4.sin_port, 2, 0) == 2 && rclose(fd) == 0);
    }
    for (int index = 0; index < CALLERS; index++) {
        union address own = {0};
        uint16_t port = 0;
        MUST(events_of(callers[index], POLLIN, PATIENCE_MS) == POLLIN && rrecv(callers[index], &port, 2, 0) == 2);
        MUST(rgetsockname(callers[index], &own.any, &(socklen_t){sizeof own}) == 0 && own.ipv4.sin_port == port);
    }
}

CASE(addresses_and_ports) {
    union address wildcard = {.ipv6 = {.sin6_family = AF_INET6}};
    const int listener = listening(&wildcard, 4);
    union address ipv4 = own_ipv4;
    union address ipv6 = own_ipv6;
    ipv4.ipv4.sin_port = ipv6.ipv6.sin6_port = wildcard.ipv6.sin6_port;
    const int other = rsocket(AF_INET, SOCK_STREAM, 0);
    FAILS(rbind(other, &ipv4.any, sizeof ipv4), EADDRINUSE);
    FAILS(rbind(other, &ipv4.any, 4), EINVAL);
    struct sockaddr_in foreign = {AF_INET, ipv4.ipv4.sin_port, {inet_addr("203.0.113.9")}, {0}};
    FAILS(rbind(other, (struct sockaddr *)&foreign, sizeof foreign), EADDRNOTAVAIL);

    union address peer = {.ipv6 = {0}};
    socklen_t size = sizeof peer;
    MUST(rconnect(other, &ipv4.any, sizeof ipv4) == 0 && raccept(listener, &peer.any, &size) >= 0);
    MUST(size == sizeof peer.ipv6 && IN6_IS_ADDR_V4MAPPED(&peer.ipv6.sin6_addr));
    MUST(peer.ipv6.sin6_addr.s6_addr32[3] == own_ipv4.ipv4.sin_addr.s_addr);
    const int fd = connected(SOCK_STREAM, &ipv6);
    MUST(rgetpeername(fd, &peer.any, &size) == 0 && memcmp(&peer, &ipv6, size) == 0);

    union address mapped = {.ipv6 = {.sin6_family = AF_INET6}};
    const int both = bound(SOCK_STREAM, &mapped);
    mapped.ipv6.sin6_port = ipv4.ipv4.sin_port;
    mapped.ipv6.sin6_addr.s6_addr16[5] = 0xffff;
    mapped.ipv6.sin6_addr.s6_addr32[3] = ipv4.ipv4.sin_addr.s_addr;
    MUST(rconnect(both, &mapped.any, sizeof mapped) == 0);

    const int narrow = rsocket(AF_INET6, SOCK_STREAM, 0);
    set_number(narrow, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    MUST(rlisten(narrow, 1) == 0 && rgetsockname(narrow, &peer.any, &size) == 0);
    ipv4.ipv4.sin_port = peer.ipv6.sin6_port;
    FAILS(rconnect(rsocket(AF_INET, SOCK_STREAM, 0), &ipv4.any, sizeof ipv4), ECONNREFUSED);
}

CASE(options_are_kept_and_inherited) {
    static const int options[][4] = {
        {SOL_SOCKET, SO_REUSEADDR, 5, 1},      {SOL_SOCKET, SO_KEEPALIVE, 1, 1}, {SOL_SOCKET, SO_SNDBUF, 65536, 131072},
        {SOL_SOCKET, SO_RCVBUF, 32768, 65536}, {IPPROTO_TCP, TCP_NODELAY, 1, 1}, {IPPROTO_TCP, TCP_KEEPIDLE, 9, 9},
        {IPPROTO_IP, IP_TOS, 32, 32}};
    union address address = own_ipv4;
    const int listener = listening(&address, 1);
    for (size_t index = 0; index < sizeof options / sizeof options[0]; index++)
        set_number(listener, options[index][0], options[index][1], options[index][2]);
    connected(SOCK_STREAM, &address);
    const int fd = raccept(listener, NULL, NULL);
    for (size_t index = 0; index < sizeof options / sizeof options[0]; index++)
        MUST(number_of(fd, options[index][0], options[index][1]) == options[index][3]);
    MUST(number_of(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM);
    FAILS(rsetsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){0}, sizeof(int)), EINVAL);
    FAILS(rsetsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, "", 1), EINVAL);
    FAILS(rsetsockopt(fd, SOL_SOCKET, 9999, &(int){1}, sizeof(int)), ENOPROTOOPT);
    struct tcp_info info;
    MUST(rgetsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0);
    MUST(info.tcpi_state == TCP_ESTABLISHED);
}
