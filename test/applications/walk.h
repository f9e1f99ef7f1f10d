// A seeded walk through the verbs, whose transcript is compared between devices. Each line is "CALL => OUTCOME", and an
// empty one ends an episode. The calls depend on the seed alone, and each episode has objects of its own.
#pragma once
#include "peer.h"
#include <stdio.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ONE_OF(...)                                                                                                    \
    ((const long long[]){__VA_ARGS__}[below(sizeof((const long long[]){__VA_ARGS__}) / sizeof(long long))])

enum { WALK_GID = 1, WALK_BYTES = 16384 };

extern struct ibv_context *context;
// How long a device that works in the background may need after the requester's last completion.
extern unsigned settle_ms;

unsigned below(unsigned bound);
// Ends a line with the name of an errno, or "ok" for 0. Returns whether it is 0.
bool outcome(int error);
// The same for a call that gives an object.
void *made(void *object);
const char *type_name(enum ibv_qp_type type);
const char *state_name(enum ibv_qp_state state);
enum ibv_qp_state queried_state(struct ibv_qp *qp);
// Values that suit every transition of a QP that is to hear `peer_number`.
struct ibv_qp_attr usual_attributes(uint32_t peer_number);
// What the way from RESET to RTS needs at the step to `state`.
int usual_mask(enum ibv_qp_type type, enum ibv_qp_state state);

void walk_states(void);
void walk_objects(void);
void walk_transfer(void);
