// RC traffic whose every byte is checked, between two processes that a test introduces to each other.
// usage: checked-traffic requester|responder [QP_TIMEOUT [RECEIVE_DELAY_US]]
// Each end prints its card and reads the other's. The requester then runs rounds until its input has a second line.
// A round is a WRITE, a READ of it, a fetch-and-add that must run exactly once (if the device has atomics), and a SEND
// that the responder checks.
#include "console.h"
#include <stdio.h>
#include <unistd.h>

enum { LARGEST = 300000, GUARD = 64, GUARD_VALUE = 0xa5, RECEIVES = 2 };

static struct {
    uint8_t guard_before[GUARD];
    struct region {
        uint64_t counter;
        uint8_t payload[LARGEST];
        uint8_t incoming[RECEIVES][LARGEST];
    } region;
    uint8_t guard_after[GUARD];
} memory;

static bool has_atomics;
static unsigned receive_delay_us;

static uint32_t size_of_round(uint64_t round) {
    static const uint32_t sizes[] = {1, 64, 4097, 65536, 257, LARGEST, 70001};
    return sizes[round % (sizeof sizes / sizeof *sizes)];
}

static uint64_t request_until_told(const struct peer *peer) {
    const size_t payload = offsetof(struct region, payload), incoming = offsetof(struct region, incoming);
    uint64_t round = 0, bytes = 0;
    while (!is_told_to_stop()) {
        uint32_t size = size_of_round(round);
        fill_pattern(memory.region.payload, size, round);
        post(peer, IBV_WR_RDMA_WRITE, payload, size, payload);
        post(peer, IBV_WR_RDMA_READ, incoming, size, payload);
        if (has_atomics)
            post(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8, 0);
        post(peer, IBV_WR_SEND, payload, size, 0);
        for (int each = 0; each < 3 + has_atomics; each++)
            completed(peer);
        CHECK(has_pattern(memory.region.incoming[0], size, round));
        CHECK_EQ(memory.region.counter, has_atomics ? round : 0);
        report(++round, bytes += (uint64_t)3 * size);
    }
    post(peer, IBV_WR_SEND, 0, 0, 0);
    completed(peer);
    return round;
}

static void offer(const struct peer *peer, uint64_t slot) {
    post_receive(peer, slot, offsetof(struct region, incoming) + slot * LARGEST, LARGEST);
}

static uint64_t respond_until_empty_send(const struct peer *peer) {
    for (uint64_t round = 0;; round++) {
        struct ibv_wc completion = completed(peer);
        if (completion.byte_len == 0) {
            CHECK_EQ(memory.region.counter, has_atomics ? round : 0);
            return round;
        }
        CHECK_EQ(completion.byte_len, size_of_round(round));
        CHECK(has_pattern(memory.region.incoming[completion.wr_id], completion.byte_len, round));
        if (receive_delay_us != 0)
            usleep(receive_delay_us);
        offer(peer, completion.wr_id);
    }
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    setvbuf(stdout, NULL, _IOLBF, 0);
    bool is_requester = strcmp(argv[1], "requester") == 0;
    receive_delay_us = argc > 3 ? atoi(argv[3]) : 0;
    memset(memory.guard_before, GUARD_VALUE, GUARD);
    memset(memory.guard_after, GUARD_VALUE, GUARD);
    static struct peer peer;
    peer_open(&peer, (struct peer_options){.timeout = argc > 2 ? atoi(argv[2]) : 0}, &memory.region,
              sizeof memory.region);
    struct ibv_device_attr device;
    OK(ibv_query_device(peer.context, &device));
    has_atomics = device.atomic_cap != IBV_ATOMIC_NONE;
    for (int slot = 0; slot < RECEIVES && !is_requester; slot++)
        offer(&peer, slot);
    struct card card = peer_card(&peer);
    trade_cards(&card, sizeof card);
    OK(peer_to_rtr(&peer, card));
    peer_to_rts(&peer);
    printf("connected\n");
    uint64_t rounds = is_requester ? request_until_told(&peer) : respond_until_empty_send(&peer);
    CHECK(is_filled(memory.guard_before, GUARD, GUARD_VALUE) && is_filled(memory.guard_after, GUARD, GUARD_VALUE));
    conclude(rounds, is_requester);
    return 0;
}
