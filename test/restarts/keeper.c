// Holds one of each kind of object. For each line of input it makes and destroys more, and sends to its multicast
// group.
#include "peer.h"
#include <stdio.h>

enum { MESSAGE = 64, CHURN = 200 };

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    static uint8_t memory[4096];
    const union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 7}};
    struct peer peer;
    // Destroyed objects leave holes among the handles.
    OK(ibv_close_device(open_first_device()));
    peer_open(&peer, (struct peer_options){.type = IBV_QPT_UD, .with_srq = true}, memory, sizeof memory);
    OK(ibv_dealloc_pd(ibv_alloc_pd(peer.context)));
    CHECK(ibv_alloc_mw(peer.pd, IBV_MW_TYPE_1) && ibv_alloc_pd(open_first_device()));
    OK(peer_to_rtr(&peer, (struct card){.gid = group, .qp_number = 0xffffff}));
    peer_to_rts(&peer);
    OK(ibv_attach_mcast(peer.qp, &group, 0));
    puts("ready");
    for (int round = 1; getchar() != EOF; round++) {
        for (int each = 0; each < CHURN; each++) {
            struct peer other = peer;
            other.options.type = IBV_QPT_RC;
            peer_new_qp(&other);
            OK(peer_to_rtr(&other, peer_card(&other)));
            OK(ibv_destroy_qp(other.qp));
            OK(ibv_dereg_mr(ibv_reg_mr(peer.pd, memory, 100, 0)));
        }
        fill_pattern(memory, MESSAGE, round);
        post_receive(&peer, 0, 1024, GRH_BYTES + MESSAGE);
        post(&peer, IBV_WR_SEND, 0, MESSAGE, 0);
        for (int each = 0; each < 2; each++)
            CHECK_EQ(next_completion(peer.cq).status, IBV_WC_SUCCESS);
        CHECK(has_pattern(memory + 1024 + GRH_BYTES, MESSAGE, round));
        printf("round %d\n", round);
    }
    return 0;
}
