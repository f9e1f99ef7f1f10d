// One rank of an all-to-all exchange of checked SENDs. usage: all-to-all RANK RANKS
// It prints a card for each rank, reads the card that each has for it, sends after one more line, and ends after
// another.
#include "peer.h"
#include <stdio.h>

enum { MAX_RANKS = 16, BYTES = 200000, QP_TIMEOUT = 22 };

static struct peer peers[MAX_RANKS];
static struct buffers {
    uint8_t outgoing[BYTES];
    uint8_t incoming[BYTES];
} buffers[MAX_RANKS];

static const char *read_line(void) {
    static char line[256];
    CHECK(fgets(line, sizeof line, stdin));
    return line;
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 3);
    const long rank = strtol(argv[1], NULL, 10), ranks = strtol(argv[2], NULL, 10);
    CHECK(ranks <= MAX_RANKS);
    setvbuf(stdout, NULL, _IOLBF, 0);

    for (int other = 0; other < ranks; other++) {
        peer_open(&peers[other], (struct peer_options){.timeout = QP_TIMEOUT}, &buffers[other], sizeof *buffers);
        post_receive(&peers[other], 0, offsetof(struct buffers, incoming), BYTES);
        fill_pattern(buffers[other].outgoing, BYTES, rank * MAX_RANKS + other);
        const struct card card = peer_card(&peers[other]);
        print_hex(&card, sizeof card);
    }
    printf("ready\n");
    for (int other = 0; other < ranks; other++) {
        struct card card;
        parse_card(read_line(), &card);
        OK(peer_to_rtr(&peers[other], card));
        peer_to_rts(&peers[other]);
    }
    printf("connected\n");

    read_line();
    for (int other = 0; other < ranks; other++)
        post(&peers[other], IBV_WR_SEND, offsetof(struct buffers, outgoing), BYTES, 0);
    for (long other = 0; other < ranks; other++) {
        for (int completions = 0; completions < 2; completions++)
            CHECK_EQ(next_completion(peers[other].cq).status, IBV_WC_SUCCESS);
        CHECK(has_pattern(buffers[other].incoming, BYTES, other * MAX_RANKS + rank));
    }
    printf("checked %ld\n", ranks);
    read_line();
    return 0;
}
