// cm-churn serve PORT | cm-churn connect PORT ADDRESS CYCLES
// A cycle connects, writes its number to the server, reads it back and disconnects. Every tenth
// ends instead with its process killed, at a step that varies.
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"

enum { CYCLES_PER_PROCESS = 10, PROCESSES_AT_ONCE = 4, CELLS = 4096 };
enum step { BEFORE_ANSWER, BEFORE_WRITE, DURING_WRITE, BEFORE_DISCONNECT, STEP_COUNT };

struct window {
    uint64_t address;
    uint32_t key;
};

static uint64_t cells[CELLS];
static struct rdma_event_channel *channel;
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;
static struct ibv_mr *mr;

static void create_qp(struct rdma_cm_id *id) {
    if (!cq) {
        const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
        MUST(completions = ibv_create_comp_channel(id->verbs));
        MUST(cq = ibv_create_cq(id->verbs, 16, NULL, completions, 0));
        MUST(mr = ibv_reg_mr(id->pd, cells, sizeof cells, access));
    }
    struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .cap = {2, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    MUST(rdma_create_qp(id, NULL, &attr) == 0);
}

static struct rdma_addrinfo *look_up(const char *address, const char *port) {
    const struct rdma_addrinfo hints = {.ai_flags = address ? 0 : RAI_PASSIVE, .ai_family = AF_INET};
    struct rdma_addrinfo *info = NULL;
    MUST(rdma_getaddrinfo(address, port, &hints, &info) == 0);
    return info;
}

static void serve(const char *port) {
    struct rdma_cm_id *listener = NULL;
    MUST(channel = rdma_create_event_channel());
    MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_bind_addr(listener, look_up(NULL, port)->ai_src_addr) == 0 && rdma_listen(listener, 0) == 0);
    MUST(puts("listening") > 0 && fflush(stdout) == 0);
    for (;;) {
        struct rdma_cm_event *event = NULL;
        MUST(rdma_get_cm_event(channel, &event) == 0);
        struct rdma_cm_id *id = event->id;
        const enum rdma_cm_event_type type = event->event;
        rdma_ack_cm_event(event);
        if (type == RDMA_CM_EVENT_ESTABLISHED)
            continue;
        MUST(id != listener);
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            create_qp(id);
            const struct window window = {(uintptr_t)cells, mr->rkey};
            struct rdma_conn_param answer = {
                .private_data = &window, .private_data_len = sizeof window, .responder_resources = 1};
            if (rdma_accept(id, &answer) == 0)
                continue;
        }
        rdma_destroy_ep(id);
    }
}

static struct window await(enum rdma_cm_event_type type) {
    struct rdma_cm_event *event = NULL;
    struct window window = {0};
    MUST(rdma_get_cm_event(channel, &event) == 0);
    if (event->event != type)
        (void)fprintf(stderr, "%s, status %d\n", rdma_event_str(event->event), event->status);
    MUST(event->event == type);
    if (event->param.conn.private_data)
        memcpy(&window, event->param.conn.private_data, sizeof window);
    rdma_ack_cm_event(event);
    return window;
}

static void cycle(struct sockaddr *server, uint64_t number, enum step fatal_step) {
#define STEP(step)                                                                                                     \
    if (fatal_step == (step))                                                                                          \
    (void)raise(SIGKILL)
    struct rdma_cm_id *id = NULL;
    MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0 && rdma_resolve_addr(id, NULL, server, 3000) == 0);
    await(RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(id, 3000) == 0);
    await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_qp(id);
    MUST(rdma_connect(id, NULL) == 0);
    STEP(BEFORE_ANSWER);
    const struct window window = await(RDMA_CM_EVENT_ESTABLISHED);
    STEP(BEFORE_WRITE);

    const uint64_t cell = window.address + (number % CELLS * sizeof number);
    cells[0] = number + 1;
    MUST(ibv_req_notify_cq(cq, 0) == 0);
    MUST(rdma_post_write(id, NULL, &cells[0], sizeof number, mr, 0, cell, window.key) == 0);
    STEP(DURING_WRITE);
    MUST(rdma_post_read(id, NULL, &cells[1], sizeof number, mr, IBV_SEND_SIGNALED, cell, window.key) == 0);
    struct ibv_wc completion;
    void *context = NULL;
    MUST(ibv_get_cq_event(completions, &cq, &context) == 0 && ibv_poll_cq(cq, 1, &completion) == 1);
    MUST(completion.status == IBV_WC_SUCCESS && cells[1] == number + 1);
    STEP(BEFORE_DISCONNECT);
    MUST(rdma_disconnect(id) == 0);
    await(RDMA_CM_EVENT_DISCONNECTED);
    rdma_destroy_ep(id);
}

static void reap(void) {
    int status = 0;
    MUST(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void connect_repeatedly(struct sockaddr *server, long cycles) {
    const long processes = cycles / CYCLES_PER_PROCESS;
    for (long process = 0; process < processes + PROCESSES_AT_ONCE; process++) {
        if (process >= PROCESSES_AT_ONCE)
            reap();
        if (process >= processes || fork() != 0)
            continue;
        MUST(channel = rdma_create_event_channel());
        for (int index = 1; index <= CYCLES_PER_PROCESS; index++) {
            const long fatal_step = index == CYCLES_PER_PROCESS ? process % STEP_COUNT : STEP_COUNT;
            cycle(server, (process * CYCLES_PER_PROCESS) + index, (enum step)fatal_step);
        }
        _exit(1);
    }
    printf("%ld cycles, %ld killed\n", processes * CYCLES_PER_PROCESS, processes);
}

int main(int argc, char **argv) {
    MUST(argc == 3 || argc == 5);
    if (argc == 3)
        serve(argv[2]);
    connect_repeatedly(look_up(argv[3], argv[2])->ai_dst_addr, strtol(argv[4], NULL, 10));
    return 0;
}
