#include "harness.h"
#include <poll.h>
#include <stdio.h>

uint8_t *fresh_pages(size_t length) {
    uint8_t *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

void meet(void) {
    trade(&(char){0}, 1);
}

// Sends what leaves no trace at the other end, until the runner has seen the QP on a channel.
static void earn_channel(const struct peer *peer) {
    const bool is_datagram = peer->options.type == IBV_QPT_UD;
    struct ibv_send_wr request = peer_request(peer, is_datagram ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, NULL, 0);
    if (is_datagram)
        request.wr.ud.remote_qkey++;
    printf("awaits %u\n", peer->qp->qp_num);
    do {
        post_request(peer, request);
        DONE(peer);
    } while (!readable(STDIN_FILENO, 1));
    char verdict;
    CHECK(read(STDIN_FILENO, &verdict, 1) == 1 && verdict == '\n');
    meet();
}

void join(struct peer *peer) {
    struct card card = peer_card(peer);
    trade(&card, sizeof card);
    OK(peer_to_rtr(peer, card));
    peer_to_rts(peer);
    meet();
    if (awaits_channels && !peer->options.no_remote_access)
        earn_channel(peer);
}

struct peer *connected(struct peer_options options) {
    struct peer *peer = (struct peer *)fresh_pages(sizeof *peer);
    peer_open(peer, options, fresh_pages(REGION_BYTES), REGION_BYTES);
    join(peer);
    return peer;
}

struct peer *sibling(const struct peer *peer) {
    struct peer *other = (struct peer *)fresh_pages(sizeof *other);
    *other = *peer;
    peer_new_qp(other);
    return other;
}

void offer_region(struct peer *peer, const struct ibv_mr *mr) {
    CHECK(mr);
    struct card card = {.address = (uintptr_t)mr->addr, .rkey = mr->rkey};
    trade(&card, sizeof card);
    peer->remote.address = card.address;
    peer->remote.rkey = card.rkey;
}

struct ibv_wc expect_status(const char *file, int line, struct ibv_cq *cq, enum ibv_wc_status status) {
    struct ibv_wc completion = next_completion(cq);
    if (completion.status != status)
        fail(file, line, "request %lu ended with \"%s\", not \"%s\"", completion.wr_id,
             ibv_wc_status_str(completion.status), ibv_wc_status_str(status));
    return completion;
}

void expect_silence(const struct peer *peer) {
    usleep(20000);
    CHECK_EQ(ibv_poll_cq(peer->cq, 1, &(struct ibv_wc){0}), 0);
}

void take_cq_event(const struct peer *peer) {
    struct ibv_cq *cq;
    void *owner;
    CHECK(readable(peer->channel->fd, PATIENCE_SECONDS * 1000));
    OK(ibv_get_cq_event(peer->channel, &cq, &owner));
    CHECK(cq == peer->cq && owner == peer);
    ibv_ack_cq_events(cq, 1);
}

bool readable(int descriptor, int timeout_ms) {
    int ready;
    do
        ready = poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms);
    while (ready < 0 && errno == EINTR);
    return ready == 1;
}

void expect_event(const struct peer *peer, enum ibv_event_type type) {
    for (struct ibv_async_event event;;) {
        if (!readable(peer->context->async_fd, PATIENCE_SECONDS * 1000))
            FAIL("no event \"%s\"", ibv_event_type_str(type));
        OK(ibv_get_async_event(peer->context, &event));
        ibv_ack_async_event(&event);
        if (event.event_type == type)
            return;
    }
}

enum ibv_qp_state state_of(const struct peer *peer) {
    struct ibv_qp_attr attr;
    OK(ibv_query_qp(peer->qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    return attr.qp_state;
}

void move_to(const struct peer *peer, enum ibv_qp_state state) {
    OK(ibv_modify_qp(peer->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

int outcome_of(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0)
        CHECK_EQ(errno, EINTR);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
