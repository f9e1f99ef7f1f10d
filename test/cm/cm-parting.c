// cm-parting PORT ROUNDS [ADDRESS]: the receiver, or with an address the sender.
// The receiver parts as soon as it has a round's last message. The sender hears of that first, flushes its QP, and only
// then looks at the completion, which must be a success. The receiver exits after the last round.
#include <rdma/rdma_verbs.h>
#include <unistd.h>

#include "must.h"

enum { MESSAGES = 4 };

static uint32_t rounds;

static void send_round(struct rdma_addrinfo *address, struct ibv_qp_init_attr sizes, uint32_t round) {
    struct rdma_cm_id *id = NULL;
    struct rdma_cm_event *event = NULL;
    struct ibv_wc completion;
    MUST(rdma_create_ep(&id, address, NULL, &sizes) == 0 && rdma_connect(id, NULL) == 0);
    for (int message = 1; message <= MESSAGES; message++) {
        MUST(rdma_post_send(id, NULL, &round, sizeof round, NULL, IBV_SEND_INLINE) == 0);
        if (message == MESSAGES) {
            MUST(rdma_get_cm_event(id->channel, &event) == 0 && event->event == RDMA_CM_EVENT_DISCONNECTED);
            MUST(rdma_ack_cm_event(event) == 0 && rdma_disconnect(id) == 0);
        }
        MUST(rdma_get_send_comp(id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
    }
    rdma_destroy_ep(id);
}

static void receive_round(struct rdma_cm_id *listener, uint32_t round) {
    static uint32_t inbox[MESSAGES];
    struct rdma_cm_id *id = NULL;
    struct ibv_mr *mr = NULL;
    struct ibv_wc completion;
    MUST(rdma_get_request(listener, &id) == 0 && (mr = rdma_reg_msgs(id, inbox, sizeof inbox)));
    for (int message = 0; message < MESSAGES; message++)
        MUST(rdma_post_recv(id, NULL, &inbox[message], sizeof round, mr) == 0);
    MUST(rdma_accept(id, NULL) == 0);
    for (int message = 0; message < MESSAGES; message++)
        MUST(rdma_get_recv_comp(id, &completion) == 1 && !completion.status && inbox[message] == round);
    if (round == rounds)
        _exit(0);
    MUST(round % 2 || rdma_disconnect(id) == 0);
    rdma_destroy_ep(id);
    MUST(rdma_dereg_mr(mr) == 0);
}

int main(int argc, char **argv) {
    MUST(argc == 3 || argc == 4);
    rounds = strtoul(argv[2], NULL, 10);
    const char *peer = argv[3];
    const struct rdma_addrinfo hints = {.ai_flags = peer ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP};
    struct ibv_qp_init_attr sizes = {.cap = {1, MESSAGES, 1, 1, sizeof(uint32_t)}, .sq_sig_all = 1};
    struct rdma_addrinfo *address = NULL;
    struct rdma_cm_id *listener = NULL;
    MUST(rdma_getaddrinfo(peer ? peer : "0.0.0.0", argv[1], &hints, &address) == 0);
    if (!peer) {
        MUST(rdma_create_ep(&listener, address, NULL, &sizes) == 0 && rdma_listen(listener, 1) == 0);
        MUST(puts("listening") > 0 && fflush(stdout) == 0);
    }
    for (uint32_t round = 1; round <= rounds; round++) {
        if (listener)
            receive_round(listener, round);
        else
            send_round(address, sizes, round);
    }
    return 0;
}
