// Passes 1 MiB messages between processes through rings, with no checks, and prints the rate in Gb/s.
// usage: pipeline RINGS
#include "peer.h"
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MESSAGE = 1 << 20, CHUNK = 1 << 16, SLOTS = 16, CHUNKS = 8000 * (MESSAGE / CHUNK) };

struct ring {
    _Alignas(128) atomic_uint written;
    _Alignas(128) atomic_uint read;
    _Alignas(4096) uint8_t slots[SLOTS][CHUNK];
};

// With no ring on one side, that side is the process's own buffer.
static void pass_on(struct ring *from, struct ring *to) {
    uint8_t *buffer = aligned_alloc(4096, MESSAGE);
    memset(buffer, from == NULL, MESSAGE);
    for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
        while ((from != NULL && from->written == chunk) || (to != NULL && chunk - to->read == SLOTS))
            sched_yield(); // There may be fewer cores than processes.
        uint8_t *own = buffer + (size_t)chunk * CHUNK % MESSAGE;
        memcpy(to != NULL ? to->slots[chunk % SLOTS] : own, from != NULL ? from->slots[chunk % SLOTS] : own, CHUNK);
        if (from != NULL)
            atomic_store_explicit(&from->read, chunk + 1, memory_order_release);
        if (to != NULL)
            atomic_store_explicit(&to->written, chunk + 1, memory_order_release);
    }
    CHECK(to != NULL || is_filled(buffer, MESSAGE, 1));
    free(buffer);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    const size_t count = strtoul(argv[1], NULL, 10);
    struct ring *rings = mmap(NULL, count * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(rings != MAP_FAILED);
    const double start = seconds_now();
    for (size_t stage = 0; stage < count; stage++) {
        if (fork() == 0) {
            pass_on(stage == 0 ? NULL : &rings[stage - 1], &rings[stage]);
            return 0;
        }
    }
    pass_on(&rings[count - 1], NULL);
    printf("%f\n", 8e-9 * CHUNK * CHUNKS / (seconds_now() - start));
    while (wait(NULL) > 0) {
    }
    return 0;
}
