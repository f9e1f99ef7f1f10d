// Prints its card, reads its peer's, exchanges a few WRITEs, prints "idle", and waits for its input to end.
#include "peer.h"
#include <stdio.h>

int main(void) {
    static uint8_t memory[64];
    struct peer peer;
    peer_open(&peer, (struct peer_options){0}, memory, sizeof memory);
    const struct card own = peer_card(&peer);
    printf("card ");
    for (size_t index = 0; index < sizeof own; index++)
        printf("%02x", ((const uint8_t *)&own)[index]);
    puts("");
    fflush(stdout);
    char line[256];
    struct card remote;
    CHECK(fgets(line, sizeof line, stdin) != NULL);
    parse_card(line, &remote);
    OK(peer_to_rtr(&peer, remote));
    peer_to_rts(&peer);
    for (int each = 0; each < 1000; each++) {
        post(&peer, IBV_WR_RDMA_WRITE, 0, 8, 8);
        CHECK_EQ(next_completion(peer.cq).status, IBV_WC_SUCCESS);
    }
    puts("idle");
    fflush(stdout);
    return getchar() != EOF;
}
