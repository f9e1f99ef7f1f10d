// XRC. The responder has a domain with a target QP; further processes of its endpoint are its children.
#include "harness.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

enum { RECEIVES = 64, RECEIVE_BYTES = 2 * KIB, LONG_BYTES = 200 * KIB };

struct srq_card {
    struct card card;
    uint32_t number;
};

// A process's part of a domain.
struct member {
    struct peer peer;
    struct ibv_xrcd *xrcd;
};

static struct ibv_xrcd *open_domain(struct ibv_context *context, int file, int flags) {
    struct ibv_xrcd_init_attr attr = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags};
    return ibv_open_xrcd(context, &attr);
}

static struct ibv_qp *new_target(const struct member *member) {
    struct ibv_qp_init_attr_ex wanted = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = member->xrcd};
    return ibv_create_qp_ex(member->peer.context, &wanted);
}

static struct ibv_qp *open_target(const struct member *member, uint32_t number) {
    struct ibv_qp_open_attr wanted = {IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, number,
                                      member->xrcd, NULL, IBV_QPT_XRC_RECV};
    return ibv_open_qp(member->peer.context, &wanted);
}

// With an SRQ, and an RC QP for the caller to replace.
static struct member *enter_domain(int file) {
    struct member *member = (struct member *)fresh_pages(sizeof *member);
    struct peer *peer = &member->peer;
    peer_open(peer, OPTIONS(.timeout = 10), fresh_pages(REGION_BYTES), REGION_BYTES);
    CHECK((member->xrcd = open_domain(peer->context, file, O_CREAT)));
    struct ibv_srq_init_attr_ex wanted = {.attr = {.max_wr = RECEIVES, .max_sge = 1},
                                          .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                       IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                          .srq_type = IBV_SRQT_XRC,
                                          .pd = peer->pd,
                                          .xrcd = member->xrcd,
                                          .cq = peer->cq};
    CHECK((peer->srq = ibv_create_srq_ex(peer->context, &wanted)));
    return member;
}

static struct srq_card card_of(const struct member *member) {
    struct srq_card card = {peer_card(&member->peer), 0};
    OK(ibv_get_srq_num(member->peer.srq, &card.number));
    return card;
}

static int domain_file(void) {
    const int file = memfd_create("domain", 0);
    CHECK(file >= 0);
    return file;
}

// The peer's options stay those of RC, so its masks have what an XRC QP must ignore.
static void connect_xrc(struct peer *peer) {
    peer_to_init(peer);
    struct card card = peer_card(peer);
    trade(&card, sizeof card);
    OK(peer_to_rtr(peer, card));
    peer_to_rts(peer);
    meet();
}

static struct peer *initiator(void) {
    struct peer *peer = (struct peer *)fresh_pages(sizeof *peer);
    peer_open(peer, OPTIONS(.type = IBV_QPT_XRC_SEND, .timeout = 10), fresh_pages(REGION_BYTES), REGION_BYTES);
    peer->options.type = IBV_QPT_RC;
    connect_xrc(peer);
    return peer;
}

static struct member *receiver(int file) {
    struct member *member = enter_domain(file);
    CHECK((member->peer.qp = new_target(member)));
    connect_xrc(&member->peer);
    return member;
}

static void offer_srq(struct srq_card card) {
    trade(&card, sizeof card);
}

static struct srq_card offered_srq(void) {
    struct srq_card card = {0};
    trade(&card, sizeof card);
    return card;
}

static void post_to(struct peer *peer, struct srq_card srq, enum ibv_wr_opcode opcode, size_t offset, uint32_t length,
                    size_t remote_offset) {
    peer->remote = srq.card;
    struct ibv_sge range = peer_range(peer, offset, length);
    struct ibv_send_wr request = peer_request(peer, opcode, &range, remote_offset);
    request.qp_type.xrc.remote_srqn = srq.number;
    post_request(peer, request);
}

