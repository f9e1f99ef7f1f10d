// usage: nccl-style send|receive
// Uses the device as NCCL's IB transport does for host memory, without linking libibverbs. Prints
// "card HEX" and reads the other end's HEX from standard input; NCCL trades them over a socket.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define CHECK(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition))

enum { SLOTS = 8, SLOT_BYTES = 1 << 19, MESSAGES = 64, PORT = 1 };

static _Noreturn void give_up(int line, const char *condition) {
    fprintf(stderr, "line %d: %s (errno %d)\n", line, condition, errno);
    _exit(1);
}

// clang-format off
#define SYMBOLS(X) \
    X(get_device_list, "1.1") X(free_device_list, "1.1") X(get_device_name, "1.1") X(open_device, "1.1") \
    X(close_device, "1.1") X(get_async_event, "1.1") X(ack_async_event, "1.1") X(query_device, "1.1") \
    X(query_port, "1.1") X(query_gid, "1.1") X(query_qp, "1.1") X(alloc_pd, "1.1") X(dealloc_pd, "1.1") \
    X(reg_mr, "1.1") X(dereg_mr, "1.1") X(create_cq, "1.1") X(destroy_cq, "1.1") X(create_qp, "1.1") \
    X(modify_qp, "1.1") X(destroy_qp, "1.1") X(fork_init, "1.1") X(event_type_str, "1.1") \
    X(reg_mr_iova2, "1.8") X(query_ece, "1.10") X(set_ece, "1.10") X(reg_dmabuf_mr, "1.12")
// clang-format on

#define DECLARE(name, version) __typeof__(ibv_##name) *(name);
static struct { SYMBOLS(DECLARE) } verbs;

static void load_library(void) {
    void *library = dlopen("libibverbs.so", RTLD_NOW);
    CHECK(library);
#define LOAD(name, version) CHECK((verbs.name = dlvsym(library, "ibv_" #name, "IBVERBS_" version)));
    SYMBOLS(LOAD)
}

// The receiver writes one of these into the sender's memory for each buffer that it has ready.
struct clear_to_send {
    _Alignas(64) uint64_t address;
    uint32_t rkey;
    uint32_t size;
    uint64_t sequence;
};

struct card {
    union ibv_gid gid;
    uint64_t fifo_address;
    uint32_t fifo_rkey;
    uint32_t qp_number;
};

// As in NCCL, the FIFO is a field of a structure whose other fields stay in use.
struct connection {
    struct ibv_context *context;
    struct ibv_port_attr port;
    int gid_index;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct clear_to_send fifo[SLOTS];
    struct ibv_mr *fifo_mr;
    struct ibv_mr *data_mr;
    struct card remote;
};

static atomic_int fatal_events;

static void *watch_events(void *context) {
    for (struct ibv_async_event event; verbs.get_async_event(context, &event) == 0; verbs.ack_async_event(&event)) {
        if (event.event_type != IBV_EVENT_COMM_EST) {
            fprintf(stderr, "event: %s\n", verbs.event_type_str(event.event_type));
            fatal_events++;
        }
    }
    return NULL;
}

