// Checked streams of every opcode on an RC, a UC and a UD QP at once, with several rounds always under way.
// usage: streams requester|responder [QP_TIMEOUT]
// Damage, disorder and any loss on RC end the program. The responder prints "lost UC" or "lost UD" for each other gap.
#include "console.h"
#include <poll.h>
#include <stdio.h>

enum lane { RC, UC, UD, LANES };
enum { ROUNDS_AHEAD = 4, SLOTS = 64, LARGEST = 140000 };

// Those that use a receive. Each lane has the first few.
static const enum ibv_wr_opcode MESSAGES[] = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM,
                                              IBV_WR_SEND_WITH_INV};
static const struct {
    const char *name;
    enum ibv_qp_type type;
    uint64_t messages;
    uint32_t largest;
} lanes[LANES] = {{"RC", IBV_QPT_RC, 4, LARGEST}, {"UC", IBV_QPT_UC, 3, LARGEST}, {"UD", IBV_QPT_UD, 2, 4096}};

static struct region {
    uint64_t added;
    uint64_t swapped;
    struct round {
        uint64_t results[2];
        uint8_t outgoing[LARGEST];
        uint8_t read_back[LARGEST];
    } rounds[ROUNDS_AHEAD];
    uint8_t written[LANES][SLOTS][LARGEST];
    uint8_t incoming[LANES][SLOTS][LARGEST];
} region;
#define AT(member) ((size_t)((uint8_t *)&region.member - (uint8_t *)&region))

static struct peer peers[LANES];
static struct introduction {
    struct card cards[LANES];
    uint32_t window_key;
} other;

static uint32_t size_of(enum lane lane, uint64_t round) {
    static const uint32_t sizes[] = {8, 64, 4097, 16, 65536, 257, 24, LARGEST, 1000};
    const uint32_t size = sizes[round % (sizeof sizes / sizeof *sizes)];
    return size < lanes[lane].largest ? size : lanes[lane].largest;
}

// A payload names its round, and its first word is all that the shortest has.
static bool is_payload_of(const uint8_t *bytes, uint32_t size, uint64_t round) {
    return memcmp(bytes, &round, sizeof round) == 0 && has_pattern(bytes + 8, size - 8, round);
}

static void offer(enum lane lane, uint64_t slot) {
    post_receive(&peers[lane], (uint64_t)lane * SLOTS + slot, AT(incoming[lane][slot]), LARGEST);
}

static void tell(uint32_t word) {
    struct ibv_send_wr request = peer_request(&peers[RC], IBV_WR_SEND_WITH_IMM, NULL, 0);
    request.imm_data = word;
    post_request(&peers[RC], request);
}

// Returns the number of requests.
static unsigned post_round(uint64_t round) {
    const size_t slot = round % ROUNDS_AHEAD, outgoing = AT(rounds[slot].outgoing);
    const uint32_t size = size_of(RC, round);
    memcpy(region.rounds[slot].outgoing, &round, sizeof round);
    fill_pattern(region.rounds[slot].outgoing + 8, size - 8, round);
    struct ibv_sge ranges[] = {peer_range(peers, outgoing, size), peer_range(peers, AT(rounds[slot].read_back), size),
                               peer_range(peers, AT(rounds[slot].results[0]), 8),
                               peer_range(peers, AT(rounds[slot].results[1]), 8)};
    struct ibv_send_wr one_sided[] = {peer_request(peers, IBV_WR_RDMA_WRITE, &ranges[0], AT(rounds[slot].read_back)),
                                      peer_request(peers, IBV_WR_RDMA_READ, &ranges[1], AT(rounds[slot].read_back)),
                                      peer_request(peers, IBV_WR_ATOMIC_FETCH_AND_ADD, &ranges[2], AT(added)),
                                      peer_request(peers, IBV_WR_ATOMIC_CMP_AND_SWP, &ranges[3], AT(swapped))};
    one_sided[3].wr.atomic.compare_add = round;
    one_sided[3].wr.atomic.swap = round + 1;
    unsigned posted = 0;
    for (; posted < sizeof one_sided / sizeof *one_sided; posted++) {
        one_sided[posted].wr_id = slot;
        post_request(peers, one_sided[posted]);
    }
    for (enum lane lane = RC; lane < LANES; lane++) {
        for (uint64_t kind = 0; kind < lanes[lane].messages; kind++, posted++) {
            struct ibv_sge range = peer_range(peers, outgoing, size_of(lane, round));
            struct ibv_send_wr request =
                peer_request(&peers[lane], MESSAGES[kind], &range, AT(written[lane][round % SLOTS]));
            request.wr_id = slot;
            request.imm_data = MESSAGES[kind] == IBV_WR_SEND_WITH_INV ? other.window_key : (uint32_t)round;
            post_request(&peers[lane], request);
        }
    }
    return posted;
}