// As `join` does, where a case is to run on direct channels.
static void earn_channel_to(struct peer *peer, struct srq_card srq) {
    if (!awaits_channels)
        return;
    post_to(peer, srq, IBV_WR_RDMA_WRITE, 0, 0, 0);
    DONE(peer);
    printf("awaits %u\n", peer->qp->qp_num);
    do {
        post_to(peer, srq, IBV_WR_RDMA_WRITE, 0, 0, 0);
        DONE(peer);
    } while (!readable(STDIN_FILENO, 1));
    char verdict;
    CHECK(read(STDIN_FILENO, &verdict, 1) == 1 && verdict == '\n');
}

// Another process of this endpoint, which runs `body` in the domain and keeps in step over `link`.
struct child {
    pid_t pid;
    int link;
    struct srq_card card;
};

static void pass(int link, uint32_t word) {
    CHECK(write(link, &word, sizeof word) == sizeof word);
}

static uint32_t passed(int link) {
    uint32_t word;
    CHECK(read(link, &word, sizeof word) == sizeof word);
    return word;
}

static struct child start_child(int file, void (*body)(struct member *, int link)) {
    int links[2];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, links));
    struct child child = {.pid = fork(), .link = links[0]};
    close(links[child.pid != 0]);
    if (child.pid == 0) {
        struct member *member = enter_domain(file);
        child.card = card_of(member);
        CHECK(write(links[1], &child.card, sizeof child.card) == sizeof child.card);
        body(member, links[1]);
        exit(0);
    }
    CHECK(read(child.link, &child.card, sizeof child.card) == sizeof child.card);
    return child;
}

CASE(xrc_carries_every_operation) {
    if (requester) {
        struct peer *peer = initiator();
        const struct srq_card srq = offered_srq();
        earn_channel_to(peer, srq);
        fill_pattern(peer->memory, LONG_BYTES, 1);
        post_to(peer, srq, IBV_WR_SEND, 0, LONG_BYTES, 0);
        post_to(peer, srq, IBV_WR_RDMA_WRITE_WITH_IMM, 0, LONG_BYTES, MIB);
        post_to(peer, srq, IBV_WR_RDMA_READ, MIB, LONG_BYTES, MIB);
        post_to(peer, srq, IBV_WR_ATOMIC_FETCH_AND_ADD, 2 * MIB, 8, 2 * MIB);
        for (int count = 0; count < 4; count++)
            DONE(peer);
        CHECK(has_pattern(peer->memory + MIB, LONG_BYTES, 1));
        CHECK_EQ(*(uint64_t *)(peer->memory + 2 * MIB), 41);
        meet();
        return;
    }
    struct member *member = receiver(-1);
    struct peer *peer = &member->peer;
    *(uint64_t *)(peer->memory + 2 * MIB) = 41;
    post_receive(peer, 1, 0, LONG_BYTES);
    post_receive(peer, 2, 0, 0);
    offer_srq(card_of(member));
    for (uint64_t id = 1; id <= 2; id++) {
        const struct ibv_wc received = DONE(peer);
        CHECK(received.wr_id == id && received.byte_len == LONG_BYTES && received.qp_num == peer->qp->qp_num);
    }
    meet();
    CHECK(has_pattern(peer->memory, LONG_BYTES, 1) && has_pattern(peer->memory + MIB, LONG_BYTES, 1));
    CHECK_EQ(*(uint64_t *)(peer->memory + 2 * MIB), 42);
}

static void take_messages(struct member *member, uint64_t seed, int ready) {
    struct peer *peer = &member->peer;
    for (uint64_t id = 0; id < RECEIVES; id++)
        post_receive(peer, id, id * RECEIVE_BYTES, RECEIVE_BYTES);
    if (ready >= 0)
        pass(ready, 0);
    for (uint64_t id = 0; id < RECEIVES; id++) {
        CHECK_EQ(DONE(peer).wr_id, id);
        CHECK(has_pattern(peer->memory + id * RECEIVE_BYTES, RECEIVE_BYTES, seed + id));
    }
}

static void take_the_childs_messages(struct member *member, int link) {
    take_messages(member, RECEIVES, link);
}

