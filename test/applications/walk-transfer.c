// One request between two QPs, often with one fault, and then an empty SEND: all that either end can see of them.
#include "walk.h"
#include <poll.h>
#include <unistd.h>

// clang-format off
#define FAULTS(X) X(none) X(lkey) X(local_range) X(local_access) X(rkey) X(remote_range) X(remote_access) X(remote_pd) \
    X(qp_access) X(misaligned) X(no_receive) X(short_receive) X(receive_lkey) X(receive_access) X(qkey) X(too_many_sges)
// clang-format on
#define AS_ENUM(name) FAULT_##name,
#define AS_TEXT(name) #name,
enum fault { FAULTS(AS_ENUM) FAULT_COUNT };

static const char *const OPCODES[] = {"WRITE", "WRITE_IMM", "SEND", "SEND_IMM", "READ", "CMP_SWAP", "FETCH_ADD"};

struct end {
    _Alignas(8) uint8_t memory[WALK_BYTES];
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
};
static struct end near, far;

static void open_end(struct end *end, struct ibv_pd *pd, enum ibv_qp_type type) {
    fill_pattern(end->memory, WALK_BYTES, end == &near);
    CHECK((end->cq = ibv_create_cq(context, 16, NULL, NULL, 0)));
    struct ibv_qp_init_attr wanted = {.send_cq = end->cq, .recv_cq = end->cq, .cap = {4, 4, 2, 2, 64}, .qp_type = type};
    CHECK((end->qp = ibv_create_qp(pd, &wanted)));
}

static void connect_end(struct end *end, const struct end *other, unsigned access) {
    struct ibv_qp_attr attr = usual_attributes(other->qp->qp_num);
    attr.qp_access_flags = access;
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        OK(ibv_modify_qp(end->qp, &attr, usual_mask(end->qp->qp_type, attr.qp_state)));
}

static void close_end(struct end *end) {
    OK(ibv_destroy_qp(end->qp));
    OK(ibv_destroy_cq(end->cq));
    OK(ibv_dereg_mr(end->mr));
}

// Only what the manual defines for a completion of its kind.
static void print_completion(const struct ibv_wc *wc) {
    printf(" %lu:%s", wc->wr_id,
           (const char *[]){"ok", "LOC_LEN", "LOC_QP_OP", "", "LOC_PROT", "FLUSH", "MW_BIND", "BAD_RESP", "LOC_ACCESS",
                            "REM_INV_REQ", "REM_ACCESS", "REM_OP", "RETRY_EXC", "RNR_RETRY_EXC",
                            "other"}[wc->status < 14 ? wc->status : 14]);
    if (wc->status != IBV_WC_SUCCESS)
        return;
    printf(",op=%d", wc->opcode);
    if (wc->opcode >= IBV_WC_RDMA_READ)
        printf(",%u", wc->byte_len);
    if ((wc->opcode & IBV_WC_RECV) && (wc->wc_flags & IBV_WC_WITH_IMM))
        printf(",imm=%x", wc->imm_data);
    if ((wc->opcode & IBV_WC_RECV) && far.qp->qp_type == IBV_QPT_UD)
        printf(",grh=%d,from=%d", (wc->wc_flags & IBV_WC_GRH) != 0, wc->src_qp == near.qp->qp_num);
}

static void print_memory(const char *what, const struct end *end, size_t from) {
    uint32_t hash = 0;
    for (size_t at = from; at < WALK_BYTES; at++)
        hash = hash * 31 + end->memory[at];
    static uint8_t before[WALK_BYTES];
    fill_pattern(before, WALK_BYTES, end == &near);
    printf(memcmp(before + from, end->memory + from, WALK_BYTES - from) == 0 ? "%s => untouched\n" : "%s => %08x\n",
           what, hash);
}

static void observe(int posted) {
    struct ibv_wc wc;
    printf("requester's completions =>");
    // A device that never completes a request must not end the walk.
    for (const double end = seconds_now() + (settle_ms ? 4 : PATIENCE_SECONDS); posted != 0 && seconds_now() < end;) {
        if (ibv_poll_cq(near.cq, 1, &wc) == 1) {
            print_completion(&wc);
            posted--;
        } else {
            usleep(100);
        }
    }
    usleep(settle_ms * 1000);
    const enum ibv_qp_state states[] = {queried_state(near.qp), queried_state(far.qp)};
    printf("\nrequester's state => %s\nresponder's completions =>", state_name(states[0]));
    while (ibv_poll_cq(far.cq, 1, &wc) == 1)
        print_completion(&wc);
    printf("\nresponder's state => %s\n", state_name(states[1]));
    print_memory("requester's memory", &near, 0);
    print_memory("responder's memory", &far, far.qp->qp_type == IBV_QPT_UD ? GRH_BYTES : 0);
    printf("events =>");
    for (struct ibv_async_event event; poll(&(struct pollfd){context->async_fd, POLLIN, 0}, 1, 0) == 1;) {
        OK(ibv_get_async_event(context, &event));
        printf(" %s", ibv_event_type_str(event.event_type));
        ibv_ack_async_event(&event);
    }
    puts("");
}

