// Connects pairs of QPs within one process.
// usage: crowd idle PAIRS         prints "ready" and holds them until its input ends
//        crowd active PAIRS SIZE  streams writes on every pair, and prints each pair's Gb/s over three seconds
#include "peer.h"
#include <stdio.h>
#include <unistd.h>

enum { REGION = 2 << 20, DEPTH = 16, MEASURED_SECONDS = 3 };

static void connect_pair(struct peer *sender, const struct peer *first) {
    struct peer receiver = *sender = *first;
    peer_new_qp(sender);
    peer_new_qp(&receiver);
    OK(peer_to_rtr(sender, peer_card(&receiver)));
    OK(peer_to_rtr(&receiver, peer_card(sender)));
    peer_to_rts(sender);
    peer_to_rts(&receiver);
}

static void write_once(const struct peer *senders, uint64_t pair, uint32_t size) {
    struct ibv_sge range = peer_range(&senders[pair], 0, size);
    struct ibv_send_wr request = peer_request(&senders[pair], IBV_WR_RDMA_WRITE, &range, REGION / 2);
    request.wr_id = pair;
    post_request(&senders[pair], request);
}

static void stream(const struct peer *senders, size_t pairs, uint32_t size) {
    uint64_t *messages = calloc(pairs, sizeof *messages);
    for (size_t each = 0; each < pairs * DEPTH; each++)
        write_once(senders, each % pairs, size);
    for (double start = seconds_now() + 1, now; (now = seconds_now()) < start + MEASURED_SECONDS;) {
        struct ibv_wc completion = next_completion(senders->cq);
        CHECK_EQ(completion.status, IBV_WC_SUCCESS);
        messages[completion.wr_id] += now > start;
        write_once(senders, completion.wr_id, size);
    }
    for (size_t pair = 0; pair < pairs; pair++)
        printf("%f\n", 8e-9 * size * (double)messages[pair] / MEASURED_SECONDS);
    free(messages);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    size_t pairs = strtoul(argv[2], NULL, 10);
    static struct peer first;
    peer_open(&first, (struct peer_options){.depth = DEPTH, .cq_entries = 8192}, calloc(1, REGION), REGION);
    OK(ibv_destroy_qp(first.qp));
    memset(first.memory, 1, argc > 3 ? REGION : 0);
    struct peer *senders = calloc(pairs, sizeof *senders);
    for (size_t pair = 0; pair < pairs; pair++)
        connect_pair(&senders[pair], &first);
    if (argc > 3) {
        stream(senders, pairs, strtoul(argv[3], NULL, 10));
        return 0;
    }
    puts("ready");
    fflush(stdout);
    return read(0, &(char){0}, 1) < 0;
}