// Runs of every length from one to seven, to each in turn.
CASE(an_xrc_target_serves_the_srqs_of_two_processes_in_order) {
    if (requester) {
        struct peer *peer = initiator();
        struct srq_card srqs[2];
        for (int to = 0; to < 2; to++)
            earn_channel_to(peer, srqs[to] = offered_srq());
        for (size_t sent[2] = {0}, run = 0; sent[0] + sent[1] < 2 * RECEIVES; run++) {
            for (size_t to = run % 2, left = run % 7 + 1; left != 0 && sent[to] < RECEIVES; left--) {
                const size_t index = to * RECEIVES + sent[to]++;
                fill_pattern(peer->memory + index * RECEIVE_BYTES, RECEIVE_BYTES, index);
                post_to(peer, srqs[to], IBV_WR_SEND, index * RECEIVE_BYTES, RECEIVE_BYTES, 0);
            }
        }
        for (int count = 0; count < 2 * RECEIVES; count++)
            DONE(peer);
        return;
    }
    const int file = domain_file();
    struct member *member = receiver(file);
    const struct child child = start_child(file, take_the_childs_messages);
    passed(child.link);
    offer_srq(card_of(member));
    offer_srq(child.card);
    take_messages(member, 0, -1);
    OK(outcome_of(child.pid));
}

static void create_target_and_leave(struct member *member, int link) {
    CHECK((member->peer.qp = new_target(member)));
    peer_to_init(&member->peer);
    pass(link, member->peer.qp->qp_num);
    passed(link);
}

CASE(an_xrc_target_outlives_its_creator_while_another_process_holds_it) {
    if (requester) {
        struct peer *peer = initiator();
        const struct srq_card srq = offered_srq();
        earn_channel_to(peer, srq);
        fill_pattern(peer->memory, KIB, 3);
        post_to(peer, srq, IBV_WR_RDMA_WRITE, 0, KIB, 0);
        DONE(peer);
        meet();
        meet();
        post_to(peer, srq, IBV_WR_RDMA_WRITE, 0, KIB, MIB);
        EXPECT(peer, IBV_WC_RETRY_EXC_ERR);
        meet();
        return;
    }
    const int file = domain_file();
    struct member *member = enter_domain(file);
    struct peer *peer = &member->peer;
    const struct child child = start_child(file, create_target_and_leave);
    const uint32_t number = passed(child.link);
    CHECK((peer->qp = open_target(member, number)));
    CHECK_EQ(state_of(peer), IBV_QPS_INIT);
    pass(child.link, 0);
    OK(outcome_of(child.pid));
    connect_xrc(peer);
    offer_srq(card_of(member));
    meet();
    CHECK(has_pattern(peer->memory, KIB, 3));
    OK(ibv_destroy_qp(peer->qp));
    // The router may not have seen the child go yet.
    for (struct ibv_qp *again; (again = open_target(member, number)) != NULL; usleep(1000))
        OK(ibv_destroy_qp(again));
    meet();
    meet();
    CHECK(is_filled(peer->memory + MIB, KIB, 0));
}

static void wait_for_parent(struct member *member, int link) {
    passed(link);
    OK(ibv_destroy_srq(member->peer.srq));
    pass(link, 0);
    passed(link);
}

CASE(an_xrc_srq_that_has_gone_fails_only_what_is_sent_to_it) {
    if (requester) {
        struct peer *peer = initiator();
        const struct srq_card going = offered_srq();
        const struct srq_card staying = offered_srq();
        earn_channel_to(peer, going);
        earn_channel_to(peer, staying);
        meet();
        meet();
        post_to(peer, staying, IBV_WR_RDMA_WRITE, 0, KIB, 0);
        post_to(peer, going, IBV_WR_RDMA_WRITE, 0, KIB, 0);
        DONE(peer);
        EXPECT(peer, IBV_WC_RETRY_EXC_ERR);
        meet();
        return;
    }
    const int file = domain_file();
    struct member *member = receiver(file);
    const struct child child = start_child(file, wait_for_parent);
    offer_srq(child.card);
    offer_srq(card_of(member));
    meet();
    pass(child.link, 0);
    passed(child.link);
    meet();
    meet();
    pass(child.link, 0);
    OK(outcome_of(child.pid));
}