static void post_receives(enum fault fault, uint32_t length) {
    struct ibv_sge room = {(uintptr_t)far.memory, fault == FAULT_short_receive ? length / 2 : WALK_BYTES,
                           far.mr->lkey ^ (fault == FAULT_receive_lkey ? 0x5500 : 0)};
    struct ibv_sge header = {(uintptr_t)far.memory, GRH_BYTES, far.mr->lkey};
    struct ibv_recv_wr second = {.wr_id = 2, .sg_list = &header, .num_sge = 1};
    struct ibv_recv_wr first = {.wr_id = 1, .next = &second, .sg_list = &room, .num_sge = 1};
    if (fault != FAULT_no_receive)
        OK(ibv_post_recv(far.qp, &first, &(struct ibv_recv_wr *){0}));
}

static bool applies(enum fault fault, enum ibv_qp_type type, enum ibv_wr_opcode opcode) {
    const bool sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    if (fault >= FAULT_rkey && fault <= FAULT_qp_access)
        return !sends;
    if (fault >= FAULT_short_receive && fault <= FAULT_receive_access)
        return sends;
    return fault == FAULT_local_access ? opcode >= IBV_WR_RDMA_READ
           : fault == FAULT_misaligned ? opcode > IBV_WR_RDMA_READ
           : fault == FAULT_no_receive ? sends || opcode == IBV_WR_RDMA_WRITE_WITH_IMM
                                       : fault != FAULT_qkey || type == IBV_QPT_UD;
}

static void aim(struct ibv_send_wr *wr, enum fault fault, struct ibv_ah *ah, uint32_t length) {
    const uint64_t address = (uintptr_t)far.memory + (fault == FAULT_misaligned     ? 4
                                                      : fault == FAULT_remote_range ? WALK_BYTES - length + 8
                                                                                    : 0);
    const uint32_t rkey = far.mr->rkey ^ (fault == FAULT_rkey ? 0x5500 : 0);
    if (ah) {
        wr->wr.ud.ah = ah;
        wr->wr.ud.remote_qpn = far.qp->qp_num;
        wr->wr.ud.remote_qkey = TEST_QKEY + (fault == FAULT_qkey);
    } else if (wr->opcode > IBV_WR_RDMA_READ) {
        wr->wr.atomic.remote_addr = address;
        wr->wr.atomic.rkey = rkey;
        wr->wr.atomic.compare_add = below(2) ? *(uint64_t *)far.memory : 1;
        wr->wr.atomic.swap = 5;
    } else {
        wr->wr.rdma.remote_addr = address;
        wr->wr.rdma.rkey = rkey;
    }
}

void walk_transfer(void) {
    const enum ibv_qp_type type = ONE_OF(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
    const enum ibv_wr_opcode opcode =
        type == IBV_QPT_UD ? IBV_WR_SEND + below(2) : below(type == IBV_QPT_UC ? 4 : COUNT(OPCODES));
    const uint32_t length = opcode > IBV_WR_RDMA_READ ? 8 : ONE_OF(0, 50, 50, 1000, type == IBV_QPT_UD ? 5000 : 3000);
    enum fault fault = FAULT_none;
    for (bool is_faulty = below(5); is_faulty && !applies(fault = 1 + below(FAULT_COUNT - 1), type, opcode);)
        ;
    const bool is_inline = length == 50 && opcode < IBV_WR_RDMA_READ && fault != FAULT_local_range && below(2);

    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_pd *other_pd = ibv_alloc_pd(context);
    open_end(&near, pd, type);
    open_end(&far, pd, type);
    const unsigned far_access = fault == FAULT_receive_access  ? 0
                                : fault == FAULT_remote_access ? IBV_ACCESS_LOCAL_WRITE
                                                               : FULL_ACCESS;
    CHECK(
        (near.mr = ibv_reg_mr(pd, near.memory, WALK_BYTES, fault == FAULT_local_access ? 0 : IBV_ACCESS_LOCAL_WRITE)));
    CHECK((far.mr = ibv_reg_mr(fault == FAULT_remote_pd ? other_pd : pd, far.memory, WALK_BYTES, far_access)));
    connect_end(&near, &far, 0);
    connect_end(&far, &near, fault == FAULT_qp_access ? 0 : REMOTE_ACCESS);
    struct ibv_ah_attr address = usual_attributes(0).ah_attr;
    struct ibv_ah *ah = type == IBV_QPT_UD ? ibv_create_ah(pd, &address) : NULL;
    post_receives(fault, length);

    struct ibv_sge sges[8] = {{(uintptr_t)near.memory + (fault == FAULT_local_range ? WALK_BYTES - length + 8 : 0),
                               length, near.mr->lkey ^ (fault == FAULT_lkey ? 0x5500 : 0)}};
    struct ibv_send_wr last = {.wr_id = 2, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr first = {.wr_id = 1,
                                .next = &last,
                                .sg_list = sges,
                                .num_sge = fault == FAULT_too_many_sges ? COUNT(sges) : 1,
                                .opcode = opcode,
                                .send_flags = IBV_SEND_SIGNALED | (is_inline ? IBV_SEND_INLINE : 0),
                                .imm_data = 0xabcd};
    aim(&first, fault, ah, length);
    aim(&last, FAULT_none, ah, 0);
    printf("post_send %s %s %u%s fault=%s", type_name(type), OPCODES[opcode], length, is_inline ? " inline" : "",
           (const char *[]){FAULTS(AS_TEXT)}[fault]);
    if (outcome(ibv_post_send(near.qp, &first, &(struct ibv_send_wr *){0})))
        observe(2);

    close_end(&near);
    close_end(&far);
    OK(ah ? ibv_destroy_ah(ah) : 0);
    OK(ibv_dealloc_pd(pd));
    OK(ibv_dealloc_pd(other_pd));
}
