// Event descriptors under epoll, and the order in which completions show.
#include "harness.h"
#include <sys/epoll.h>

enum { EVENTS = 3, EXCHANGES = 2000 };

// Each event finds the earlier ones still queued. The descriptor is readable until the last has been taken.
static void expect_edges(int descriptor, struct peer *peer, void (*cause)(struct peer *), void (*take)(struct peer *)) {
    const int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event));
    for (int each = 0; each < EVENTS; each++) {
        cause(peer);
        CHECK_EQ(epoll_wait(epoll, &event, 1, PATIENCE_SECONDS * 1000), 1);
    }
    for (int each = 0; each < EVENTS; each++) {
        CHECK(readable(descriptor, 0));
        take(peer);
    }
    CHECK(!readable(descriptor, 0));
}

static void complete_while_armed(struct peer *peer) {
    OK(ibv_req_notify_cq(peer->cq, 0));
    post(peer, IBV_WR_RDMA_WRITE, 0, 8, 0);
    DONE(peer);
}
static void take_completion_event(struct peer *peer) {
    take_cq_event(peer);
}
CASE(each_completion_event_is_an_edge_for_epoll) {
    struct peer *peer = connected(OPTIONS(.with_channel = true));
    expect_edges(peer->channel->fd, peer, complete_while_armed, take_completion_event);
}

static void fail_a_qp_of_the_srq(struct peer *peer) {
    move_to(sibling(peer), IBV_QPS_ERR);
}
static void take_last_request_event(struct peer *peer) {
    expect_event(peer, IBV_EVENT_QP_LAST_WQE_REACHED);
}
CASE(each_asynchronous_event_is_an_edge_for_epoll) {
    static struct peer peer;
    peer_open(&peer, OPTIONS(.with_srq = true), fresh_pages(4096), 4096);
    expect_edges(peer.context->async_fd, &peer, fail_a_qp_of_the_srq, take_last_request_event);
}

static enum ibv_wc_opcode next_opcode(const struct peer *peer, bool sleeps) {
    const struct ibv_wc completion = sleeps ? sleep_until_completion(peer) : next_completion(peer->cq);
    CHECK_EQ(completion.status, IBV_WC_SUCCESS);
    return completion.opcode;
}

// `ib_send_lat -e` takes the next event to be its SEND's.
CASE(a_send_completes_before_the_receive_of_its_answer) {
    struct peer *peer = connected(OPTIONS(.with_channel = true));
    post_receive(peer, 0, 64, 64);
    meet();
    for (int each = 0; each < EXCHANGES; each++) {
        if (requester || each > 0) {
            post(peer, IBV_WR_SEND, 0, 64, 0);
            CHECK_EQ(next_opcode(peer, each % 2 == 0), IBV_WC_SEND);
        }
        CHECK_EQ(next_opcode(peer, each % 3 == 0), IBV_WC_RECV);
        post_receive(peer, 0, 64, 64);
    }
    if (!requester)
        post(peer, IBV_WR_SEND, 0, 64, 0), DONE(peer);
}
