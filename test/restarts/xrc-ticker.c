// Two processes of one endpoint share a domain, a target and an initiator's attention. For each line of input, one
// addition goes to each SRQ's process, and "round N" is printed.
#include "peer.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

struct way {
    struct card card;
    uint32_t srq_number;
};

static uint64_t words[2];
static struct peer own;

static struct ibv_xrcd *enter_domain(int file, struct way *way) {
    // A timeout that a restart would use up.
    peer_open(&own, (struct peer_options){.type = IBV_QPT_XRC_SEND, .timeout = 8}, words, sizeof words);
    own.options.type = IBV_QPT_RC;
    struct ibv_xrcd *xrcd = ibv_open_xrcd(own.context, &(struct ibv_xrcd_init_attr){3, file, O_CREAT});
    struct ibv_srq_init_attr_ex wanted = {
        .attr = {1, 1, 0}, .comp_mask = 15, .srq_type = IBV_SRQT_XRC, .pd = own.pd, .xrcd = xrcd, .cq = own.cq};
    CHECK(xrcd && (own.srq = ibv_create_srq_ex(own.context, &wanted)));
    way->card = peer_card(&own);
    OK(ibv_get_srq_num(own.srq, &way->srq_number));
    return xrcd;
}

static void add_one(struct way way, uint64_t expected) {
    own.remote = way.card;
    struct ibv_sge range = peer_range(&own, sizeof *words, sizeof *words);
    struct ibv_send_wr request = peer_request(&own, IBV_WR_ATOMIC_FETCH_AND_ADD, &range, 0);
    request.qp_type.xrc.remote_srqn = way.srq_number;
    post_request(&own, request);
    CHECK_EQ(next_completion(own.cq).status, IBV_WC_SUCCESS);
    CHECK_EQ(words[1], expected);
}

int main(void) {
    const int file = memfd_create("domain", 0);
    int to_parent[2], to_child[2];
    struct way ways[2];
    CHECK(pipe(to_parent) == 0 && pipe(to_child) == 0);
    if (fork() == 0) {
        close(to_child[1]);
        enter_domain(file, &ways[1]);
        CHECK(write(to_parent[1], &ways[1], sizeof *ways) == sizeof *ways);
        return (int)read(to_child[0], &(char){0}, 1);
    }
    struct ibv_qp_init_attr_ex wanted = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = enter_domain(file, &ways[0])};
    CHECK(read(to_parent[0], &ways[1], sizeof *ways) == sizeof *ways);
    struct peer target = own;
    CHECK((target.qp = ibv_create_qp_ex(own.context, &wanted)));
    peer_to_init(&target);
    OK(peer_to_rtr(&target, peer_card(&own)) || peer_to_rtr(&own, peer_card(&target)));
    peer_to_rts(&own);
    uint64_t round = 0;
    do {
        add_one(ways[1], round);
        add_one(ways[0], round);
        struct ibv_qp_attr attr;
        OK(ibv_query_qp(target.qp, &attr, IBV_QP_STATE, NULL));
        CHECK(attr.qp_state == IBV_QPS_RTR && attr.dest_qp_num == own.qp->qp_num);
        printf("round %lu\n", round++);
        fflush(stdout);
    } while (getchar() == '\n');
    return 0;
}