// The first IPv4 GID of type RoCE v2. Every index must have a readable type.
static int choose_gid(const struct connection *connection, const char *name) {
    int chosen = -1;
    for (int index = connection->port.gid_tbl_len - 1; index >= 0; index--) {
        char path[PATH_MAX];
        char type[32] = "";
        snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/%d/gid_attrs/types/%d", name, PORT, index);
        FILE *file = fopen(path, "r");
        CHECK(file && fgets(type, sizeof type, file));
        fclose(file);
        union ibv_gid gid;
        CHECK(verbs.query_gid(connection->context, PORT, index, &gid) == 0);
        if (strncmp(type, "RoCE v2", 7) == 0 && memcmp(gid.raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0) {
            chosen = index;
        }
    }
    CHECK(chosen >= 0);
    return chosen;
}

static void open_device(struct connection *connection) {
    CHECK(verbs.fork_init() == 0);
    int count = 0;
    struct ibv_device **devices = verbs.get_device_list(&count);
    CHECK(count == 1 && (connection->context = verbs.open_device(devices[0])));
    verbs.free_device_list(devices);
    const char *name = verbs.get_device_name(connection->context->device);
    struct ibv_device_attr device;
    CHECK(verbs.query_device(connection->context, &device) == 0 && device.phys_port_cnt == 1);
    CHECK(verbs.query_port(connection->context, PORT, (struct _compat_ibv_port_attr *)&connection->port) == 0);
    CHECK(connection->port.state == IBV_PORT_ACTIVE && connection->port.link_layer == IBV_LINK_LAYER_ETHERNET);
    CHECK(connection->port.active_speed != 0 && connection->port.active_width != 0);
    char path[PATH_MAX];
    char resolved[PATH_MAX];
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/device", name);
    CHECK(realpath(path, resolved));
    connection->gid_index = choose_gid(connection, name);
    pthread_t watcher;
    CHECK(pthread_create(&watcher, NULL, watch_events, connection->context) == 0 && pthread_detach(watcher) == 0);
}

static void create_objects(struct connection *connection, void *data) {
    CHECK((connection->pd = verbs.alloc_pd(connection->context)));
    // Any other answer would make NCCL hand the device GPU memory.
    CHECK(!verbs.reg_dmabuf_mr(connection->pd, 0, 0, 0, -1, 0) && errno == EOPNOTSUPP);
    CHECK((connection->cq = verbs.create_cq(connection->context, 1024, connection, NULL, 0)));
    struct ibv_qp_init_attr wanted = {.send_cq = connection->cq,
                                      .recv_cq = connection->cq,
                                      .qp_type = IBV_QPT_RC,
                                      .cap = {512, 256, 1, 1, sizeof(struct clear_to_send)}};
    CHECK((connection->qp = verbs.create_qp(connection->pd, &wanted)));
    CHECK(verbs.query_ece(connection->qp, &(struct ibv_ece){0}) == EOPNOTSUPP);
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    CHECK((connection->fifo_mr = verbs.reg_mr(connection->pd, connection->fifo, sizeof connection->fifo, access)));
    CHECK((connection->data_mr = verbs.reg_mr_iova2(connection->pd, data, (size_t)SLOTS * SLOT_BYTES, (uintptr_t)data,
                                                    access | IBV_ACCESS_RELAXED_ORDERING)));
}

static void trade_cards(struct connection *connection) {
    struct card card = {.fifo_address = (uintptr_t)connection->fifo,
                        .fifo_rkey = connection->fifo_mr->rkey,
                        .qp_number = connection->qp->qp_num};
    CHECK(verbs.query_gid(connection->context, PORT, connection->gid_index, &card.gid) == 0);
    printf("card ");
    for (size_t at = 0; at < sizeof card; at++) {
        printf("%02x", ((uint8_t *)&card)[at]);
    }
    printf("\n");
    fflush(stdout);
    for (size_t at = 0; at < sizeof card; at++) {
        CHECK(scanf("%2hhx", (uint8_t *)&connection->remote + at) == 1);
    }
}

static void connect_qp(const struct connection *connection) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = PORT,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
        .path_mtu = connection->port.active_mtu,
        .dest_qp_num = connection->remote.qp_number,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 20,
        .retry_cnt = 7,
        .rnr_retry = 7,
        .max_rd_atomic = 1,
        .ah_attr = {.is_global = 1,
                    .port_num = PORT,
                    .grh = {.dgid = connection->remote.gid, .sgid_index = connection->gid_index, .hop_limit = 255}}};
    CHECK(verbs.modify_qp(connection->qp, &attr,
                          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
    attr.qp_state = IBV_QPS_RTR;
    CHECK(verbs.modify_qp(connection->qp, &attr,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
    attr.qp_state = IBV_QPS_RTS;
    CHECK(verbs.modify_qp(connection->qp, &attr,
                          IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                              IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

static struct ibv_wc next_completion(const struct connection *connection) {
    struct ibv_wc completion;
    int count;
    while ((count = ibv_poll_cq(connection->cq, 1, &completion)) == 0) {
    }
    CHECK(count == 1 && completion.status == IBV_WC_SUCCESS);
    return completion;
}

static uint32_t size_of(unsigned message) {
    return SLOT_BYTES >> message % 21;
} // Down to 0.

static uint8_t byte_of(unsigned message, uint32_t offset) {
    return (uint8_t)(message + offset + offset / 251);
}

static uint8_t *slot_of(const struct connection *connection, unsigned message) {
    return (uint8_t *)connection->data_mr->addr + (size_t)(message % SLOTS) * SLOT_BYTES;
}

// Large messages go as a plain write and an empty write with immediate, as with adaptive routing.
static void send_messages(const struct connection *connection) {
    for (unsigned message = 0; message < MESSAGES; message++) {
        const struct clear_to_send *ready = &connection->fifo[message % SLOTS];
        while (__atomic_load_n(&ready->sequence, __ATOMIC_ACQUIRE) != message + 1) {
            sched_yield();
        }
        const uint32_t size = size_of(message);
        CHECK(size <= ready->size);
        uint8_t *bytes = slot_of(connection, message);
        for (uint32_t at = 0; at < size; at++) {
            bytes[at] = byte_of(message, at);
        }
        struct ibv_sge range = {(uintptr_t)bytes, size, connection->data_mr->lkey};
        struct ibv_send_wr last = {.wr_id = message,
                                   .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                   .send_flags = IBV_SEND_SIGNALED,
                                   .imm_data = size,
                                   .wr.rdma = {ready->address, ready->rkey}};
        struct ibv_send_wr first = {
            .next = &last, .sg_list = &range, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr = last.wr};
        const bool is_split = size > 8192;
        if (!is_split && size > 0) {
            last.sg_list = &range;
            last.num_sge = 1;
        }
        struct ibv_send_wr *refused;
        CHECK(ibv_post_send(connection->qp, is_split ? &first : &last, &refused) == 0);
        CHECK(next_completion(connection).wr_id == message);
    }
}

static void offer_slot(struct connection *connection, unsigned message) {
    struct ibv_recv_wr receive = {.wr_id = message};
    struct ibv_recv_wr *refused_receive;
    CHECK(ibv_post_recv(connection->qp, &receive, &refused_receive) == 0);
    struct clear_to_send *ready = &connection->fifo[message % SLOTS];
    *ready = (struct clear_to_send){(uintptr_t)slot_of(connection, message), connection->data_mr->rkey, SLOT_BYTES,
                                    message + 1};
    struct ibv_sge range = {(uintptr_t)ready, sizeof *ready, connection->fifo_mr->lkey};
    struct ibv_send_wr write = {
        .sg_list = &range,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = (message % 2 ? IBV_SEND_INLINE : 0) | (message % SLOTS == 0 ? IBV_SEND_SIGNALED : 0),
        .wr.rdma = {connection->remote.fifo_address + message % SLOTS * sizeof *ready, connection->remote.fifo_rkey}};
    struct ibv_send_wr *refused;
    CHECK(ibv_post_send(connection->qp, &write, &refused) == 0);
}

static void receive_messages(struct connection *connection) {
    for (unsigned message = 0, offered = 0; message < MESSAGES;) {
        while (offered < MESSAGES && offered < message + SLOTS) {
            offer_slot(connection, offered++);
        }
        const struct ibv_wc completion = next_completion(connection);
        if (completion.opcode == IBV_WC_RDMA_WRITE) {
            continue;
        }
        CHECK(completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM && completion.wr_id == message);
        CHECK(completion.imm_data == size_of(message));
        for (uint32_t at = 0; at < completion.imm_data; at++) {
            CHECK(slot_of(connection, message)[at] == byte_of(message, at));
        }
        message++;
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    load_library();
    struct connection *connection = aligned_alloc(_Alignof(struct connection), sizeof *connection);
    *connection = (struct connection){0};
    open_device(connection);
    create_objects(connection, aligned_alloc(4096, (size_t)SLOTS * SLOT_BYTES));
    trade_cards(connection);
    connect_qp(connection);
    if (strcmp(argv[1], "send") == 0) {
        send_messages(connection);
    } else {
        receive_messages(connection);
    }
    printf("%d messages, %d fatal events\n", MESSAGES, fatal_events);
    fflush(stdout);
    // The other end may still be waiting for our acknowledgement.
    while (getchar() != EOF) {
    }
    CHECK(verbs.destroy_qp(connection->qp) == 0 && verbs.destroy_cq(connection->cq) == 0);
    CHECK(verbs.dereg_mr(connection->fifo_mr) == 0 && verbs.dereg_mr(connection->data_mr) == 0);
    CHECK(verbs.dealloc_pd(connection->pd) == 0);
    return 0;
}
