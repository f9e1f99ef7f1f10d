#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "cases.h"

enum { HAMMERS = 2 };

// One page: what the threads hammer lies on both sides of what is registered.
static _Alignas(PAGE) struct {
    atomic_ulong atomic_count;
    pthread_mutex_t lock;
    uint8_t registered[1000];
    unsigned long locked_count;
    uint8_t read_by_kernel[HAMMERS];
} page = {.lock = PTHREAD_MUTEX_INITIALIZER};

static atomic_bool stopping;
static cpu_set_t allowed;

struct hammer {
    pthread_t thread;
    int index;
    _Atomic(uint8_t *) on_its_stack;
    atomic_ulong blows;
};

// With one core to run on, all share it.
static void pin_to(int rank) {
    rank %= CPU_COUNT(&allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed) || rank-- != 0)
            continue;
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        OK(sched_setaffinity(0, sizeof one, &one));
    }
}

static void *hammer_away(void *argument) {
    struct hammer *self = argument;
    pin_to(1 + 2 * self->index);
    sigset_t all;
    sigfillset(&all);
    OK(pthread_sigmask(SIG_SETMASK, &all, NULL));
    int ends[2];
    OK(pipe(ends));
    uint8_t buffer[64];
    volatile unsigned long stack_count = 0;
    self->on_its_stack = buffer;
    while (!stopping) {
        for (int blow = 0; blow < 200; blow++) {
            page.atomic_count++;
            stack_count = stack_count + 1;
            OK(pthread_mutex_lock(&page.lock));
            page.locked_count++;
            OK(pthread_mutex_unlock(&page.lock));
        }
        uint8_t token = (uint8_t)(self->blows / 200);
        CHECK_EQ(write(ends[1], &token, 1), 1);
        CHECK_EQ(read(ends[0], &page.read_by_kernel[self->index], 1), 1);
        CHECK_EQ(page.read_by_kernel[self->index], token);
        self->blows += 200;
    }
    CHECK_EQ(stack_count, self->blows);
    return NULL;
}

void neighbours_lose_nothing(void) {
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    static struct hammer hammers[HAMMERS];
    for (int index = 0; index < HAMMERS; index++) {
        hammers[index].index = index;
        OK(pthread_create(&hammers[index].thread, NULL, hammer_away, &hammers[index]));
        while (hammers[index].blows == 0)
            sched_yield();
    }
    pin_to(0);
    for (int round = 0; round < rounds(2000); round++) {
        uint8_t *address = round % 4 == 3 ? hammers[round / 4 % HAMMERS].on_its_stack : page.registered;
        OK(ibv_dereg_mr(register_range(address, 64)));
    }
    stopping = true;
    unsigned long blows = 0;
    for (int index = 0; index < HAMMERS; index++) {
        OK(pthread_join(hammers[index].thread, NULL));
        blows += hammers[index].blows;
    }
    CHECK_EQ(page.atomic_count, blows);
    CHECK_EQ(page.locked_count, blows);
    printf("%lu updates, none lost\n", blows);
}

static void *count_once(void *unused) {
    page.atomic_count++;
    return unused;
}

// setuid() uses the signal that parks threads, and waits for every thread to answer it.
static void *spawn_threads(void *started) {
    while (!stopping) {
        pthread_t thread;
        OK(pthread_create(&thread, NULL, count_once, NULL));
        OK(pthread_join(thread, NULL));
        if (++*(unsigned long *)started % 16 == 0)
            OK(setuid(getuid()));
    }
    return NULL;
}

static void *register_often(void *unused) {
    for (int round = 0; round < rounds(100); round++)
        OK(ibv_dereg_mr(register_range(page.registered, 64)));
    return unused;
}

void threads_come_and_go(void) {
    unsigned long started = 0;
    pthread_t spawner;
    pthread_t registrar;
    OK(pthread_create(&spawner, NULL, spawn_threads, &started));
    OK(pthread_create(&registrar, NULL, register_often, NULL));
    register_often(NULL);
    OK(pthread_join(registrar, NULL));
    stopping = true;
    OK(pthread_join(spawner, NULL));
    CHECK_EQ(page.atomic_count, started);
}