// A round is over when its requests have completed, and the responder has told of its last RC message.
static uint64_t request_until_told(void) {
    unsigned pending[ROUNDS_AHEAD];
    uint64_t posted = 0, confirmed = 0, finished = 0, bytes = 0;
    for (;;) {
        for (; posted < finished + ROUNDS_AHEAD && !is_told_to_stop(); posted++)
            pending[posted % ROUNDS_AHEAD] = post_round(posted);
        if (finished == posted)
            break;
        const size_t slot = finished % ROUNDS_AHEAD;
        while (pending[slot] > 0 || confirmed == finished) {
            const struct ibv_wc completion = completed(peers);
            if (completion.opcode != IBV_WC_RECV) {
                pending[completion.wr_id]--;
                continue;
            }
            CHECK_EQ(completion.imm_data, confirmed++);
            offer(RC, completion.wr_id);
        }
        CHECK(is_payload_of(region.rounds[slot].read_back, size_of(RC, finished), finished));
        CHECK_EQ(region.rounds[slot].results[0], finished);
        CHECK_EQ(region.rounds[slot].results[1], finished);
        bytes += size_of(RC, finished);
        report(++finished, bytes);
    }
    tell(0);
    completed(peers);
    return finished;
}

// Returns the message's place in its lane's stream.
static uint64_t check_message(enum lane lane, const struct ibv_wc *completion) {
    const bool is_write = completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    const uint64_t kind = is_write                                 ? 2
                          : completion->wc_flags & IBV_WC_WITH_INV ? 3
                                                                   : (completion->wc_flags & IBV_WC_WITH_IMM) != 0;
    const uint32_t header = lane == UD ? GRH_BYTES : 0;
    const uint8_t *bytes = is_write ? region.written[lane][completion->imm_data % SLOTS]
                                    : region.incoming[lane][completion->wr_id % SLOTS] + header;
    uint64_t round;
    memcpy(&round, bytes, sizeof round);
    CHECK_EQ(completion->byte_len - header, size_of(lane, round));
    CHECK(is_payload_of(bytes, size_of(lane, round), round));
    if (completion->wc_flags & IBV_WC_WITH_IMM)
        CHECK_EQ(completion->imm_data, round);
    return round * lanes[lane].messages + kind;
}

// The last round must arrive on every lane.
static uint64_t respond_until_end(void) {
    uint64_t next[LANES] = {0}, rounds = 0;
    bool has_ended = false;
    while (!has_ended || next[UC] < rounds * lanes[UC].messages || next[UD] < rounds * lanes[UD].messages) {
        const struct ibv_wc completion = completed(peers);
        if (!(completion.opcode & IBV_WC_RECV))
            continue;
        if (completion.byte_len == 0) {
            has_ended = true;
            continue;
        }
        const enum lane lane = completion.wr_id / SLOTS;
        const uint64_t place = check_message(lane, &completion);
        if (place < next[lane] || (lane == RC && place != next[lane]))
            FAIL("%s message %lu came in place of %lu", lanes[lane].name, place, next[lane]);
        if (place > next[lane])
            printf("lost %s\n", lanes[lane].name);
        next[lane] = place + 1;
        offer(lane, completion.wr_id % SLOTS);
        if (lane == RC && next[RC] % lanes[RC].messages == 0)
            tell((uint32_t)rounds++);
    }
    CHECK(region.added == rounds && region.swapped == rounds);
    return rounds;
}

static void print_events(void) {
    struct ibv_async_event event;
    while (poll(&(struct pollfd){.fd = peers->context->async_fd, .events = POLLIN}, 1, 0) > 0) {
        OK(ibv_get_async_event(peers->context, &event));
        if (event.event_type != IBV_EVENT_COMM_EST)
            printf("event: %s\n", ibv_event_type_str(event.event_type));
    }
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    setvbuf(stdout, NULL, _IOLBF, 0);
    const bool is_requester = strcmp(argv[1], "requester") == 0;
    peer_open(peers, (struct peer_options){.timeout = argc > 2 ? atoi(argv[2]) : 0}, &region, sizeof region);
    // Invalidating a window that is not bound succeeds, any number of times.
    const struct ibv_mw *window = ibv_alloc_mw(peers->pd, IBV_MW_TYPE_2);
    CHECK(window);
    other.window_key = window->rkey;
    for (enum lane lane = RC; lane < LANES; lane++) {
        if (lane != RC) {
            peers[lane] = peers[RC];
            peers[lane].options.type = lanes[lane].type;
            peer_new_qp(&peers[lane]);
        }
        other.cards[lane] = peer_card(&peers[lane]);
        for (uint64_t slot = 0; slot < SLOTS; slot++)
            offer(lane, slot);
    }
    trade_cards(&other, sizeof other);
    for (enum lane lane = RC; lane < LANES; lane++) {
        OK(peer_to_rtr(&peers[lane], other.cards[lane]));
        peer_to_rts(&peers[lane]);
    }
    printf("connected\n");
    const uint64_t rounds = is_requester ? request_until_told() : respond_until_end();
    print_events();
    conclude(rounds, is_requester);
    return 0;
}
