#include "cases.h"

static void echo_once(int client, int server, size_t length) {
    static uint8_t bytes[65000];
    union address source;
    socklen_t size = sizeof source;
    fill(bytes, length, length);
    MUST(rsend(client, bytes, length, 0) == (ssize_t)length);
    memset(bytes, 0, length);
    MUST(rrecvfrom(server, bytes, sizeof bytes, 0, &source.any, &size) == (ssize_t)length);
    MUST(rsendto(server, bytes, length, 0, &source.any, size) == (ssize_t)length);
    memset(bytes, 0, length);
    MUST(rrecv(client, bytes, sizeof bytes, 0) == (ssize_t)length);
    check(bytes, length, length);
}

CASE(datagrams_of_every_size_and_family) {
    union address wildcard = {.ipv6 = {.sin6_family = AF_INET6}};
    const int server = bound(SOCK_DGRAM, &wildcard);
    union address addresses[] = {own_ipv4, own_ipv6, {.ipv4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}}}};
    for (int index = 0; index < 3; index++) {
        addresses[index].ipv4.sin_port = wildcard.ipv6.sin6_port;
        const int client = connected(SOCK_DGRAM, &addresses[index]);
        for (size_t length = 0; length < 65000; length += length < 2100 ? 4 : 9001)
            echo_once(client, server, length);
        MUST(rclose(client) == 0);
    }
}

CASE(datagrams_are_peeked_truncated_and_refused) {
    static char bytes[70000];
    union address address = own_ipv4;
    const int server = bound(SOCK_DGRAM, &address);
    const int client = connected(SOCK_DGRAM, &address);
    echo_once(client, server, 1);
    FAILS(rrecv(server, bytes, 1, MSG_DONTWAIT), EAGAIN);
    FAILS(rsend(server, bytes, 1, 0), EDESTADDRREQ);
    FAILS(rsend(client, bytes, sizeof bytes, 0), EMSGSIZE);
    FAILS(rlisten(server, 1), EOPNOTSUPP);
    MUST(rwritev(client, (struct iovec[]){{"one", 3}, {"two", 3}}, 2) == 6);
    MUST(events_of(server, POLLIN, PATIENCE_MS) == POLLIN && rrecv(server, bytes, 1, MSG_PEEK | MSG_TRUNC) == 6);
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, 4}, .msg_iovlen = 1};
    MUST(rrecvmsg(server, &message, 0) == 4 && message.msg_flags == MSG_TRUNC && strcmp(bytes, "onet") == 0);
    MUST(events_of(server, POLLIN | POLLOUT, 0) == POLLOUT);
}

CASE(a_port_that_changes_hands_is_reached_again) {
    union address address = own_ipv4;
    int server = bound(SOCK_DGRAM, &address);
    const int client = connected(SOCK_DGRAM, &address);
    for (int round = 0; round < 3; round++)
        echo_once(client, server, 1);
    MUST(rclose(server) == 0);
    server = bound(SOCK_DGRAM, &address);
    do {
        MUST(rsend(client, "x", 1, 0) == 1);
    } while (!events_of(server, POLLIN, 20));
}
