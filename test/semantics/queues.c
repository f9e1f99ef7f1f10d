// QP states, queue limits, completion queues and their events.
#include "harness.h"
#include <fcntl.h>

CASE(transitions_need_their_attributes_and_no_others) {
    static struct peer peer;
    peer_open(&peer, DEFAULTS, fresh_pages(4096), 4096);
    move_to(&peer, IBV_QPS_RESET);
    const int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    const struct {
        struct ibv_qp_attr attr;
        int mask;
    } refused[] = {
        {{.qp_state = IBV_QPS_RTR}, IBV_QP_STATE},
        {{.qp_state = IBV_QPS_RTS}, IBV_QP_STATE},
        {{.qp_state = IBV_QPS_INIT, .port_num = 1}, to_init & ~IBV_QP_PORT},
        {{.qp_state = IBV_QPS_INIT, .port_num = 1}, to_init | IBV_QP_QKEY},
        {{.qp_state = IBV_QPS_INIT, .port_num = 2}, to_init},
    };
    for (size_t index = 0; index < COUNT(refused); index++) {
        struct ibv_qp_attr attr = refused[index].attr;
        CHECK_EQ(ibv_modify_qp(peer.qp, &attr, refused[index].mask), EINVAL);
        CHECK_EQ(state_of(&peer), IBV_QPS_RESET);
    }
    peer_to_init(&peer);
    struct ibv_send_wr early = peer_request(&peer, IBV_WR_SEND, NULL, 0), *bad = NULL;
    CHECK(ibv_post_send(peer.qp, &early, &bad) == EINVAL && bad == &early);
    join(&peer);
    struct ibv_qp_attr attr;
    OK(ibv_query_qp(peer.qp, &attr, IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_TIMEOUT, &(struct ibv_qp_init_attr){0}));
    CHECK(attr.dest_qp_num == peer.remote.qp_number && attr.timeout == peer.options.timeout);
    OK(memcmp(&attr.ah_attr.grh.dgid, &peer.remote.gid, 16));
}

CASE(the_error_state_flushes_both_queues_in_order) {
    struct peer *peer = connected(DEFAULTS);
    if (!requester)
        return;
    for (uint64_t id = 0; id < 6; id++) {
        if (id == 3)
            move_to(peer, IBV_QPS_ERR);
        struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND, NULL, 0);
        request.wr_id = id;
        request.send_flags = 0;
        post_request(peer, request);
        post_receive(peer, 100 + id, 0, 10);
    }
    for (uint64_t next[2] = {0, 100}; next[0] + next[1] < 112;) {
        uint64_t id = EXPECT(peer, IBV_WC_WR_FLUSH_ERR).wr_id;
        CHECK_EQ(id, next[id >= 100]++);
    }
}

CASE(a_reset_qp_forgets_its_requests_and_connects_again) {
    struct peer *peer = connected(DEFAULTS);
    if (requester)
        post(peer, IBV_WR_SEND, 0, 10, 0), post_receive(peer, 1, 0, 100);
    if (!requester)
        meet();
    move_to(peer, IBV_QPS_RESET);
    if (requester)
        meet();
    peer_to_init(peer);
    post_receive(peer, 2, 0, 100);
    join(peer);
    post(peer, IBV_WR_SEND, 200, 20, 0);
    struct ibv_wc first = DONE(peer), second = DONE(peer), received = first.opcode == IBV_WC_RECV ? first : second;
    CHECK(received.wr_id == 2 && received.byte_len == 20);
    expect_silence(peer);
}

CASE(full_queues_and_long_lists_are_refused_at_the_post) {
    struct peer *peer = connected(OPTIONS(.depth = 4));
    if (!requester)
        return;
    struct ibv_qp_init_attr made;
    OK(ibv_query_qp(peer->qp, &(struct ibv_qp_attr){0}, IBV_QP_CAP, &made));
    static struct ibv_sge many[256];
    for (size_t index = 0; index < COUNT(many); index++)
        many[index] = peer_range(peer, 0, 1);
    struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND, many, 0), *bad_send = NULL;
    request.num_sge = (int)made.cap.max_send_sge + 1;
    CHECK(ibv_post_send(peer->qp, &request, &bad_send) != 0 && bad_send == &request);
    struct ibv_sge wide = peer_range(peer, 0, made.cap.max_inline_data + 1);
    request = peer_request(peer, IBV_WR_SEND, &wide, 0);
    request.send_flags |= IBV_SEND_INLINE;
    CHECK(ibv_post_send(peer->qp, &request, &bad_send) != 0);
    for (uint32_t index = 0; index < made.cap.max_send_wr; index++)
        post(peer, IBV_WR_SEND, 0, 1, 0);
    for (uint32_t index = 0; index < made.cap.max_recv_wr; index++)
        post_receive(peer, 0, 0, 1);
    request = peer_request(peer, IBV_WR_SEND, NULL, 0);
    CHECK_EQ(ibv_post_send(peer->qp, &request, &bad_send), ENOMEM);
    CHECK_EQ(ibv_post_recv(peer->qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0}), ENOMEM);
}

