// A request that waits for its peer holds up no completion but those of later requests.
#include "harness.h"

CASE(a_send_completes_while_the_next_of_its_list_waits) {
    struct peer *peer = connected(DEFAULTS);
    if (!requester)
        post_receive(peer, 0, 0, 8);
    meet();
    if (requester) {
        struct ibv_sge range = peer_range(peer, 0, 8);
        struct ibv_send_wr first = peer_request(peer, IBV_WR_SEND, &range, 0), second = first;
        first.next = &second;
        post_request(peer, first);
    }
    DONE(peer);
    meet();
    if (!requester)
        post_receive(peer, 1, 0, 8);
    DONE(peer);
}

CASE(a_message_arrives_while_a_send_of_its_receiver_waits) {
    struct peer *peer = connected(DEFAULTS);
    if (requester)
        post_receive(peer, 0, 8, 8), post(peer, IBV_WR_SEND, 0, 8, 0);
    meet();
    if (!requester)
        post(peer, IBV_WR_SEND, 0, 8, 0);
    CHECK_EQ(DONE(peer).opcode, requester ? IBV_WC_RECV : IBV_WC_SEND);
    meet();
    if (!requester)
        post_receive(peer, 0, 8, 8);
    CHECK_EQ(DONE(peer).opcode, requester ? IBV_WC_SEND : IBV_WC_RECV);
}

CASE(a_queue_of_one_request_carries_a_long_write) {
    struct peer *peer = connected(OPTIONS(.depth = 1, .cq_entries = 4));
    if (requester) {
        fill_pattern(peer->memory, REGION_BYTES, 1);
        post(peer, IBV_WR_RDMA_WRITE, 0, REGION_BYTES, 0);
        DONE(peer);
    }
    meet();
    CHECK(has_pattern(peer->memory, REGION_BYTES, 1));
}
