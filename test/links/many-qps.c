// Checked RC traffic on many QPs at once, with one round always under way on each.
// usage: many-qps requester|responder QP_TIMEOUT QPS BYTES
// A round is a WRITE, a READ of it, a fetch-and-add that must run exactly once, and a SEND that the responder checks.
// The rounds that the requester reports are those that its slowest QP has done.
#include "console.h"
#include <stdio.h>

enum { MOST_QPS = 512, REQUESTS_PER_ROUND = 4 };

static struct peer peers[MOST_QPS];
static uint64_t rounds[MOST_QPS];
static uint32_t qps, bytes;

// Each QP has a counter, then a buffer for what is written and one for what is read or received.
static size_t counter_of(uint32_t qp) {
    return qp * (8 + 2 * (size_t)bytes);
}

static size_t written_of(uint32_t qp) {
    return counter_of(qp) + 8;
}

static size_t incoming_of(uint32_t qp) {
    return written_of(qp) + bytes;
}

static uint64_t seed_of(uint32_t qp) {
    return rounds[qp] * MOST_QPS + qp;
}

static void check_round(uint32_t qp) {
    CHECK(has_pattern(peers[0].memory + incoming_of(qp), bytes, seed_of(qp)));
    CHECK_EQ(*(uint64_t *)(peers[0].memory + counter_of(qp)), rounds[qp]);
    rounds[qp]++;
}

static void start_round(uint32_t qp) {
    const struct peer *peer = &peers[qp];
    fill_pattern(peer->memory + written_of(qp), bytes, seed_of(qp));
    struct ibv_sge written = peer_range(peer, written_of(qp), bytes);
    struct ibv_sge incoming = peer_range(peer, incoming_of(qp), bytes);
    struct ibv_sge counter = peer_range(peer, counter_of(qp), 8);
    struct ibv_send_wr requests[REQUESTS_PER_ROUND] = {
        peer_request(peer, IBV_WR_RDMA_WRITE, &written, written_of(qp)),
        peer_request(peer, IBV_WR_RDMA_READ, &incoming, written_of(qp)),
        peer_request(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, &counter, counter_of(qp)),
        peer_request(peer, IBV_WR_SEND, &written, 0)};
    for (int each = 0; each < REQUESTS_PER_ROUND; each++) {
        requests[each].wr_id = qp;
        requests[each].send_flags = each + 1 == REQUESTS_PER_ROUND ? IBV_SEND_SIGNALED : 0;
        post_request(peer, requests[each]);
    }
}

static uint64_t request_until_told(void) {
    uint64_t total = 0;
    for (uint32_t qp = 0; qp < qps; qp++)
        start_round(qp);
    for (uint32_t busy = qps; busy != 0; total++) {
        const uint32_t qp = completed(&peers[0]).wr_id;
        check_round(qp);
        uint64_t least = UINT64_MAX;
        for (uint32_t each = 0; each < qps; each++)
            least = rounds[each] < least ? rounds[each] : least;
        report(least, (total + 1) * 3 * bytes);
        if (is_told_to_stop())
            busy--;
        else
            start_round(qp);
    }
    post(&peers[0], IBV_WR_SEND, 0, 0, 0);
    completed(&peers[0]);
    return total;
}

// A QP's one receive is posted again only after its check, so a prompt requester sometimes finds none.
static uint64_t respond_until_empty_send(void) {
    for (uint64_t total = 0;; total++) {
        const struct ibv_wc completion = completed(&peers[0]);
        if (completion.byte_len == 0) {
            for (uint32_t qp = 0; qp < qps; qp++)
                CHECK_EQ(*(uint64_t *)(peers[0].memory + counter_of(qp)), rounds[qp]);
            return total;
        }
        const uint32_t qp = completion.wr_id;
        CHECK_EQ(completion.byte_len, bytes);
        CHECK(has_pattern(peers[0].memory + incoming_of(qp), bytes, seed_of(qp)));
        rounds[qp]++;
        post_receive(&peers[qp], qp, incoming_of(qp), bytes);
    }
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 5);
    setvbuf(stdout, NULL, _IOLBF, 0);
    const bool is_requester = strcmp(argv[1], "requester") == 0;
    qps = strtoul(argv[3], NULL, 10);
    bytes = strtoul(argv[4], NULL, 10);
    CHECK(qps != 0 && qps <= MOST_QPS && bytes != 0 && bytes % 8 == 0);
    const struct peer_options options = {.timeout = strtoul(argv[2], NULL, 10), .depth = 2 * REQUESTS_PER_ROUND};
    peer_open(&peers[0], options, calloc(1, counter_of(qps)), counter_of(qps));
    struct card cards[MOST_QPS];
    for (uint32_t qp = 0; qp < qps; qp++) {
        if (qp != 0) {
            peers[qp] = peers[0];
            peer_new_qp(&peers[qp]);
        }
        if (!is_requester)
            post_receive(&peers[qp], qp, incoming_of(qp), bytes);
        cards[qp] = peer_card(&peers[qp]);
    }
    trade_cards(cards, qps * sizeof *cards);
    for (uint32_t qp = 0; qp < qps; qp++) {
        OK(peer_to_rtr(&peers[qp], cards[qp]));
        peer_to_rts(&peers[qp]);
    }
    printf("connected\n");
    conclude(is_requester ? request_until_told() : respond_until_empty_send(), is_requester);
    return 0;
}