CASE(unsignaled_requests_complete_silently_and_free_their_slots) {
    struct peer *peer = connected(OPTIONS(.depth = 8));
    fill_pattern(peer->memory, requester ? 800 : 0, 5);
    for (uint64_t id = 0; requester && id < 800; id++) {
        struct ibv_sge range = peer_range(peer, id, 1);
        struct ibv_send_wr request = peer_request(peer, IBV_WR_RDMA_WRITE, &range, id);
        request.wr_id = id;
        request.send_flags = id % 8 == 7 ? IBV_SEND_SIGNALED : 0;
        post_request(peer, request);
        if (request.send_flags)
            CHECK_EQ(DONE(peer).wr_id, id);
    }
    meet();
    CHECK(has_pattern(peer->memory, 800, 5));
}

CASE(sq_sig_all_signals_every_request) {
    struct peer *peer = connected(OPTIONS(.signal_all = true));
    struct ibv_send_wr request = peer_request(peer, IBV_WR_RDMA_WRITE, NULL, 0);
    request.send_flags = 0;
    post_request(peer, request);
    DONE(peer);
}

CASE(objects_in_use_cannot_be_destroyed) {
    struct peer *peer = connected(OPTIONS(.with_srq = true, .with_channel = true));
    CHECK_EQ(ibv_dealloc_pd(peer->pd), EBUSY);
    CHECK_EQ(ibv_destroy_cq(peer->cq), EBUSY);
    CHECK_EQ(ibv_destroy_srq(peer->srq), EBUSY);
    CHECK_EQ(ibv_destroy_comp_channel(peer->channel), EBUSY);
    OK(ibv_destroy_qp(peer->qp));
    OK(ibv_destroy_srq(peer->srq));
    OK(ibv_destroy_cq(peer->cq));
    OK(ibv_destroy_comp_channel(peer->channel));
    OK(ibv_dereg_mr(peer->mr));
    OK(ibv_dealloc_pd(peer->pd));
    OK(ibv_close_device(peer->context));
}

CASE(an_overrun_cq_raises_an_event) {
    struct peer *peer = connected(OPTIONS(.cq_entries = 4));
    if (!requester)
        return;
    struct ibv_send_wr request = peer_request(peer, IBV_WR_RDMA_WRITE, NULL, 0);
    for (int count = 0; count < peer->cq->cqe + 8; count++)
        ibv_post_send(peer->qp, &request, &(struct ibv_send_wr *){0});
    expect_event(peer, IBV_EVENT_CQ_ERR);
}

// The responder gets one SEND, and has it in its CQ when this returns.
static void deliver(struct peer *peer, unsigned flags) {
    if (!requester)
        post_receive(peer, 0, 0, 0);
    meet();
    struct ibv_send_wr request = peer_request(peer, IBV_WR_SEND, NULL, 0);
    request.send_flags |= flags;
    if (requester)
        post_request(peer, request), DONE(peer);
    meet();
}

CASE(an_armed_cq_raises_one_event) {
    struct peer *peer = connected(OPTIONS(.with_channel = true));
    OK(fcntl(peer->channel->fd, F_SETFL, O_NONBLOCK));
    CHECK(ibv_get_cq_event(peer->channel, &(struct ibv_cq *){0}, &(void *){0}) == -1 && errno == EAGAIN);
    OK(fcntl(peer->context->async_fd, F_SETFL, O_NONBLOCK));
    CHECK(ibv_get_async_event(peer->context, &(struct ibv_async_event){0}) == -1 && errno == EAGAIN);
    OK(ibv_req_notify_cq(peer->cq, 0));
    deliver(peer, 0);
    take_cq_event(peer);
    deliver(peer, 0);
    CHECK(!readable(peer->channel->fd, 20));
}

// UCX arms, and then sleeps without polling again.
CASE(arming_a_cq_that_holds_a_completion_raises_its_event_once) {
    struct peer *peer = connected(OPTIONS(.with_channel = true));
    deliver(peer, 0);
    if (requester)
        return;
    OK(ibv_req_notify_cq(peer->cq, 0));
    take_cq_event(peer);
    OK(ibv_req_notify_cq(peer->cq, 0));
    CHECK(!readable(peer->channel->fd, 20));
    DONE(peer);
}

