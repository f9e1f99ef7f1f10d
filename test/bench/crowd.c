// Connects pairs of QPs within one process.
// usage: crowd PAIRS
// Prints "ready" and idles. Given a line with a CLOCK_MONOTONIC time, it streams writes on one pair, sleeping on
// completion events, and prints its Gb/s over the seconds after that time.
#include "peer.h"
#include <stdio.h>
#include <unistd.h>

enum { MESSAGE = 1 << 16, DEPTH = 64, MEASURED_SECONDS = 5 };

static void connect_pair(struct peer *sender, const struct peer *first) {
    struct peer receiver = *sender = *first;
    peer_new_qp(sender);
    peer_new_qp(&receiver);
    OK(peer_to_rtr(sender, peer_card(&receiver)));
    OK(peer_to_rtr(&receiver, peer_card(sender)));
    peer_to_rts(sender);
    peer_to_rts(&receiver);
}

static void stream(const struct peer *sender, double start) {
    uint64_t messages = 0;
    memset(sender->memory, 1, 2 * MESSAGE);
    for (int each = 0; each < DEPTH; each++)
        post(sender, IBV_WR_RDMA_WRITE, 0, MESSAGE, MESSAGE);
    for (double now; (now = seconds_now()) < start + MEASURED_SECONDS; messages += now > start) {
        CHECK_EQ(sleep_until_completion(sender).status, IBV_WC_SUCCESS);
        post(sender, IBV_WR_RDMA_WRITE, 0, MESSAGE, MESSAGE);
    }
    printf("rate %f\n", 8e-9 * MESSAGE * (double)messages / MEASURED_SECONDS);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    static uint8_t memory[2 * MESSAGE];
    struct peer first, sender;
    peer_open(&first, (struct peer_options){.depth = DEPTH, .cq_entries = DEPTH, .with_channel = true}, memory,
              sizeof memory);
    OK(ibv_destroy_qp(first.qp));
    size_t pairs = strtoul(argv[1], NULL, 10);
    do
        connect_pair(&sender, &first);
    while (--pairs);
    puts("ready");
    fflush(stdout);
    char line[64];
    if (fgets(line, sizeof line, stdin))
        stream(&sender, strtod(line, NULL));
    return 0;
}
