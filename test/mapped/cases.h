// Each case runs in a process of its own, on a `mapped` endpoint, with two QPs connected to each other.
#pragma once
#include <sys/mman.h>

#include "peer.h"

#define PAGE ((size_t)4096)
#define MIB ((size_t)1 << 20)

extern struct peer sender;
extern struct peer target;

uint8_t *new_pages(size_t length);
struct ibv_mr *register_range(void *address, size_t length);
// Writes the pattern of `seed` over the whole region, by RDMA.
void write_remotely(const struct ibv_mr *region, uint64_t seed);
// Reads the whole region by RDMA, into the sender's memory, which it returns.
const uint8_t *read_remotely(const struct ibv_mr *region);
// Checks that the program and the device see each other's writes.
void check_both_ways(const struct ibv_mr *region, uint64_t seed);
// Bytes of this process that are arena pages.
size_t shared_bytes(void);
// How many times a case repeats: `usual`, unless the command line gives a divisor.
int rounds(int usual);

void any_private_memory(void);
void overlapping_ranges(void);
void read_only_memory(void);
void scattered_region(void);
void reused_addresses(void);
void messages_after_unmapping(void);
void realloc_while_registered(void);
void moved_pages(void);
void shared_memory_is_refused(void);
void truncated_file(void);
void neighbours_lose_nothing(void);
void threads_come_and_go(void);
void fork_copies(void);
void fork_under_traffic(void);
void fork_without_handlers(void);