CASE(a_cq_armed_for_solicited_ignores_the_rest) {
    struct peer *peer = connected(OPTIONS(.with_channel = true));
    OK(ibv_req_notify_cq(peer->cq, 1));
    deliver(peer, 0);
    CHECK(!readable(peer->channel->fd, 20));
    deliver(peer, IBV_SEND_SOLICITED);
    if (!requester)
        take_cq_event(peer);
}

CASE(a_resized_cq_keeps_its_completions) {
    struct peer *peer = connected(OPTIONS(.cq_entries = 8));
    for (uint64_t id = 0; id < 60; id++) {
        if (id == 6)
            OK(ibv_resize_cq(peer->cq, 100));
        if (!requester)
            post_receive(peer, id, 0, 0);
        meet();
        if (requester)
            post(peer, IBV_WR_SEND, 0, 0, 0), DONE(peer);
        meet();
    }
    for (uint64_t id = 0; !requester && id < 60; id++)
        CHECK_EQ(DONE(peer).wr_id, id);
}

CASE(an_srq_serves_several_qps_and_raises_its_events) {
    struct peer *peers[2] = {connected(OPTIONS(.with_srq = true))};
    join(peers[1] = sibling(peers[0]));
    for (uint64_t id = 0; id < 6; id++)
        post_receive(peers[0], id, id * 8, 8);
    OK(ibv_modify_srq(peers[0]->srq, &(struct ibv_srq_attr){.srq_limit = 3}, IBV_SRQ_LIMIT));
    for (uint64_t id = 0; id < 5; id++) {
        struct peer *peer = peers[id % 2];
        if (id == 3)
            CHECK(!readable(peer->context->async_fd, 0));
        meet();
        if (requester)
            post(peer, IBV_WR_SEND, 0, 8, 0);
        struct ibv_wc completion = DONE(peer);
        CHECK(completion.qp_num == peer->qp->qp_num && (requester || completion.wr_id == id));
    }
    meet();
    if (requester)
        return;
    expect_event(peers[0], IBV_EVENT_SRQ_LIMIT_REACHED);
    move_to(peers[0], IBV_QPS_ERR);
    expect_event(peers[0], IBV_EVENT_QP_LAST_WQE_REACHED);
    expect_silence(peers[0]);
}

CASE(an_srq_grows) {
    struct peer *peer = connected(OPTIONS(.with_srq = true, .depth = 4));
    for (uint64_t id = 0; !requester && id < 50; id++) {
        if (id == 3)
            OK(ibv_modify_srq(peer->srq, &(struct ibv_srq_attr){.max_wr = 50}, IBV_SRQ_MAX_WR));
        post_receive(peer, id, 0, 8);
    }
    for (uint64_t id = 0; id < 50; id++) {
        if (requester)
            post(peer, IBV_WR_SEND, 0, 8, 0);
        CHECK_EQ(DONE(peer).wr_id, requester ? 0 : id);
    }
}

CASE(sqd_holds_requests_back_until_rts) {
    struct peer *peer = connected(DEFAULTS);
    if (!requester)
        return;
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    OK(ibv_modify_qp(peer->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    expect_event(peer, IBV_EVENT_SQ_DRAINED);
    post(peer, IBV_WR_RDMA_WRITE, 0, 8, 0);
    expect_silence(peer);
    move_to(peer, IBV_QPS_RTS);
    DONE(peer);
}

CASE(an_extended_cq_gives_fields_and_rising_timestamps) {
    static struct peer peer;
    peer_open(&peer, DEFAULTS, fresh_pages(4096), 4096);
    struct ibv_cq_init_attr_ex wanted = {.cqe = 16,
                                         .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    struct ibv_cq_ex *cq = ibv_create_cq_ex(peer.context, &wanted);
    CHECK(cq);
    peer.cq = ibv_cq_ex_to_cq(cq);
    peer_new_qp(&peer);
    join(&peer);
    for (uint64_t id = 1, last = 0; id <= 3; id++) {
        if (requester)
            post(&peer, IBV_WR_SEND, 0, id, 0);
        else
            post_receive(&peer, id, 0, 8);
        int result;
        while ((result = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) == ENOENT) {
        }
        CHECK(result == 0 && cq->status == IBV_WC_SUCCESS && ibv_wc_read_qp_num(cq) == peer.qp->qp_num);
        CHECK(requester || (cq->wr_id == id && ibv_wc_read_byte_len(cq) == id));
        CHECK(ibv_wc_read_completion_ts(cq) > last);
        last = ibv_wc_read_completion_ts(cq);
        ibv_end_poll(cq);
        meet();
    }
}
