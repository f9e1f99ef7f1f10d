#include "peer.h"
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

void fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", basename(file), line);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(1);
}

void check_equal(const char *file, int line, const char *text, long long actual, long long expected) {
    if (actual != expected)
        fail(file, line, "%s is %lld, not %lld", text, actual, expected);
}

static struct ibv_context *open_device(int index) {
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    CHECK(index < count);
    struct ibv_context *context = ibv_open_device(devices[index]);
    CHECK(context);
    ibv_free_device_list(devices);
    return context;
}

struct ibv_context *open_first_device(void) {
    return open_device(0);
}

void peer_open(struct peer *peer, struct peer_options options, void *memory, size_t length) {
    if (!options.type)
        options.type = IBV_QPT_RC;
    if (!options.depth)
        options.depth = 128;
    if (!options.cq_entries)
        options.cq_entries = 4096;
    if (!options.timeout)
        options.timeout = 18;
    if (!options.mtu)
        options.mtu = IBV_MTU_4096;
    *peer = (struct peer){.options = options, .context = open_device(options.device), .memory = memory};
    CHECK((peer->pd = ibv_alloc_pd(peer->context)));
    if (options.with_channel)
        CHECK((peer->channel = ibv_create_comp_channel(peer->context)));
    CHECK((peer->cq = ibv_create_cq(peer->context, options.cq_entries, peer, peer->channel, 0)));
    if (options.with_srq) {
        struct ibv_srq_init_attr wanted = {.attr = {.max_wr = options.depth, .max_sge = 4}};
        CHECK((peer->srq = ibv_create_srq(peer->pd, &wanted)));
    }
    CHECK((peer->mr = ibv_reg_mr(peer->pd, memory, length, FULL_ACCESS)));
    peer_new_qp(peer);
}

void peer_new_qp(struct peer *peer) {
    struct ibv_qp_init_attr_ex wanted = {
        .send_cq = peer->cq,
        .recv_cq = peer->cq,
        .srq = peer->srq,
        .cap = {peer->options.depth, peer->srq ? 0 : peer->options.depth, 4, 4, 64},
        .qp_type = peer->options.type,
        .sq_sig_all = peer->options.signal_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (peer->options.send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = peer->pd,
        .send_ops_flags = peer->options.send_ops,
    };
    CHECK((peer->qp = ibv_create_qp_ex(peer->context, &wanted)));
    peer_to_init(peer);
}

void peer_to_init(struct peer *peer) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = TEST_QKEY};
    if (!peer->options.no_remote_access)
        attr.qp_access_flags = peer->options.type == IBV_QPT_RC ? REMOTE_ACCESS : IBV_ACCESS_REMOTE_WRITE;
    int by_type = peer->options.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    OK(ibv_modify_qp(peer->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | by_type));
}

struct card peer_card(const struct peer *peer) {
    struct card card = {.address = (uintptr_t)peer->memory, .qp_number = peer->qp->qp_num, .rkey = peer->mr->rkey};
    OK(ibv_query_gid(peer->context, 1, 0, &card.gid));
    return card;
}

void print_hex(const void *bytes, size_t length) {
    for (size_t at = 0; at < length; at++)
        printf("%02x", ((const uint8_t *)bytes)[at]);
    printf("\n");
}

void parse_hex(const char *hex, void *bytes, size_t length) {
    for (size_t at = 0; at < length; at++)
        ((uint8_t *)bytes)[at] = strtoul((char[]){hex[2 * at], hex[2 * at + 1], 0}, NULL, 16);
}

void parse_card(const char *hex, struct card *card) {
    parse_hex(hex, card, sizeof *card);
}

int peer_to_rtr(struct peer *peer, struct card remote) {
    peer->remote = remote;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = peer->options.mtu,
        .dest_qp_num = remote.qp_number,
        .max_dest_rd_atomic = 16,
        .min_rnr_timer = 12,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = remote.gid, .hop_limit = 64}},
    };
    int mask = IBV_QP_STATE;
    if (peer->options.type == IBV_QPT_UD)
        CHECK((peer->ah = ibv_create_ah(peer->pd, &attr.ah_attr)));
    else
        mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (peer->options.type == IBV_QPT_RC)
        mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    return ibv_modify_qp(peer->qp, &attr, mask);
}