static void stay(struct member *member, int link) {
    passed(link);
    CHECK(is_filled(member->peer.memory, KIB, 0));
}

CASE(an_xrc_target_reaches_no_srq_of_another_domain) {
    if (requester) {
        struct peer *peer = initiator();
        fill_pattern(peer->memory, KIB, 3);
        post_to(peer, offered_srq(), IBV_WR_RDMA_WRITE, 0, KIB, 0);
        EXPECT(peer, IBV_WC_RETRY_EXC_ERR);
        meet();
        return;
    }
    receiver(domain_file());
    const struct child child = start_child(domain_file(), stay);
    offer_srq(child.card);
    meet();
    pass(child.link, 0);
    OK(outcome_of(child.pid));
}

CASE(a_refused_xrc_request_fails_the_target_which_works_again_after_a_reset) {
    struct member *member = requester ? NULL : receiver(-1);
    struct peer *peer = member ? &member->peer : initiator();
    struct srq_card srq = member ? card_of(member) : (struct srq_card){0};
    trade(&srq, sizeof srq);
    if (requester)
        earn_channel_to(peer, srq);
    meet();
    if (!requester) {
        struct ibv_qp_attr only_reads = {.qp_access_flags = IBV_ACCESS_REMOTE_READ};
        OK(ibv_modify_qp(peer->qp, &only_reads, IBV_QP_ACCESS_FLAGS));
    }
    meet();
    if (requester) {
        fill_pattern(peer->memory, KIB, 5);
        post_to(peer, srq, IBV_WR_RDMA_WRITE, 0, KIB, 0);
        EXPECT(peer, IBV_WC_REM_INV_REQ_ERR);
    } else {
        expect_event(peer, IBV_EVENT_QP_FATAL);
        CHECK(state_of(peer) == IBV_QPS_ERR && is_filled(peer->memory, KIB, 0));
    }
    move_to(peer, IBV_QPS_RESET);
    connect_xrc(peer);
    if (requester) {
        post_to(peer, srq, IBV_WR_RDMA_WRITE, 0, KIB, 0);
        DONE(peer);
    }
    meet();
    CHECK(has_pattern(peer->memory, KIB, 5));
}

CASE(xrc_domains_open_and_close_as_the_kernels_do) {
    const int file = domain_file();
    struct ibv_context *other = open_first_device();
    CHECK(!open_domain(other, file, 0) && errno == EAGAIN);
    CHECK(!open_domain(other, 999, O_CREAT) && errno == EBADF);
    struct member *member = enter_domain(file);
    struct peer *peer = &member->peer;
    CHECK(!open_domain(other, file, O_CREAT | O_EXCL) && errno == EINVAL);
    struct ibv_xrcd *same = open_domain(other, file, 0);
    CHECK(same);
    OK(ibv_destroy_qp(peer->qp));
    CHECK((peer->qp = new_target(member)));
    CHECK(!open_target(member, peer->qp->qp_num ^ 1) && errno == EINVAL);
    struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND, NULL, 0);
    CHECK_EQ(ibv_post_send(peer->qp, &request, &(struct ibv_send_wr *){0}), EINVAL);
    CHECK_EQ(ibv_post_recv(peer->qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0}), EINVAL);
    CHECK_EQ(ibv_destroy_cq(peer->cq), EBUSY);
    OK(ibv_destroy_srq(peer->srq));
    CHECK_EQ(ibv_close_xrcd(member->xrcd), EBUSY);
    OK(ibv_destroy_qp(peer->qp));
    OK(ibv_close_xrcd(member->xrcd));
    OK(ibv_destroy_cq(peer->cq));
    OK(ibv_close_xrcd(same));
    CHECK(!open_domain(other, file, 0) && errno == EAGAIN);
}
