// One end of a connection, for the C test programs. Any failure ends the process with a message.
#pragma once
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

_Noreturn void fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s (errno %d)", #condition, errno))
#define CHECK_EQ(actual, expected) check_equal(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))
#define OK(call) CHECK_EQ(call, 0)
void check_equal(const char *file, int line, const char *text, long long actual, long long expected);

enum {
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
    TEST_QKEY = 0x11223344,
    GRH_BYTES = 40,
    PATIENCE_SECONDS = 60,
};

// What the other end needs to know.
struct card {
    union ibv_gid gid;
    uint64_t address;
    uint32_t qp_number;
    uint32_t rkey;
};

// Zero gives the usual value throughout.
struct peer_options {
    enum ibv_qp_type type;
    uint32_t depth;
    int cq_entries;
    bool with_srq;
    bool with_channel;
    bool signal_all;
    bool no_rnr_retry;
    bool no_remote_access;
    uint8_t timeout;
    enum ibv_mtu mtu;
    uint64_t send_ops;
    int device;
};

struct peer {
    struct peer_options options;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    struct ibv_ah *ah;
    struct ibv_mr *mr;
    uint8_t *memory;
    struct card remote;
};

struct ibv_context *open_first_device(void);
// Opens the device, registers `memory` and makes a QP in INIT.
void peer_open(struct peer *peer, struct peer_options options, void *memory, size_t length);
// Gives `peer` a new QP, in INIT, on its PD and CQ.
void peer_new_qp(struct peer *peer);
void peer_to_init(struct peer *peer);
struct card peer_card(const struct peer *peer);
void print_hex(const void *bytes, size_t length);
void parse_hex(const char *hex, void *bytes, size_t length);
void parse_card(const char *hex, struct card *card);
// Returns what ibv_modify_qp does.
int peer_to_rtr(struct peer *peer, struct card remote);
void peer_to_rts(struct peer *peer);

struct ibv_sge peer_range(const struct peer *peer, size_t offset, uint32_t length);
// A signaled request for `range`, aimed at `remote_offset` in the other end's region.
struct ibv_send_wr peer_request(const struct peer *peer, enum ibv_wr_opcode opcode, struct ibv_sge *range,
                                size_t remote_offset);
void post_request(const struct peer *peer, struct ibv_send_wr request);
void post(const struct peer *peer, enum ibv_wr_opcode opcode, size_t offset, uint32_t length, size_t remote_offset);
void post_receive(const struct peer *peer, uint64_t id, size_t offset, uint32_t length);
struct ibv_wc next_completion(struct ibv_cq *cq);
// The same for a peer with a completion channel, without polling in between.
struct ibv_wc sleep_until_completion(const struct peer *peer);

double seconds_now(void);
void fill_pattern(uint8_t *bytes, size_t length, uint64_t seed);
bool has_pattern(const uint8_t *bytes, size_t length, uint64_t seed);
bool is_filled(const uint8_t *bytes, size_t length, uint8_t value);