void peer_to_rts(struct peer *peer) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTS,
        .timeout = peer->options.timeout,
        .retry_cnt = 7,
        .rnr_retry = peer->options.no_rnr_retry ? 0 : 7,
        .max_rd_atomic = 16,
    };
    int reliable = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    OK(ibv_modify_qp(peer->qp, &attr,
                     IBV_QP_STATE | IBV_QP_SQ_PSN | (peer->options.type == IBV_QPT_RC ? reliable : 0)));
}

struct ibv_sge peer_range(const struct peer *peer, size_t offset, uint32_t length) {
    return (struct ibv_sge){(uintptr_t)peer->memory + offset, length, peer->mr->lkey};
}

struct ibv_send_wr peer_request(const struct peer *peer, enum ibv_wr_opcode opcode, struct ibv_sge *range,
                                size_t remote_offset) {
    struct ibv_send_wr request = {
        .sg_list = range, .num_sge = range && range->length, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    if (peer->options.type == IBV_QPT_UD) {
        request.wr.ud.ah = peer->ah;
        request.wr.ud.remote_qpn = peer->remote.qp_number;
        request.wr.ud.remote_qkey = TEST_QKEY;
    } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic.remote_addr = peer->remote.address + remote_offset;
        request.wr.atomic.rkey = peer->remote.rkey;
        request.wr.atomic.compare_add = 1;
    } else {
        request.wr.rdma.remote_addr = peer->remote.address + remote_offset;
        request.wr.rdma.rkey = peer->remote.rkey;
    }
    return request;
}

void post_request(const struct peer *peer, struct ibv_send_wr request) {
    struct ibv_send_wr *refused;
    OK(ibv_post_send(peer->qp, &request, &refused));
}

void post(const struct peer *peer, enum ibv_wr_opcode opcode, size_t offset, uint32_t length, size_t remote_offset) {
    struct ibv_sge range = peer_range(peer, offset, length);
    post_request(peer, peer_request(peer, opcode, &range, remote_offset));
}

void post_receive(const struct peer *peer, uint64_t id, size_t offset, uint32_t length) {
    struct ibv_sge range = peer_range(peer, offset, length);
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = &range, .num_sge = length > 0}, *refused;
    OK(peer->srq ? ibv_post_srq_recv(peer->srq, &request, &refused) : ibv_post_recv(peer->qp, &request, &refused));
}

struct ibv_wc next_completion(struct ibv_cq *cq) {
    double start = seconds_now();
    for (struct ibv_wc completion;;) {
        int count = ibv_poll_cq(cq, 1, &completion);
        CHECK(count >= 0);
        if (count)
            return completion;
        double waited = seconds_now() - start;
        if (waited > PATIENCE_SECONDS)
            FAIL("no completion came");
        if (waited > 0.02)
            usleep(200);
    }
}

struct ibv_wc sleep_until_completion(const struct peer *peer) {
    struct ibv_wc completion;
    for (bool is_armed = false; ibv_poll_cq(peer->cq, 1, &completion) == 0; is_armed = !is_armed) {
        if (!is_armed) {
            OK(ibv_req_notify_cq(peer->cq, 0));
            continue;
        }
        OK(ibv_get_cq_event(peer->channel, &(struct ibv_cq *){0}, &(void *){0}));
        ibv_ack_cq_events(peer->cq, 1);
    }
    return completion;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Depends on both position and seed, so that a misplaced or stale chunk shows.
static uint64_t pattern_word(size_t offset, uint64_t seed) {
    return (offset + 1 + (seed << 32)) * 0x9e3779b97f4a7c15u + seed;
}

void fill_pattern(uint8_t *bytes, size_t length, uint64_t seed) {
    size_t at = 0;
    for (; at + 8 <= length; at += 8)
        memcpy(bytes + at, &(uint64_t){pattern_word(at, seed)}, 8);
    memcpy(bytes + at, &(uint64_t){pattern_word(at, seed)}, length - at);
}

bool has_pattern(const uint8_t *bytes, size_t length, uint64_t seed) {
    size_t at = 0;
    for (uint64_t word; at + 8 <= length; at += 8) {
        memcpy(&word, bytes + at, 8);
        if (word != pattern_word(at, seed))
            return false;
    }
    return memcmp(bytes + at, &(uint64_t){pattern_word(at, seed)}, length - at) == 0;
}

bool is_filled(const uint8_t *bytes, size_t length, uint8_t value) {
    return length == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0);
}
