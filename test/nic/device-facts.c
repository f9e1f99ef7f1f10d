// Prints, as JSON, what the device says that it has, and what becomes of attempts to use it.
// usage: device-facts [MIB]   With a size, it only registers that much.
#include "peer.h"
#include <stdio.h>
#include <sys/mman.h>

static uint64_t memory[512] __attribute__((aligned(4096)));

static struct ibv_wc outcome_of(struct peer peer, enum ibv_wr_opcode opcode, uint32_t key_change) {
    struct peer other = peer;
    peer_new_qp(&peer);
    peer_new_qp(&other);
    OK(peer_to_rtr(&peer, peer_card(&other)));
    OK(peer_to_rtr(&other, peer_card(&peer)));
    peer_to_rts(&peer);
    peer.remote.rkey ^= key_change;
    post(&peer, opcode, 0, 8, 8);
    return next_completion(peer.cq);
}

static int creation_errno(const struct peer *peer, enum ibv_qp_type type, uint32_t inline_bytes) {
    struct ibv_qp_init_attr wanted = {
        .send_cq = peer->cq, .recv_cq = peer->cq, .cap = {1, 1, 1, 1, inline_bytes}, .qp_type = type};
    struct ibv_qp *qp = ibv_create_qp(peer->pd, &wanted);
    return qp ? ibv_destroy_qp(qp) : errno;
}

int main(int argc, char **argv) {
    struct peer peer;
    peer_open(&peer, (struct peer_options){0}, memory, sizeof memory);
    if (argc > 1) {
        const size_t bytes = strtoul(argv[1], NULL, 10) << 20;
        CHECK(ibv_reg_mr(peer.pd, mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), bytes,
                         0));
        return 0;
    }
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    OK(ibv_query_device(peer.context, &device));
    OK(ibv_query_port(peer.context, 1, &port));
    uint32_t most_inline = 0;
    while (creation_errno(&peer, IBV_QPT_RC, most_inline + 1) == 0)
        most_inline++;
    printf("{\"atomics\":%d,\"atomicStatus\":%d,\"srqs\":%d,\"sges\":%d,\"inline\":%u,\"ucErrno\":%d,\"speed\":%d,"
           "\"vendorError\":%u,\"emptyRegion\":%d}\n",
           device.atomic_cap != IBV_ATOMIC_NONE, outcome_of(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, 0).status,
           device.max_srq > 0, device.max_sge, most_inline, creation_errno(&peer, IBV_QPT_UC, 0), port.active_speed,
           outcome_of(peer, IBV_WR_RDMA_WRITE, 0x5a00).vendor_err, ibv_reg_mr(peer.pd, memory, 0, FULL_ACCESS) != NULL);
    return 0;
}
