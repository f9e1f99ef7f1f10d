// A UD QP. usage: datagram-end sender|receiver
// The receiver prints its card, and then "got" for each datagram. The sender sends one to each card that it reads, and
// keeps the address handle of the first, as UCX and libfabric do.
#include "peer.h"
#include <stdio.h>

enum { BYTES = 100 };

int main(int argc, char **argv) {
    static uint8_t memory[GRH_BYTES + BYTES];
    static struct peer peer;
    CHECK_EQ(argc, 2);
    setvbuf(stdout, NULL, _IOLBF, 0);
    peer_open(&peer, (struct peer_options){.type = IBV_QPT_UD, .with_channel = true}, memory, sizeof memory);
    struct card card = peer_card(&peer);
    if (strcmp(argv[1], "receiver") == 0) {
        OK(peer_to_rtr(&peer, card));
        post_receive(&peer, 0, 0, sizeof memory);
        printf("card ");
        print_hex(&card, sizeof card);
        for (;;) {
            CHECK_EQ(sleep_until_completion(&peer).byte_len, sizeof memory);
            CHECK(has_pattern(memory + GRH_BYTES, BYTES, card.qp_number));
            post_receive(&peer, 0, 0, sizeof memory);
            printf("got\n");
        }
    }
    for (char line[128]; fgets(line, sizeof line, stdin);) {
        parse_card(line, &card);
        if (!peer.ah) {
            OK(peer_to_rtr(&peer, card));
            peer_to_rts(&peer);
        }
        peer.remote = card;
        fill_pattern(memory, BYTES, card.qp_number);
        post(&peer, IBV_WR_SEND, 0, BYTES, 0);
        CHECK_EQ(next_completion(peer.cq).status, IBV_WC_SUCCESS);
    }
    return 0;
}
