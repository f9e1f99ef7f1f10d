// usage: library-cases CASE
// What the library does on its own account. Prints "ready" where the test must then act.
#include "loopback.h"
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static void announce(void) {
    puts("ready");
    fflush(stdout);
}

static void *await_completion_event(void *channel) {
    struct ibv_cq *cq;
    void *owner;
    CHECK_EQ(ibv_get_cq_event(channel, &cq, &owner), -1);
    return NULL;
}

static void close_peer(const struct peer *peer) {
    CHECK_EQ(ibv_destroy_cq(peer->cq), EBUSY);
    OK(ibv_destroy_qp(peer->qp));
    OK(ibv_destroy_cq(peer->cq));
    OK(ibv_destroy_comp_channel(peer->channel));
    OK(ibv_dereg_mr(peer->mr));
    OK(ibv_dealloc_pd(peer->pd));
    OK(ibv_close_device(peer->context));
}

static void dead_router(void) {
    connect_loopback((struct peer_options){.with_channel = true});
    OK(ibv_req_notify_cq(far.cq, 0));
    pthread_t waiter;
    OK(pthread_create(&waiter, NULL, await_completion_event, far.channel));
    announce();
    await_event(&near, IBV_EVENT_DEVICE_FATAL);
    await_event(&far, IBV_EVENT_DEVICE_FATAL);
    OK(pthread_join(waiter, NULL));
    struct ibv_send_wr request = peer_request(&near, IBV_WR_SEND, NULL, 0);
    struct ibv_send_wr *refused = NULL;
    CHECK(ibv_post_send(near.qp, &request, &refused) == EIO && refused == &request);
    CHECK(ibv_poll_cq(near.cq, 1, &(struct ibv_wc){0}) < 0);
    CHECK(!ibv_alloc_pd(near.context) && errno == EIO);
    CHECK_EQ(ibv_get_async_event(near.context, &(struct ibv_async_event){0}), -1);
    close_peer(&near);
    close_peer(&far);
    CHECK(!ibv_get_device_list(NULL) && errno == ENODEV);
}

static void mistakes(void) {
    peer_open(&near, (struct peer_options){0}, malloc(LOOPBACK_BYTES), LOOPBACK_BYTES);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = near.qp->qp_num, .ah_attr.port_num = 1};
    CHECK_EQ(ibv_modify_qp(near.qp, &attr,
                           IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
             EINVAL);
    CHECK(!ibv_reg_mr(near.pd, (void *)4096, 10, 0) && errno == EFAULT);
    struct ibv_send_wr request = peer_request(&near, IBV_WR_SEND, NULL, 0);
    for (int i = 0; i < 1000; i++) {
        struct ibv_send_wr *refused;
        CHECK_EQ(ibv_post_send(near.qp, &request, &refused), EINVAL);
    }
}

static void build_writes(struct ibv_qp_ex *qp, unsigned count, size_t last_length) {
    ibv_wr_start(qp);
    for (unsigned i = 0; i < count; i++) {
        qp->wr_id = count;
        qp->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_rdma_write(qp, near.remote.rkey, near.remote.address + (count == 1 ? 0 : 4096));
        ibv_wr_set_inline_data(qp, near.memory, i + 1 == count ? last_length : 8);
    }
}

static void whole_batches(void) {
    connect_loopback((struct peer_options){.depth = 4, .send_ops = IBV_QP_EX_WITH_RDMA_WRITE});
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(near.qp);
    build_writes(qp, 2, 8);
    ibv_wr_abort(qp);
    build_writes(qp, 3, 2000);
    CHECK_EQ(ibv_wr_complete(qp), EINVAL);
    build_writes(qp, 1000, 8);
    CHECK_EQ(ibv_wr_complete(qp), ENOMEM);
    CHECK(has_pattern(far.memory, LOOPBACK_BYTES, 2));
    build_writes(qp, 1, 8);
    OK(ibv_wr_complete(qp));
    CHECK_EQ(succeeded(&near).wr_id, 1);
    CHECK(has_pattern(far.memory, 8, 1));
}

// A small payload rides in its request, which is right only where an SGE's address is a pointer.
static void translated_source(void) {
    connect_loopback((struct peer_options){0});
    uint8_t *decoy = memset(aligned_alloc(4096, 4096), 0, 4096);
    const struct ibv_mr *mr = ibv_reg_mr_iova(near.pd, near.memory, 64, (uintptr_t)decoy, 0);
    CHECK(mr);
    post_request(&near, peer_request(&near, IBV_WR_RDMA_WRITE, &(struct ibv_sge){(uintptr_t)decoy, 64, mr->lkey}, 0));
    succeeded(&near);
    CHECK(has_pattern(far.memory, 64, 1));
}

// Opening takes several descriptors, and must survive running out at each of them.
static void few_descriptors(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct rlimit usual;
    CHECK(devices && getrlimit(RLIMIT_NOFILE, &usual) == 0);
    const struct ibv_context *context = NULL;
    for (rlim_t limit = 3; !context; limit++) {
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, usual.rlim_max}));
        context = ibv_open_device(devices[0]);
        CHECK(context || errno == EMFILE);
    }
    OK(setrlimit(RLIMIT_NOFILE, &usual));
    whole_batches();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"dead-router", dead_router},
                 {"few-descriptors", few_descriptors},
                 {"mistakes", mistakes},
                 {"whole-batches", whole_batches},
                 {"translated-source", translated_source}};
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            puts("ok");
            return 0;
        }
    }
    FAIL("no such case");
}
