// Forks, threads, and processes that stop or die.
#include "harness.h"
#include <pthread.h>
#include <stdio.h>

// Connects a fresh context's QP to itself and moves some bytes.
static void use_own_loopback(void) {
    static struct peer own;
    peer_open(&own, DEFAULTS, fresh_pages(MIB), MIB);
    OK(peer_to_rtr(&own, peer_card(&own)));
    peer_to_rts(&own);
    fill_pattern(own.memory, 300000, 8);
    post(&own, IBV_WR_RDMA_WRITE, 0, 300000, 400000);
    DONE(&own);
    CHECK(has_pattern(own.memory + 400000, 300000, 8));
}

static void exchange_writes(struct peer *peer) {
    fill_pattern(peer->memory, 100000, 2);
    post(peer, IBV_WR_RDMA_WRITE, 0, 100000, MIB);
    DONE(peer);
    meet();
    CHECK(has_pattern(peer->memory + MIB, 100000, 2));
}

CASE(fork_leaves_the_parent_intact_and_the_child_can_open_its_own_context) {
    struct peer *peer = connected(DEFAULTS);
    fill_pattern(peer->memory + 2 * MIB, 5000, 1);
    pid_t child = fork();
    if (child == 0) {
        CHECK(has_pattern(peer->memory + 2 * MIB, 5000, 1));
        memset(peer->memory, 9, REGION_BYTES);
        struct ibv_send_wr request = peer_request(peer, IBV_WR_RDMA_WRITE, NULL, 0);
        CHECK(ibv_post_send(peer->qp, &request, &(struct ibv_send_wr *){0}) != 0);
        ibv_destroy_qp(peer->qp);
        ibv_dereg_mr(peer->mr);
        ibv_close_device(peer->context);
        use_own_loopback();
        _exit(0);
    }
    OK(outcome_of(child));
    CHECK(has_pattern(peer->memory + 2 * MIB, 5000, 1));
    exchange_writes(peer);
}

static bool maps_a_channel(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    bool found = false;
    for (char line[512]; fgets(line, sizeof line, maps);)
        found |= strstr(line, "verbway-channel") != NULL;
    fclose(maps);
    return found;
}

CASE(forks_amid_traffic_disturb_none_of_it_and_inherit_no_channel) {
    struct peer *peer = connected(DEFAULTS);
    for (uint64_t round = 0; round < 10; round++) {
        fill_pattern(peer->memory, MIB, round);
        post(peer, IBV_WR_RDMA_WRITE, 0, MIB, MIB);
        post(peer, IBV_WR_RDMA_READ, 2 * MIB, MIB, MIB);
        pid_t child = fork();
        if (child == 0)
            exit(maps_a_channel()); // With the library's destructors.
        OK(outcome_of(child));
        DONE(peer);
        DONE(peer);
        CHECK(has_pattern(peer->memory + 2 * MIB, MIB, round));
    }
}

CASE(the_peer_of_a_killed_process_gets_an_error_even_if_its_child_lives) {
    if (requester) {
        struct peer *peer = connected(OPTIONS(.timeout = 12));
        meet();
        do
            post(peer, IBV_WR_RDMA_WRITE, 0, 100, 0);
        while (next_completion(peer->cq).status == IBV_WC_SUCCESS);
        CHECK_EQ(state_of(peer), IBV_QPS_ERR);
        meet();
        return;
    }
    int lifeline[2];
    OK(pipe(lifeline));
    pid_t victim = fork();
    if (victim == 0) {
        close(lifeline[1]);
        connected(DEFAULTS);
        if (fork() == 0)
            _exit(read(lifeline[0], &(char){0}, 1) != 0);
        raise(SIGKILL);
    }
    CHECK_EQ(outcome_of(victim), -SIGKILL);
    meet();
    meet();
    use_own_loopback();
}

// Stops the other end, which must be waiting in `meet` soon after, and returns its process id.
static pid_t stop_other_end(bool this_end_stops) {
    pid_t other = getpid();
    trade(&other, sizeof other);
    if (!this_end_stops)
        OK(kill(other, SIGSTOP)), usleep(20000);
    return other;
}

CASE(a_stopped_target_breaks_no_connection_and_holds_up_no_other_qp) {
    // All retries together take 0.13 s.
    struct peer *peer = connected(OPTIONS(.timeout = 12));
    pid_t target = stop_other_end(!requester);
    if (requester) {
        fill_pattern(peer->memory, REGION_BYTES, 3);
        for (int each = 0; each < 4; each++)
            post(peer, IBV_WR_RDMA_WRITE, 0, REGION_BYTES, 0);
        use_own_loopback();
        usleep(400000);
        OK(kill(target, SIGCONT));
        for (int each = 0; each < 4; each++)
            DONE(peer);
    }
    meet();
    CHECK(has_pattern(peer->memory, REGION_BYTES, 3));
}

CASE(a_stopped_reader_holds_up_no_other_qp_of_its_target) {
    struct peer *peer = connected(OPTIONS(.timeout = 12));
    fill_pattern(peer->memory, requester ? 0 : REGION_BYTES, 4);
    meet();
    for (int each = 0; requester && each < 16; each++)
        post(peer, IBV_WR_RDMA_READ, 0, REGION_BYTES, 0);
    pid_t reader = stop_other_end(requester);
    if (!requester)
        use_own_loopback(), usleep(300000), OK(kill(reader, SIGCONT));
    meet();
    for (int each = 0; requester && each < 16; each++)
        DONE(peer);
    CHECK(has_pattern(peer->memory, REGION_BYTES, 4));
}

