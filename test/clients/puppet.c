// An honest program that makes one or two verbs calls for each line of its input, and answers "= NUMBERS".
#include "peer.h"
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>

// Each peer has a context, a PD and a region of its own, between bytes that are in no region.
enum { PEERS = 3, REGION_BYTES = 1 << 18, GAP_BYTES = 1 << 17, STRIDE = GAP_BYTES + REGION_BYTES, MOST_REGIONS = 4096 };

static _Alignas(4096) uint8_t memory[PEERS * STRIDE + GAP_BYTES];
static struct peer peers[PEERS];
static struct ibv_pd *plain_pd;
static struct ibv_mr *regions[MOST_REGIONS];
static size_t region_count;
static struct ibv_cq *polled_cq;

static const char *next_word(void) {
    const char *word = strtok(NULL, " \n");
    CHECK(word);
    return word;
}

static size_t next_number(void) {
    return strtoull(next_word(), NULL, 10);
}

static struct peer *next_peer(void) {
    return &peers[next_number() % PEERS];
}

static struct ibv_pd *pd(void) {
    if (!plain_pd)
        CHECK((plain_pd = ibv_alloc_pd(open_first_device())));
    return plain_pd;
}

static void *fresh_bytes(size_t length) {
    void *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

static void new_qp(void) {
    struct peer *peer = next_peer();
    const struct peer_options options = {.type = (enum ibv_qp_type)next_number()};
    if (peer->qp) {
        OK(ibv_destroy_qp(peer->qp));
        for (struct ibv_wc stale; ibv_poll_cq(peer->cq, 1, &stale) > 0;) {
        }
        peer->options.type = options.type;
        peer_new_qp(peer);
    } else {
        peer_open(peer, options, memory + (peer - peers) * STRIDE + GAP_BYTES, REGION_BYTES);
    }
    printf(" %u %u %zu", peer->qp->qp_num, peer->mr->rkey, (size_t)peer->memory);
}

static void connect_qp(void) {
    struct peer *peer = next_peer();
    struct card card = {0};
    for (size_t at = 0; at < sizeof card.gid; at++)
        card.gid.raw[at] = next_number();
    card.qp_number = next_number();
    card.rkey = next_number();
    card.address = next_number();
    OK(peer_to_rtr(peer, card));
    peer_to_rts(peer);
}

static void post_one(void) {
    const struct peer *peer = next_peer();
    const enum ibv_wr_opcode opcode = (enum ibv_wr_opcode)next_number();
    const size_t offset = next_number();
    const uint32_t length = next_number();
    post(peer, opcode, offset, length, next_number());
}

static void receive_one(void) {
    const struct peer *peer = next_peer();
    const size_t offset = next_number();
    post_receive(peer, 0, offset, next_number());
}

static void await_completion(void) {
    printf(" %d", next_completion(next_peer()->cq).status);
}

static void take_completions(void) {
    struct ibv_cq *cq = next_peer()->cq;
    for (struct ibv_wc completion; ibv_poll_cq(cq, 1, &completion) > 0;)
        printf(" %d", completion.status);
}

static void keep_polling(void) {
    polled_cq = next_number() ? ibv_create_cq(pd()->context, 1, NULL, NULL, 0) : NULL;
}

static void dump(void) {
    FILE *file = fopen(strtok(NULL, "\n"), "w");
    CHECK(file && fwrite(memory, sizeof memory, 1, file) == 1);
    OK(fclose(file));
}

// Gives how many it could register, and the errno that stopped it.
static void register_regions(void) {
    const size_t wanted = next_number();
    const size_t length = next_number();
    size_t count = 0;
    CHECK(region_count + wanted <= MOST_REGIONS);
    while (count < wanted && (regions[region_count] = ibv_reg_mr(pd(), fresh_bytes(length), length, FULL_ACCESS))) {
        count++;
        region_count++;
    }
    printf(" %zu %d", count, count < wanted ? errno : 0);
}

static void deregister_latest(void) {
    for (size_t count = next_number(); count > 0; count--)
        OK(ibv_dereg_mr(regions[--region_count]));
}

static void resize_latest(void) {
    const size_t length = next_number();
    struct ibv_mr *region = regions[region_count - 1];
    printf(" %d",
           ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, fresh_bytes(length), length, 0) ? errno : 0);
}

static void query(void) {
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    OK(ibv_query_device(pd()->context, &device));
    OK(ibv_query_port(pd()->context, 1, &port));
    printf(" %d %d", device.max_qp, port.state);
}

static const struct {
    const char *name;
    void (*run)(void);
} commands[] = {
    {"qp", new_qp},
    {"connect", connect_qp},
    {"post", post_one},
    {"receive", receive_one},
    {"await", await_completion},
    {"completions", take_completions},
    {"polling", keep_polling},
    {"dump", dump},
    {"register", register_regions},
    {"deregister", deregister_latest},
    {"resize", resize_latest},
    {"query", query},
};

static void poll_until_input(void) {
    struct ibv_wc none;
    while (polled_cq && poll(&(struct pollfd){.events = POLLIN}, 1, 1) == 0)
        OK(ibv_poll_cq(polled_cq, 1, &none));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    fill_pattern(memory, sizeof memory, strtoull(argv[1], NULL, 10));
    for (char line[4096]; fgets(line, sizeof line, stdin); poll_until_input()) {
        const char *name = strtok(line, " \n");
        size_t index = 0;
        while (strcmp(commands[index].name, name) != 0)
            CHECK(++index < sizeof commands / sizeof *commands);
        printf("=");
        commands[index].run();
        printf("\n");
        OK(fflush(stdout));
    }
    return 0;
}
