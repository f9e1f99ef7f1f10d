// What was delivered is acknowledged, however soon its receiver goes.
#include "harness.h"
#include <dirent.h>
#include <pthread.h>
#include <sched.h>

enum { ROUNDS = 8, BYTES = 200 };

// The device's thread starts on the same CPU as this one and gives way to it, so that the program can go on before
// that thread has finished with a message.
static struct peer *connected_with_a_meek_device(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof one, &one));
    struct peer *peer = connected(OPTIONS(.with_channel = true));
    DIR *threads = opendir("/proc/self/task");
    CHECK(threads);
    for (const struct dirent *entry; (entry = readdir(threads));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread != 0 && thread != getpid())
            OK(sched_setscheduler(thread, SCHED_IDLE, &(struct sched_param){0}));
    }
    closedir(threads);
    return peer;
}

static _Noreturn void receive_and(void (*leave)(struct peer *)) {
    struct peer *peer = connected_with_a_meek_device();
    post_receive(peer, 0, 0, BYTES);
    OK(ibv_req_notify_cq(peer->cq, 0));
    meet();
    OK(ibv_get_cq_event(peer->channel, &peer->cq, &(void *){0}));
    ibv_ack_cq_events(peer->cq, 1);
    DONE(peer);
    CHECK(has_pattern(peer->memory, BYTES, 1));
    leave(peer);
    _exit(0);
}

static void send_to_receivers_that(void (*leave)(struct peer *)) {
    for (int round = 0; round < ROUNDS; round++) {
        if (requester) {
            struct peer *peer = connected(OPTIONS(.timeout = 17));
            fill_pattern(peer->memory, BYTES, 1);
            meet();
            post(peer, IBV_WR_SEND, 0, BYTES, 0);
            DONE(peer);
            continue;
        }
        const pid_t receiver = fork();
        if (receiver == 0)
            receive_and(leave);
        OK(outcome_of(receiver));
    }
}

static _Noreturn void *occupy_cpu(void *unused) {
    (void)unused;
    for (;;) {
    }
}

// As rdma_disconnect does. The device's thread must not get the CPU while this one waits for the router.
static void enter_error(struct peer *peer) {
    OK(pthread_create(&(pthread_t){0}, NULL, occupy_cpu, NULL));
    move_to(peer, IBV_QPS_ERR);
}
static void reset(struct peer *peer) {
    move_to(peer, IBV_QPS_RESET);
}
static void destroy(struct peer *peer) {
    OK(ibv_destroy_qp(peer->qp));
}
static void just_exit(struct peer *peer) {
    (void)peer;
}

CASE(a_send_succeeds_if_its_receiver_at_once_enters_the_error_state) {
    send_to_receivers_that(enter_error);
}
CASE(a_send_succeeds_if_its_receiver_at_once_resets_its_qp) {
    send_to_receivers_that(reset);
}
CASE(a_send_succeeds_if_its_receiver_at_once_destroys_its_qp) {
    send_to_receivers_that(destroy);
}
CASE(a_send_succeeds_if_its_receiver_at_once_exits) {
    send_to_receivers_that(just_exit);
}
