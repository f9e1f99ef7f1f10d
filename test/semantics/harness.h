// A case runs in two fresh processes at once, a requester and a responder, which keep in step over a unix socket.
#pragma once
#include "peer.h"
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void register_##name(void) {                                                   \
        register_case(#name, name);                                                                                    \
    }                                                                                                                  \
    static void name(void)
void register_case(const char *name, void (*body)(void));

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define DEFAULTS ((struct peer_options){0})
#define OPTIONS(...) ((struct peer_options){__VA_ARGS__})
#define EXPECT(peer, status) expect_status(__FILE__, __LINE__, (peer)->cq, status)
#define DONE(peer) EXPECT(peer, IBV_WC_SUCCESS)

enum { KIB = 1024, MIB = 1024 * KIB, REGION_BYTES = 4 * MIB };

extern bool requester;
// Whether `join` waits for a direct channel. Most cases would be over before they had earned one.
extern bool awaits_channels;
// A GID, QP number, address and key of another tenant, if the runner gave one.
extern struct card foreign_card;

// Sends `bytes` to the other end and replaces them with what it sent.
void trade(void *bytes, size_t length);
void meet(void);
uint8_t *fresh_pages(size_t length);
// Trades cards and brings the QP to RTS on both ends.
void join(struct peer *peer);
// A connected peer with REGION_BYTES of zeroed memory.
struct peer *connected(struct peer_options options);
// Another QP on the same PD, CQ and region, not yet joined.
struct peer *sibling(const struct peer *peer);
// Makes `mr` the region that the other end aims at.
void offer_region(struct peer *peer, const struct ibv_mr *mr);

struct ibv_wc expect_status(const char *file, int line, struct ibv_cq *cq, enum ibv_wc_status status);
// Checks that nothing completes for a short while.
void expect_silence(const struct peer *peer);
void expect_event(const struct peer *peer, enum ibv_event_type type);
void take_cq_event(const struct peer *peer);
bool readable(int descriptor, int timeout_ms);
enum ibv_qp_state state_of(const struct peer *peer);
void move_to(const struct peer *peer, enum ibv_qp_state state);
// The exit status of a child, or minus its signal.
int outcome_of(pid_t child);
