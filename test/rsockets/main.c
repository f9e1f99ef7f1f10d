// usage: rsocket-cases [IPV4 IPV6 CASE]; without arguments, lists the cases.
#include <signal.h>
#include <stdatomic.h>

#include "cases.h"

static struct {
    const char *name;
    void (*run)(void);
} cases[64];
static size_t case_count;

union address own_ipv4;
union address own_ipv6;

void add_case(const char *name, void (*run)(void)) {
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

int bound(int type, union address *address) {
    const int fd = rsocket(address->any.sa_family, type, 0);
    MUST(fd >= 0 && rbind(fd, &address->any, sizeof *address) == 0);
    MUST(rgetsockname(fd, &address->any, &(socklen_t){sizeof *address}) == 0 && address->ipv4.sin_port != 0);
    return fd;
}

int listening(union address *address, int backlog) {
    const int fd = bound(SOCK_STREAM, address);
    MUST(rlisten(fd, backlog) == 0);
    return fd;
}

int connected(int type, const union address *address) {
    const int fd = rsocket(address->any.sa_family, type, 0);
    MUST(fd >= 0 && rconnect(fd, &address->any, sizeof *address) == 0);
    return fd;
}

struct pair connected_pair(int buffer_bytes) {
    union address address = own_ipv4;
    const int ends[] = {listening(&address, 1), rsocket(AF_INET, SOCK_STREAM, 0)};
    for (int end = 0; end < 2 && buffer_bytes; end++) {
        set_number(ends[end], SOL_SOCKET, SO_SNDBUF, buffer_bytes);
        set_number(ends[end], SOL_SOCKET, SO_RCVBUF, buffer_bytes);
    }
    MUST(rconnect(ends[1], &address.any, sizeof address) == 0);
    const struct pair pair = {ends[1], raccept(ends[0], NULL, NULL)};
    MUST(pair.passive >= 0 && rclose(ends[0]) == 0);
    return pair;
}

void set_number(int fd, int level, int name, int value) {
    MUST(rsetsockopt(fd, level, name, &value, sizeof value) == 0);
}

int number_of(int fd, int level, int name) {
    int value = -1;
    MUST(rgetsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) == 0);
    return value;
}

short events_of(int fd, short wanted, int timeout_ms) {
    struct pollfd entry = {.fd = fd, .events = wanted};
    const int ready = rpoll(&entry, 1, timeout_ms);
    MUST(ready == (entry.revents != 0));
    return entry.revents;
}

uint8_t byte_at(size_t position) {
    return (uint8_t)((position * 0x9e3779b97f4a7c15U) >> 56);
}

void fill(uint8_t *bytes, size_t length, size_t position) {
    for (size_t index = 0; index < length; index++)
        bytes[index] = byte_at(position + index);
}

void check(const uint8_t *bytes, size_t length, size_t position) {
    for (size_t index = 0; index < length; index++)
        MUST(bytes[index] == byte_at(position + index));
}

struct start {
    void *(*run)(void *);
    void *argument;
    atomic_int thread_id;
};

static void *begin(void *argument) {
    struct start *start = argument;
    const struct start copy = {start->run, start->argument, 0};
    start->thread_id = gettid();
    return copy.run(copy.argument);
}

static bool is_asleep(int thread_id) {
    char text[256] = "";
    (void)snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread_id);
    FILE *file = fopen(text, "r");
    const bool sleeps = file && fgets(text, sizeof text, file) && strstr(text, ") S ");
    MUST(!file || fclose(file) == 0);
    return sleeps;
}

pthread_t start_until_asleep(void *(*run)(void *), void *argument) {
    struct start start = {run, argument, 0};
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, begin, &start) == 0);
    while (!is_asleep(start.thread_id))
        usleep(1000);
    return thread;
}

int main(int argc, char **argv) {
    for (size_t index = 0; index < case_count; index++) {
        if (argc == 1)
            puts(cases[index].name);
        if (argc != 4 || strcmp(argv[3], cases[index].name) != 0)
            continue;
        own_ipv4.any.sa_family = AF_INET;
        own_ipv6.any.sa_family = AF_INET6;
        MUST(inet_pton(AF_INET, argv[1], &own_ipv4.ipv4.sin_addr) &&
             inet_pton(AF_INET6, argv[2], &own_ipv6.ipv6.sin6_addr));
        cases[index].run();
        return 0;
    }
    return argc != 1;
}
