// The least of an NVMe over Fabrics host: connects over RDMA, and writes one 4 KiB block of namespace 1 to its output.
// usage: nvme-read ADDRESS PORT SUBSYSTEM BLOCK
#include "peer.h"
#include <rdma/rdma_verbs.h>
#include <stdio.h>

enum { FABRICS = 0x7f, PROPERTY_SET = 0, CONNECT = 1, READ = 2, USES_SGL = 0x40, KEYED_DATA = 0x40 };
enum { DEPTH = 32, BLOCK_BYTES = 4096, CONNECT_BYTES = 1024, CONFIGURATION = 0x14, ANY_CONTROLLER = 0xffff };

// All fields are little-endian, as this processor is.
struct __attribute__((packed)) command {
    uint8_t opcode, flags;
    uint16_t id;
    uint32_t namespace_or_type;
    uint8_t unused[16];
    uint64_t address;
    uint64_t length : 24, key : 32, descriptor : 8;
    uint32_t words[6];
};

static struct {
    uint8_t data[BLOCK_BYTES];
    struct command command;
    struct {
        uint16_t result, unused[6], status;
    } response;
} memory;

struct queue {
    struct rdma_cm_id *id;
    struct ibv_mr *mr;
};

static uint16_t run(struct queue queue, struct command command, uint32_t length) {
    struct ibv_wc completion;
    command.flags = USES_SGL;
    command.descriptor = KEYED_DATA;
    command.address = (uintptr_t)memory.data;
    command.length = length;
    command.key = queue.mr->rkey;
    memory.command = command;
    OK(rdma_post_recv(queue.id, NULL, &memory.response, sizeof memory.response, queue.mr));
    OK(rdma_post_send(queue.id, NULL, &memory.command, sizeof command, queue.mr, IBV_SEND_SIGNALED));
    CHECK_EQ(rdma_get_send_comp(queue.id, &completion), 1);
    OK(completion.status);
    CHECK_EQ(rdma_get_recv_comp(queue.id, &completion), 1);
    OK(completion.status);
    CHECK_EQ(memory.response.status >> 1, 0);
    return memory.response.result;
}

static struct queue open_queue(char **argv, uint16_t number, uint16_t *controller) {
    struct rdma_addrinfo *target;
    struct queue queue;
    OK(rdma_getaddrinfo(argv[1], argv[2], &(struct rdma_addrinfo){.ai_port_space = RDMA_PS_TCP}, &target));
    OK(rdma_create_ep(&queue.id, target, NULL, &(struct ibv_qp_init_attr){.cap = {2, 2, 1, 1, 0}}));
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    CHECK((queue.mr = ibv_reg_mr(queue.id->pd, &memory, sizeof memory, access)));
    const uint16_t greeting[16] = {0, number, DEPTH, DEPTH - 1, number ? *controller : 0};
    OK(rdma_connect(queue.id, &(struct rdma_conn_param){greeting, sizeof greeting, .responder_resources = 4,
                                                        .retry_count = 7, .rnr_retry_count = 7}));
    memset(memory.data, 0, CONNECT_BYTES);
    memory.data[0] = 1; // of the host's id
    memcpy(memory.data + 16, controller, sizeof *controller);
    snprintf((char *)memory.data + 256, 256, "%s", argv[3]);
    snprintf((char *)memory.data + 512, 256, "nqn.2026-01.dev.verbway:host");
    const struct command connect = {FABRICS, .namespace_or_type = CONNECT, .words = {number << 16, DEPTH - 1}};
    *controller = run(queue, connect, CONNECT_BYTES);
    return queue;
}

int main(int argc, char **argv) {
    CHECK(argc == 5);
    uint16_t controller = ANY_CONTROLLER;
    const struct queue admin = open_queue(argv, 0, &controller);
    // Enabled, with entries of 64 and 16 bytes.
    const uint32_t enabled = 1 | 6 << 16 | 4 << 20;
    run(admin, (struct command){FABRICS, .namespace_or_type = PROPERTY_SET, .words = {0, CONFIGURATION, enabled}}, 0);
    const struct queue io = open_queue(argv, 1, &controller);
    run(io, (struct command){READ, .namespace_or_type = 1, .words = {strtoul(argv[4], NULL, 10)}}, BLOCK_BYTES);
    CHECK_EQ(fwrite(memory.data, 1, BLOCK_BYTES, stdout), BLOCK_BYTES);
    return 0;
}