CASE(datagrams_for_a_stopped_process_do_not_hold_up_their_sender) {
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UD, .depth = 1024));
    for (int each = 0; !requester && each < 1024; each++)
        post_receive(peer, 0, 0, 4096 + GRH_BYTES);
    pid_t target = stop_other_end(!requester);
    for (int each = 0; requester && each < 1024; each++)
        post(peer, IBV_WR_SEND, 0, 4096, 0), DONE(peer);
    if (requester)
        OK(kill(target, SIGCONT));
    else
        DONE(peer);
}

// UC may lose messages to a receiver that takes none, but those that arrive are in order.
CASE(uc_sends_to_a_stopped_process_do_not_hold_up_their_sender) {
    enum { MESSAGES = 128, BYTES = 32 * KIB };
    struct peer *peer = connected(OPTIONS(.type = IBV_QPT_UC, .depth = MESSAGES + 1));
    for (size_t each = 0; !requester && each <= MESSAGES; each++)
        post_receive(peer, each, each % MESSAGES * BYTES, BYTES);
    pid_t target = stop_other_end(!requester);
    for (uint32_t each = 1; requester && each <= MESSAGES; each++)
        post(peer, IBV_WR_SEND, 0, BYTES - MESSAGES + each, 0);
    for (int each = 0; requester && each < MESSAGES; each++)
        DONE(peer);
    if (requester)
        OK(kill(target, SIGCONT));
    meet();
    uint32_t length = 0;
    struct ibv_wc completion;
    for (bool any = !requester && (completion = DONE(peer), true); any; any = ibv_poll_cq(peer->cq, 1, &completion)) {
        CHECK(completion.status == IBV_WC_SUCCESS && completion.byte_len > length);
        length = completion.byte_len;
    }
}

CASE(qps_that_wait_for_receives_hold_up_no_other) {
    struct peer *peer = connected(DEFAULTS);
    for (int each = 0; each < 24; each++) {
        struct peer *stalled = sibling(peer);
        join(stalled);
        for (int sends = 0; requester && sends < 4; sends++)
            post(stalled, IBV_WR_SEND, 0, each % 2 ? MIB : 200, 0);
    }
    exchange_writes(peer);
}

CASE(both_ends_read_and_write_at_once_without_polling) {
    struct peer *peer = connected(DEFAULTS);
    fill_pattern(peer->memory, MIB, 7);
    meet();
    for (int each = 0; each < 32; each++) {
        post(peer, IBV_WR_RDMA_READ, MIB, MIB, 0);
        post(peer, IBV_WR_RDMA_WRITE, 0, MIB, 2 * MIB);
    }
    post(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, 3 * MIB + 8, 8, 3 * MIB);
    while (__atomic_load_n(peer->memory + 3 * MIB, __ATOMIC_ACQUIRE) == 0)
        usleep(200);
    for (int each = 0; each < 65; each++)
        DONE(peer);
    CHECK(has_pattern(peer->memory + MIB, MIB, 7) && has_pattern(peer->memory + 2 * MIB, MIB, 7));
}

enum { THREADS = 4, ADDS_PER_THREAD = 300 };

static void *add_and_register(void *argument) {
    struct peer *peer = argument;
    for (int each = 0; each < ADDS_PER_THREAD; each++) {
        post(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 8, 0);
        if (each % 30 == 0)
            OK(ibv_dereg_mr(ibv_reg_mr(peer->pd, peer->memory + each, 100, FULL_ACCESS)));
        DONE(peer);
    }
    return NULL;
}

CASE(threads_share_a_qp_and_a_cq) {
    struct peer *peer = connected(DEFAULTS);
    pthread_t threads[THREADS];
    for (size_t index = 0; index < THREADS; index++)
        OK(pthread_create(&threads[index], NULL, add_and_register, peer));
    for (size_t index = 0; index < THREADS; index++)
        OK(pthread_join(threads[index], NULL));
    meet();
    CHECK_EQ(*(uint64_t *)peer->memory, THREADS * ADDS_PER_THREAD);
}

static void *exchange_messages(void *argument) {
    static const uint32_t sizes[] = {8, 9000, 300000};
    struct peer *peer = argument;
    for (uint64_t round = 0; round < 60; round++) {
        const uint32_t size = sizes[round % COUNT(sizes)];
        fill_pattern(peer->memory, size, round + peer->qp->qp_num);
        post_receive(peer, 0, MIB, size);
        post(peer, IBV_WR_RDMA_WRITE, 0, size, 2 * MIB);
        post(peer, IBV_WR_RDMA_READ, 3 * MIB, size, 2 * MIB);
        post(peer, IBV_WR_SEND, 0, size, 0);
        for (int each = 0; each < 4; each++)
            DONE(peer);
        CHECK(has_pattern(peer->memory + MIB, size, round + peer->remote.qp_number));
        CHECK(has_pattern(peer->memory + 3 * MIB, size, round + peer->qp->qp_num));
    }
    return NULL;
}

CASE(threads_exchange_messages_on_qps_and_cqs_of_their_own) {
    struct peer *peers[THREADS];
    pthread_t threads[THREADS];
    for (size_t index = 0; index < THREADS; index++)
        peers[index] = connected(DEFAULTS);
    for (size_t index = 0; index < THREADS; index++)
        OK(pthread_create(&threads[index], NULL, exchange_messages, peers[index]));
    for (size_t index = 0; index < THREADS; index++)
        OK(pthread_join(threads[index], NULL));
}
