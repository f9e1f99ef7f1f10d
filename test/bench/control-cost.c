// Times control verbs. Prints a line for each: its name, a colon, and the median and 99th percentile in microseconds.
#include "peer.h"
#include <stdio.h>
#include <sys/mman.h>

enum { SAMPLES = 1000, SMALL = 4096, LARGE = 1 << 30 };

static struct peer peer;
static uint8_t *memory;

static void register_range(size_t length) {
    struct ibv_mr *mr = ibv_reg_mr(peer.pd, memory, length, FULL_ACCESS);
    CHECK(mr != NULL);
    OK(ibv_dereg_mr(mr));
}

static void register_small(void) {
    register_range(SMALL);
}

static void register_large(void) {
    register_range(LARGE);
}

static void query_port(void) {
    OK(ibv_query_port(peer.context, 1, &(struct ibv_port_attr){0}));
}

static void query_gid(void) {
    OK(ibv_query_gid(peer.context, 1, 0, &(union ibv_gid){0}));
}

static void create_qp(void) {
    struct ibv_qp_init_attr attr = {
        .send_cq = peer.cq, .recv_cq = peer.cq, .cap = {128, 128, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(peer.pd, &attr);
    CHECK(qp != NULL);
    OK(ibv_destroy_qp(qp));
}

static int by_value(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static void report(const char *name, void (*step)(void)) {
    static double times[SAMPLES];
    for (int sample = 0; sample < SAMPLES; sample++) {
        const double start = seconds_now();
        step();
        times[sample] = 1e6 * (seconds_now() - start);
    }
    qsort(times, SAMPLES, sizeof *times, by_value);
    printf("%s: %f %f\n", name, times[SAMPLES / 2], times[SAMPLES * 99 / 100]);
}

int main(void) {
    static uint8_t first[SMALL];
    peer_open(&peer, (struct peer_options){0}, first, sizeof first);
    memory = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    report("register and deregister 4 KiB", register_small);
    report("register and deregister 1 GiB", register_large);
    report("ibv_query_port", query_port);
    report("ibv_query_gid", query_gid);
    report("create and destroy a QP", create_qp);
    return 0;
}
