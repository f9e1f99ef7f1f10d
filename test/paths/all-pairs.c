// Processes that each have an RC connection to every other. usage: all-pairs RANKS
// For each line of input they all exchange checked WRITEs, and then print "checked ROUND" and sleep.
#include "peer.h"
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_RANKS = 64, BYTES = 256, WRITES = 2 };

static struct shared {
    pthread_barrier_t barrier;
    bool has_input;
    struct card cards[MOST_RANKS][MOST_RANKS];
} * shared;

static struct peer peers[MOST_RANKS];
static uint8_t memory[MOST_RANKS][BYTES]; // Each rank's bytes are in its own row, everywhere.
static size_t ranks;

static void meet(void) {
    pthread_barrier_wait(&shared->barrier);
}

static void connect_all(size_t rank) {
    peer_open(&peers[rank], (struct peer_options){.depth = WRITES, .with_channel = true}, memory, sizeof memory);
    for (size_t other = 0; other < ranks; other++) {
        if (other == rank)
            continue;
        peers[other] = peers[rank];
        peer_new_qp(&peers[other]);
        shared->cards[rank][other] = peer_card(&peers[other]);
    }
    OK(ibv_destroy_qp(peers[rank].qp));
    meet();
    for (size_t other = 0; other < ranks; other++) {
        if (other == rank)
            continue;
        OK(peer_to_rtr(&peers[other], shared->cards[other][rank]));
        peer_to_rts(&peers[other]);
    }
}

static void exchange(size_t rank, uint64_t round) {
    fill_pattern(memory[rank], BYTES, round * MOST_RANKS + rank);
    for (size_t other = 0; other < ranks; other++) {
        for (int each = 0; other != rank && each < WRITES; each++)
            post(&peers[other], IBV_WR_RDMA_WRITE, rank * BYTES, BYTES, rank * BYTES);
    }
    for (size_t each = 0; each < (ranks - 1) * WRITES; each++)
        CHECK_EQ(sleep_until_completion(&peers[rank]).status, IBV_WC_SUCCESS);
    meet();
    for (size_t other = 0; other < ranks; other++)
        CHECK(has_pattern(memory[other], BYTES, round * MOST_RANKS + other));
    meet();
}

static _Noreturn void run_rank(size_t rank) {
    printf("pid %d\n", getpid());
    connect_all(rank);
    for (uint64_t round = 0;; round++) {
        if (rank == 0)
            shared->has_input = getchar() != EOF;
        meet();
        if (!shared->has_input)
            exit(0);
        exchange(rank, round);
        if (rank == 0)
            printf("checked %lu\n", round);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && (ranks = strtoul(argv[1], NULL, 10)) <= MOST_RANKS);
    setvbuf(stdout, NULL, _IOLBF, 0);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    pthread_barrierattr_t between_processes;
    OK(pthread_barrierattr_init(&between_processes));
    OK(pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED));
    OK(pthread_barrier_init(&shared->barrier, &between_processes, ranks));
    for (size_t rank = 0; rank < ranks; rank++) {
        if (fork() == 0)
            run_rank(rank);
    }
    for (int status; wait(&status) > 0;)
        CHECK_EQ(status, 0);
    return 0;
}
