// Prints one thread's rate of copying 1 MiB, in Gb/s.
#include "peer.h"
#include <stdio.h>

enum { SIZE = 1 << 20, COPIES = 20000 };

int main(void) {
    uint8_t *from = aligned_alloc(4096, SIZE), *to = aligned_alloc(4096, SIZE);
    fill_pattern(from, SIZE, 1);
    double start = seconds_now();
    for (int copy = 0; copy < COPIES; copy++) {
        memcpy(to, from, SIZE);
        __asm__ volatile("" : : "r"(to) : "memory");
    }
    printf("%f\n", 8e-9 * SIZE * COPIES / (seconds_now() - start));
    return 0;
}
