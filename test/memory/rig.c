#include "rig.h"
#include <sys/mman.h>

struct peer near;
struct peer far;

uint8_t *fresh_pages(size_t length) {
    uint8_t *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

static void connect_qps(void) {
    far = near;
    peer_new_qp(&far);
    OK(peer_to_rtr(&near, peer_card(&far)));
    OK(peer_to_rtr(&far, peer_card(&near)));
    peer_to_rts(&near);
    peer_to_rts(&far);
}

void open_rig(void) {
    static _Alignas(PAGE) uint8_t buffer[REGION];
    peer_open(&near, (struct peer_options){.depth = 8, .cq_entries = 64}, buffer, REGION);
    connect_qps();
}

struct ibv_mr *registered(void *address, size_t length) {
    struct ibv_mr *mr = ibv_reg_mr(near.pd, address, length, FULL_ACCESS | IBV_ACCESS_MW_BIND);
    CHECK(mr);
    return mr;
}

enum ibv_wc_status transfer(enum ibv_wr_opcode opcode, struct ibv_sge local, const void *address, uint32_t rkey) {
    near.remote.address = (uintptr_t)address;
    near.remote.rkey = rkey;
    post_request(&near, peer_request(&near, opcode, &local, 0));
    const enum ibv_wc_status status = next_completion(near.cq).status;
    if (status != IBV_WC_SUCCESS) {
        OK(ibv_destroy_qp(near.qp));
        OK(ibv_destroy_qp(far.qp));
        peer_new_qp(&near);
        connect_qps();
    }
    return status;
}

void check_alive(const struct ibv_mr *mr, uint8_t *address, uint32_t length) {
    memset(address, 0, length);
    memset(near.memory, SENT, length);
    OK(transfer(IBV_WR_RDMA_WRITE, peer_range(&near, 0, length), address, mr->rkey));
    CHECK(is_filled(address, length, SENT));
    memset(near.memory, 0, length);
    OK(transfer(IBV_WR_RDMA_WRITE, (struct ibv_sge){(uintptr_t)address, length, mr->lkey}, near.memory, near.mr->rkey));
    CHECK(is_filled(near.memory, length, SENT));
}

void check_dead(const struct ibv_mr *mr, uint8_t *address, uint32_t length) {
    memset(address, LATER, length);
    memset(near.memory, SENT, length);
    const struct ibv_sge stale = {(uintptr_t)address, length, mr->lkey};
    CHECK_EQ(transfer(IBV_WR_RDMA_WRITE, peer_range(&near, 0, length), address, mr->rkey), IBV_WC_REM_ACCESS_ERR);
    CHECK_EQ(transfer(IBV_WR_RDMA_READ, peer_range(&near, 0, length), address, mr->rkey), IBV_WC_REM_ACCESS_ERR);
    CHECK_EQ(transfer(IBV_WR_RDMA_WRITE, stale, near.memory, near.mr->rkey), IBV_WC_LOC_PROT_ERR);
    CHECK(is_filled(address, length, LATER) && is_filled(near.memory, length, SENT));
}
