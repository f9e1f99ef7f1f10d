// Writes to itself through a connected QP and checks the bytes, with a second thread reading them.
// The tests build it with each sanitizer.
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 100000 };

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(2)))

static void connect_to_itself(struct ibv_qp *qp) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .port_num = 1,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                               .path_mtu = IBV_MTU_1024,
                               .dest_qp_num = qp->qp_num,
                               .timeout = 20,
                               .retry_cnt = 7,
                               .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1}};
    CHECK(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                             IBV_QP_MAX_QP_RD_ATOMIC));
}

static void *check_copy(void *buffer) {
    CHECK(memcmp(buffer, (char *)buffer + SIZE, SIZE) == 0);
    return NULL;
}

int main(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    CHECK(context);
    char *buffer = calloc(2, SIZE);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
    CHECK(buffer && pd && cq);
    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, 2UL * SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    struct ibv_qp_init_attr shape = {
        .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = {1, 1, 1, 1, 0}};
    struct ibv_qp *qp = ibv_create_qp(pd, &shape);
    CHECK(mr && qp);
    connect_to_itself(qp);

    for (int round = 0; round < 5; round++) {
        for (int i = 0; i < SIZE; i++)
            buffer[i] = (char)(i * 7 + round);
        struct ibv_sge source = {(uintptr_t)buffer, SIZE, mr->lkey};
        struct ibv_send_wr request = {.sg_list = &source,
                                      .num_sge = 1,
                                      .opcode = IBV_WR_RDMA_WRITE,
                                      .wr.rdma = {(uintptr_t)buffer + SIZE, mr->rkey}};
        struct ibv_send_wr *refused;
        CHECK(!ibv_post_send(qp, &request, &refused));
        struct ibv_wc completion;
        while (ibv_poll_cq(cq, 1, &completion) == 0) {
        }
        CHECK(completion.status == IBV_WC_SUCCESS);
        pthread_t reader;
        CHECK(!pthread_create(&reader, NULL, check_copy, buffer) && !pthread_join(reader, NULL));
    }
    CHECK(!ibv_destroy_qp(qp) && !ibv_dereg_mr(mr) && !ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd));
    printf("%s copied the bytes\n", ibv_get_device_name(devices[0]));
    CHECK(!ibv_close_device(context));
    ibv_free_device_list(devices);
    free(buffer);
    return 0;
}
