// Unmapping while other threads are at work.
#include "rig.h"
#include "unmapping.h"
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool stopping;
static atomic_uint rounds;

static void *write_until_refused(void *argument) {
    const struct ibv_mr *mr = argument;
    while (transfer(IBV_WR_RDMA_WRITE, peer_range(&near, 0, REGION), mr->addr, mr->rkey) == IBV_WC_SUCCESS && !stopping)
        rounds++;
    return NULL;
}

void replacement_under_traffic(void) {
    uint8_t *pages = fresh_pages(REGION);
    memset(near.memory, SENT, REGION);
    for (int round = 0; round < 20; round++) {
        struct ibv_mr *mr = registered(pages, REGION);
        pthread_t writer;
        stopping = false;
        rounds = 0;
        OK(pthread_create(&writer, NULL, write_until_refused, mr));
        while (rounds < 2)
            usleep(100);
        CHECK(mmap(pages, REGION, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
        stopping = true;
        OK(pthread_join(writer, NULL));
        CHECK(is_filled(pages, REGION, 0));
        OK(ibv_dereg_mr(mr));
    }
}

static void *trim_registered_blocks(void *unused) {
    while (!stopping) {
        uint8_t *block = memset(malloc(REGION / 4), 1, REGION / 4);
        struct ibv_mr *mr = registered(block, REGION / 4);
        free(block);
        malloc_trim(0);
        OK(ibv_dereg_mr(mr));
        rounds++;
    }
    return unused;
}

// The trimming thread holds the allocator's lock as it waits for the session's, and fork takes them the other way
// round. Unlent, that stalls each fork for seconds.
void freeing_while_the_library_allocates(void) {
    pthread_t trimmer;
    stopping = false;
    OK(pthread_create(&trimmer, NULL, trim_registered_blocks, NULL));
    alarm(30);
    for (int round = 0; round < 60; round++) {
        for (const unsigned before = rounds; rounds == before;)
            sched_yield();
        const pid_t child = fork();
        if (child == 0)
            _exit(0);
        CHECK_EQ(waitpid(child, NULL, 0), child);
    }
    alarm(0);
    stopping = true;
    OK(pthread_join(trimmer, NULL));
}

static void *map_and_unmap(void *unused) {
    while (!stopping)
        OK(munmap(fresh_pages(PAGE), PAGE));
    return unused;
}

// With no other context open, so that glibc's code changes each time.
void opening_while_threads_map(void) {
    pthread_t mapper;
    stopping = false;
    OK(pthread_create(&mapper, NULL, map_and_unmap, NULL));
    for (int round = 0; round < 10; round++)
        OK(ibv_close_device(open_first_device()));
    stopping = true;
    OK(pthread_join(mapper, NULL));
}
