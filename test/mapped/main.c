// Usage: mapped-memory [CASE [DIVISOR]]. With no case it lists them.
#include <stdio.h>

#include "cases.h"

struct peer sender;
struct peer target;
static int divisor = 1;

#define CASE(name)                                                                                                     \
    { #name, name }
static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(any_private_memory),
    CASE(overlapping_ranges),
    CASE(read_only_memory),
    CASE(scattered_region),
    CASE(reused_addresses),
    CASE(realloc_while_registered),
    CASE(moved_pages),
    CASE(shared_memory_is_refused),
    CASE(truncated_file),
    CASE(neighbours_lose_nothing),
    CASE(threads_come_and_go),
    CASE(fork_copies),
    CASE(fork_under_traffic),
    CASE(fork_without_handlers),
    CASE(messages_after_unmapping),
};

int rounds(int usual) {
    return (usual + divisor - 1) / divisor;
}

uint8_t *new_pages(size_t length) {
    uint8_t *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

struct ibv_mr *register_range(void *address, size_t length) {
    struct ibv_mr *region = ibv_reg_mr(target.pd, address, length, FULL_ACCESS);
    CHECK(region);
    return region;
}

static void transfer(enum ibv_wr_opcode opcode, const struct ibv_mr *region) {
    sender.remote.address = (uintptr_t)region->addr;
    sender.remote.rkey = region->rkey;
    post(&sender, opcode, 0, region->length, 0);
    CHECK_EQ(next_completion(sender.cq).status, IBV_WC_SUCCESS);
}

void write_remotely(const struct ibv_mr *region, uint64_t seed) {
    fill_pattern(sender.memory, region->length, seed);
    transfer(IBV_WR_RDMA_WRITE, region);
}

const uint8_t *read_remotely(const struct ibv_mr *region) {
    transfer(IBV_WR_RDMA_READ, region);
    return sender.memory;
}

void check_both_ways(const struct ibv_mr *region, uint64_t seed) {
    write_remotely(region, seed);
    CHECK(has_pattern(region->addr, region->length, seed));
    fill_pattern(region->addr, region->length, seed + 1000);
    CHECK(has_pattern(read_remotely(region), region->length, seed + 1000));
}

size_t shared_bytes(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    size_t total = 0;
    bool is_in_view = false; // The library's own mappings lie between two pages with no access.
    for (char line[512]; fgets(line, sizeof line, maps);) {
        char *rest;
        size_t start = strtoull(line, &rest, 16);
        if (!strstr(line, "verbway-arena"))
            continue;
        if (strstr(line, " ---s "))
            is_in_view = !is_in_view;
        else if (!is_in_view)
            total += strtoull(rest + 1, NULL, 16) - start;
    }
    OK(fclose(maps));
    return total;
}

static void run(void (*body)(void)) {
    peer_open(&sender, (struct peer_options){0}, new_pages(2 * MIB), 2 * MIB);
    peer_open(&target, (struct peer_options){0}, new_pages(PAGE), PAGE);
    OK(peer_to_rtr(&sender, peer_card(&target)));
    OK(peer_to_rtr(&target, peer_card(&sender)));
    peer_to_rts(&sender);
    CHECK_EQ(shared_bytes(), 2 * MIB + PAGE);
    body();
    CHECK_EQ(shared_bytes(), 2 * MIB + PAGE);
}

int main(int argc, char **argv) {
    if (argc > 2)
        divisor = (int)strtol(argv[2], NULL, 10);
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        if (argc == 1) {
            puts(cases[index].name);
        } else if (strcmp(argv[1], cases[index].name) == 0) {
            run(cases[index].run);
            return 0;
        }
    }
    return argc > 1;
}
