// Small WRITEs, one at a time. The requester prints the CLOCK_MONOTONIC times between which one took over 5 ms.
// usage: pause-meter requester|responder
#include "console.h"
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    setvbuf(stdout, NULL, _IOLBF, 0);
    const bool is_requester = strcmp(argv[1], "requester") == 0;
    static uint8_t memory[64];
    struct peer peer;
    peer_open(&peer, (struct peer_options){.with_channel = true}, memory, sizeof memory);
    struct card card = peer_card(&peer);
    trade_cards(&card, sizeof card);
    OK(peer_to_rtr(&peer, card));
    peer_to_rts(&peer);
    puts("connected");
    for (uint64_t round = 1; is_requester && !is_told_to_stop(); round++) {
        const double start = seconds_now();
        post(&peer, IBV_WR_RDMA_WRITE, 0, sizeof memory, 0);
        CHECK_EQ(sleep_until_completion(&peer).status, IBV_WC_SUCCESS);
        if (seconds_now() - start > 0.005)
            printf("pause %f %f\n", start, seconds_now());
        report(round, round * sizeof memory);
        usleep(1000);
    }
    conclude(0, is_requester);
    return 0;
}
