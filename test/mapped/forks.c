#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

static int status_of(pid_t child) {
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return status;
}

void fork_copies(void) {
    uint8_t stack[5000];
    uint8_t *pages = new_pages(MIB);
    struct ibv_mr *regions[] = {register_range(stack, sizeof stack), register_range(pages, MIB)};
    write_remotely(regions[0], 1);
    write_remotely(regions[1], 2);
    int go[2];
    OK(pipe(go));
    pid_t child = fork();
    if (child == 0) {
        char token;
        CHECK_EQ(read(go[0], &token, 1), 1);
        CHECK(has_pattern(stack, sizeof stack, 1) && has_pattern(pages, MIB, 2));
        CHECK_EQ(shared_bytes(), 0);
        memset(stack, 0, sizeof stack);
        OK(madvise(pages, MIB, MADV_DONTNEED));
        CHECK(is_filled(pages, MIB, 0));
        struct peer own;
        peer_open(&own, (struct peer_options){0}, pages, MIB);
        CHECK_EQ(shared_bytes(), MIB);
        _exit(0);
    }
    write_remotely(regions[0], 3);
    write_remotely(regions[1], 4);
    CHECK_EQ(write(go[1], "", 1), 1);
    OK(status_of(child));
    CHECK(has_pattern(stack, sizeof stack, 3) && has_pattern(pages, MIB, 4));
    for (int index = 0; index < 2; index++) {
        check_both_ways(regions[index], 5);
        OK(ibv_dereg_mr(regions[index]));
    }
}

// The device counts in one word, and a thread in the next.
struct counters {
    uint64_t by_device;
    atomic_ulong by_thread;
};

static atomic_bool stopping;
static unsigned long thread_total;

static void *count_locally(void *argument) {
    struct counters *counters = argument;
    for (; !stopping; thread_total++) {
        counters->by_thread++;
        free(calloc(1, 2000));
    }
    return NULL;
}

// Another process adds to the word until it is told to stop, and then reports how often.
static _Noreturn void count_remotely(int from_parent, int to_parent) {
    struct peer peer;
    peer_open(&peer, (struct peer_options){0}, new_pages(PAGE), PAGE);
    struct card card = peer_card(&peer);
    CHECK_EQ(write(to_parent, &card, sizeof card), sizeof card);
    CHECK_EQ(read(from_parent, &card, sizeof card), sizeof card);
    OK(peer_to_rtr(&peer, card));
    peer_to_rts(&peer);
    OK(fcntl(from_parent, F_SETFL, O_NONBLOCK));
    uint64_t total = 0;
    for (char token; read(from_parent, &token, 1) != 1; total++) {
        post(&peer, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8, 0);
        CHECK_EQ(next_completion(peer.cq).status, IBV_WC_SUCCESS);
        CHECK_EQ(*(uint64_t *)peer.memory, total);
    }
    CHECK_EQ(write(to_parent, &total, sizeof total), sizeof total);
    _exit(0);
}

void fork_under_traffic(void) {
    int down[2];
    int up[2];
    OK(pipe(down));
    OK(pipe(up));
    pid_t remote = fork();
    if (remote == 0)
        count_remotely(down[0], up[1]);
    OK(close(up[1]));

    struct counters *counters = (struct counters *)new_pages(MIB);
    struct peer peer;
    peer_open(&peer, (struct peer_options){0}, counters, MIB);
    struct card card;
    CHECK_EQ(read(up[0], &card, sizeof card), sizeof card);
    OK(peer_to_rtr(&peer, card));
    card = peer_card(&peer);
    CHECK_EQ(write(down[1], &card, sizeof card), sizeof card);

    pthread_t thread;
    OK(pthread_create(&thread, NULL, count_locally, counters));
    const volatile uint64_t *arrived = &counters->by_device;
    for (int round = 0; round < rounds(20); round++) {
        const double deadline = seconds_now() + PATIENCE_SECONDS;
        for (uint64_t before = *arrived; *arrived == before; usleep(100))
            CHECK(seconds_now() < deadline);
        pid_t child = fork();
        if (child == 0) {
            memset(counters, 0xff, MIB);
            _exit(0);
        }
        OK(status_of(child));
    }
    stopping = true;
    OK(pthread_join(thread, NULL));
    CHECK_EQ(write(down[1], "", 1), 1);
    uint64_t device_total;
    CHECK_EQ(read(up[0], &device_total, sizeof device_total), sizeof device_total);
    OK(status_of(remote));
    CHECK_EQ(*arrived, device_total);
    CHECK_EQ(counters->by_thread, thread_total);
    OK(ibv_dereg_mr(peer.mr));
}

// Such a child cannot be given a copy. It must not write to its parent's memory either.
void fork_without_handlers(void) {
    uint8_t *pages = new_pages(PAGE);
    struct ibv_mr *region = register_range(pages, PAGE);
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        *(volatile uint8_t *)pages = 1;
        _exit(0);
    }
    CHECK_EQ(WTERMSIG(status_of(child)), SIGSEGV);
    CHECK_EQ(pages[0], 0);
    OK(ibv_dereg_mr(region));
}
