// One context whose two QPs are connected to each other.
#pragma once
#include "peer.h"

enum { PAGE = 4096, REGION = 64 * PAGE, SENT = 'W', LATER = 'n' };

// `near.memory` is a registered buffer of REGION bytes.
extern struct peer near;
extern struct peer far;

uint8_t *fresh_pages(size_t length);
void open_rig(void);
struct ibv_mr *registered(void *address, size_t length);

// Runs one request between `local` and a key's `address`, and returns its status. After a failure the QPs are new.
enum ibv_wc_status transfer(enum ibv_wr_opcode opcode, struct ibv_sge local, const void *address, uint32_t rkey);

// Checks that requests move the bytes at `address`, or that each kind of request fails and moves none.
void check_alive(const struct ibv_mr *mr, uint8_t *address, uint32_t length);
void check_dead(const struct ibv_mr *mr, uint8_t *address, uint32_t length);
