// Seeded random sequences of verbs over several QPs, compared with a reference that runs them one by one.
// Both ends draw the same sequence. Each QP has a slice of memory of its own, so the order between QPs is free.
#include "harness.h"

enum { QPS = 4, SLICE = MIB, HALF = SLICE / 2, STEPS = 60, SEEDS = 12 };

struct step {
    enum ibv_wr_opcode opcode;
    uint32_t local, remote, length;
    bool signaled;
};

static uint32_t draw(uint64_t *state, uint32_t bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 33) % bound;
}

static bool returns_data(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool takes_receive(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

// Sources lie in a slice's first half and results in its second, since a device may read a source at any time.
static struct step draw_step(uint64_t *state, size_t qp, bool is_last) {
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                                                 IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
    struct step step = {.opcode = opcodes[draw(state, COUNT(opcodes))]};
    step.length = draw(state, 2u << draw(state, 18));
    step.local = qp * SLICE + draw(state, HALF / 2) + (returns_data(step.opcode) ? HALF : 0);
    step.remote = qp * SLICE + draw(state, HALF / 2);
    step.signaled = draw(state, 2) || is_last;
    if (step.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        step.length = 8, step.local &= ~7u, step.remote &= ~7u;
    return step;
}

static void apply(struct step step, uint8_t *local, uint8_t *remote) {
    if (returns_data(step.opcode))
        memcpy(local + step.local, remote + step.remote, step.length);
    else
        memcpy(remote + step.remote, local + step.local, step.length);
    if (step.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        ++*(uint64_t *)(remote + step.remote);
}

static void issue(const struct peer *peer, struct step step, uint64_t id) {
    if (!requester) {
        if (takes_receive(step.opcode))
            post_receive(peer, id, step.remote, step.opcode == IBV_WR_SEND ? step.length : 0);
        return;
    }
    struct ibv_sge range = peer_range(peer, step.local, step.length);
    struct ibv_send_wr request = peer_request(peer, step.opcode, &range, step.remote);
    request.wr_id = id;
    // Without a fence, what follows a READ may overtake it at the responder.
    request.send_flags =
        (step.signaled ? IBV_SEND_SIGNALED : 0) | (step.opcode == IBV_WR_RDMA_READ ? 0 : IBV_SEND_FENCE);
    post_request(peer, request);
}

static bool completes_here(struct step step) {
    return requester ? step.signaled : takes_receive(step.opcode);
}

static void run_sequence(struct peer *const *peers, uint64_t state, uint8_t *local, uint8_t *remote,
                         bool receives_first) {
    struct step steps[QPS][STEPS];
    size_t expected = 0, next[QPS] = {0};
    if (requester || !receives_first)
        meet();
    for (size_t index = 0; index < STEPS; index++) {
        for (size_t qp = 0; qp < QPS; qp++) {
            struct step step = steps[qp][index] = draw_step(&state, qp, index == STEPS - 1);
            issue(peers[qp], step, qp * STEPS + index);
            apply(step, local, remote);
            expected += completes_here(step);
        }
    }
    if (!requester && receives_first)
        meet();
    while (expected--) {
        struct ibv_wc completion = DONE(peers[0]);
        size_t qp = completion.wr_id / STEPS;
        CHECK(qp < QPS && completion.qp_num == peers[qp]->qp->qp_num);
        while (next[qp] < STEPS && !completes_here(steps[qp][next[qp]]))
            next[qp]++;
        CHECK_EQ(completion.wr_id % STEPS, next[qp]);
        struct step step = steps[qp][next[qp]++];
        if (!requester || step.opcode == IBV_WR_RDMA_READ)
            CHECK_EQ(completion.byte_len, step.length);
    }
}

static void run_sequences(bool receives_first) {
    struct peer *peers[QPS] = {connected(DEFAULTS)};
    for (size_t qp = 1; qp < QPS; qp++)
        join(peers[qp] = sibling(peers[0]));
    uint8_t *local = fresh_pages(REGION_BYTES), *remote = fresh_pages(REGION_BYTES), *own = requester ? local : remote;
    fill_pattern(local, REGION_BYTES, 1);
    fill_pattern(remote, REGION_BYTES, 2);
    memcpy(peers[0]->memory, own, REGION_BYTES);
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        run_sequence(peers, seed, local, remote, receives_first);
        meet();
        if (memcmp(peers[0]->memory, own, REGION_BYTES) != 0)
            FAIL("memory differs from the reference with seed %lu", seed);
    }
}

CASE(random_sequences_match_the_reference) {
    run_sequences(true);
}

CASE(random_sequences_match_the_reference_when_sends_race_their_receives) {
    run_sequences(false);
}
