// What only rsockets have, and their protocol as a foreign peer sees it.
#include <dirent.h>
#include <netinet/tcp.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>

#include "cases.h"

static void synchronize(int from, int to) {
    MUST(rsend(from, "x", 1, 0) == 1 && rrecv(to, &(char){0}, 1, 0) == 1);
}

CASE(mapped_buffers_take_writes_at_their_offsets) {
    enum { FIRST = 1500000, SECOND = 1000, OFFSET = 4096 };
    static uint8_t source[FIRST + SECOND + 1];
    static uint8_t first[FIRST];
    static uint8_t second[SECOND];
    const struct pair pair = connected_pair(0);
    FAILS(riowrite(pair.active, source, 1, OFFSET, 0), EINVAL);
    FAILS(riomap(pair.passive, first, FIRST, PROT_READ, 0, 0), EINVAL);
    MUST(riomap(pair.passive, first, FIRST, PROT_WRITE, 0, OFFSET) == OFFSET);
    MUST(riomap(pair.passive, second, SECOND, PROT_WRITE, 0, OFFSET + FIRST) == OFFSET + FIRST);
    MUST(riomap(pair.active, source, sizeof source, PROT_NONE, 0, -1) == (off_t)source);
    synchronize(pair.passive, pair.active);
    fill(source, sizeof source, 0);
    MUST(riowrite(pair.active, source, sizeof source, OFFSET, 0) == FIRST + SECOND);
    synchronize(pair.active, pair.passive);
    check(first, FIRST, 0);
    check(second, SECOND, FIRST);

    // More often than there are credits, or places in the table.
    MUST(riounmap(pair.passive, first, FIRST) == 0);
    FAILS(riounmap(pair.passive, first, FIRST), EINVAL);
    for (int round = 0; round < 1000; round++) {
        MUST(riomap(pair.passive, first + round, 1, PROT_WRITE, 0, OFFSET) == OFFSET);
        synchronize(pair.passive, pair.active);
        MUST(riowrite(pair.active, source + 7 + round, 1, OFFSET, 0) == 1);
        synchronize(pair.active, pair.passive);
        MUST(riounmap(pair.passive, first + round, 1) == 0);
    }
    check(first, 1000, 7);
}

CASE(queue_sizes_are_fixed_by_connecting) {
    union address address = own_ipv4;
    const int listener = listening(&address, 1);
    const int fd = rsocket(AF_INET, SOCK_STREAM, 0);
    for (int name = RDMA_SQSIZE; name <= RDMA_IOMAPSIZE; name++) {
        set_number(fd, SOL_RDMA, name, 1);
        set_number(listener, SOL_RDMA, name, name == RDMA_IOMAPSIZE ? 200 : 1);
    }
    MUST(rconnect(fd, &address.any, sizeof address) == 0);
    const int accepted = raccept(listener, NULL, NULL);
    MUST(number_of(fd, SOL_RDMA, RDMA_RQSIZE) == 16 && number_of(accepted, SOL_RDMA, RDMA_IOMAPSIZE) == 256);
    FAILS(rsetsockopt(fd, SOL_RDMA, RDMA_SQSIZE, &(int){64}, sizeof(int)), EINVAL);
    static uint8_t bytes[257];
    MUST(riomap(accepted, bytes, 1, PROT_WRITE, 0, 0) == 0);
    FAILS(riomap(accepted, bytes + 1, 1, PROT_WRITE, 0, 1), ENOMEM);
    for (int index = 0; index < 256; index++)
        MUST(riomap(fd, bytes + index, 1, PROT_WRITE, 0, index) == index);
    FAILS(riomap(fd, bytes + 256, 1, PROT_WRITE, 0, 256), ENOMEM);
    // The byte waits behind the offers, which wait for credit.
    while (rsend(fd, "x", 1, MSG_DONTWAIT) != 1)
        MUST(errno == EAGAIN && events_of(accepted, POLLIN, 1) == 0);
    MUST(rrecv(accepted, bytes, 1, 0) == 1 && riowrite(accepted, "z", 1, 255, 0) == 1);
    synchronize(accepted, fd);
    MUST(bytes[255] == 'z');
    struct ibv_path_data route;
    MUST(rgetsockopt(fd, SOL_RDMA, RDMA_ROUTE, &route, &(socklen_t){sizeof route}) == 0);
    MUST(memcmp(route.path.dgid.raw + 12, &own_ipv4.ipv4.sin_addr, 4) == 0);
}

CASE(a_killed_peer_is_a_reset) {
    union address address = own_ipv4;
    const int listener = listening(&address, 1);
    const pid_t child = fork();
    if (child == 0) {
        FAILS(raccept(listener, NULL, NULL), EBADF);
        MUST(rsend(connected(SOCK_STREAM, &address), "xy", 2, 0) == 2);
        pause();
    }
    const int fd = raccept(listener, NULL, NULL);
    char byte = 0;
    MUST(rrecv(fd, &byte, 1, 0) == 1 && kill(child, SIGKILL) == 0 &&
         events_of(fd, 0, PATIENCE_MS) == (POLLERR | POLLHUP));
    MUST(rrecv(fd, &byte, 1, 0) == 1 && byte == 'y');
    FAILS(rrecv(fd, &byte, 1, 0), ECONNRESET);
}

static int count_descriptors(void) {
    DIR *listing = opendir("/proc/self/fd");
    int count = 0;
    MUST(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

CASE(closing_gives_everything_back) {
    int first_count = 0;
    for (int round = 0; round < 40; round++) {
        union address address = own_ipv4;
        const int listener = listening(&address, 1);
        const int unaccepted = connected(SOCK_STREAM, &address);
        const int abandoned = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        FAILS(rconnect(abandoned, &address.any, sizeof address), EINPROGRESS);
        usleep(50 * round);
        MUST(rclose(abandoned) == 0 && rclose(listener) == 0);
        FAILS(rrecv(unaccepted, &(char){0}, 1, 0), ECONNRESET);
        MUST(rclose(unaccepted) == 0);
        first_count = round == 0 ? count_descriptors() : first_count;
    }
    // A direct channel and this thread's eventfd may have come meanwhile.
    MUST(count_descriptors() <= first_count + 3);
}

// Written from the protocol's description, and not with the library's header.
struct foreign_peer {
    struct rdma_cm_id *id;
    int fd;
    uint8_t memory[4096]; // A table of two slots, and from 64 on a buffer.
    uint8_t answer[40];
};

static void put_big(uint8_t *at, uint64_t value, int bytes) {
    for (int index = 0; index < bytes; index++)
        at[index] = (uint8_t)(value >> (8 * (bytes - 1 - index)));
}

static uint64_t get_big(const uint8_t *at, int bytes) {
    uint64_t value = 0;
    for (int index = 0; index < bytes; index++)
        value = value << 8 | at[index];
    return value;
}

// It says that it is big-endian.
static int dial(struct foreign_peer *peer, uint8_t version) {
    union address address = own_ipv4;
    const int listener = listening(&address, 1);
    set_number(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_number(listener, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    struct rdma_addrinfo info = {.ai_qp_type = IBV_QPT_RC,
                                 .ai_port_space = RDMA_PS_TCP,
                                 .ai_dst_addr = &address.any,
                                 .ai_dst_len = sizeof address};
    MUST(rdma_create_ep(&peer->id, &info, NULL, &(struct ibv_qp_init_attr){.cap = {8, 8, 1, 1, 64}}) == 0);
    const struct ibv_mr *mr = rdma_reg_write(peer->id, peer->memory, sizeof peer->memory);
    MUST(mr);
    for (int index = 0; index < 8; index++)
        MUST(rdma_post_recvv(peer->id, NULL, NULL, 0) == 0);
    uint8_t greeting[40] = {version, 1, 0, 8};
    for (int span = 0; span < 2; span++) {
        put_big(greeting + 8 + (16 * span), (uintptr_t)peer->memory + (64 * span), 8);
        put_big(greeting + 16 + (16 * span), mr->rkey, 4);
        put_big(greeting + 20 + (16 * span), span ? 5 : 2, 4);
    }
    if (rdma_connect(peer->id, &(struct rdma_conn_param){greeting, sizeof greeting, .rnr_retry_count = 7}))
        return -1;
    memcpy(peer->answer, peer->id->event->param.conn.private_data, sizeof peer->answer);
    return peer->fd = raccept(listener, NULL, NULL);
}

static uint32_t next_message(struct foreign_peer *peer) {
    struct ibv_wc completion;
    MUST(rdma_get_recv_comp(peer->id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
    return ntohl(completion.imm_data);
}

static void write_message(struct foreign_peer *peer, const char *text, uint32_t message) {
    struct ibv_send_wr *refused = NULL;
    struct ibv_send_wr request = {.sg_list = &(struct ibv_sge){(uintptr_t)text, strlen(text), 0},
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                  .send_flags = IBV_SEND_INLINE,
                                  .imm_data = htonl(message),
                                  .wr.rdma = {get_big(peer->answer + 24, 8), get_big(peer->answer + 32, 4)}};
    MUST(ibv_post_send(peer->id->qp, &request, &refused) == 0);
}

CASE(a_big_endian_peer_with_two_slots) {
    static struct foreign_peer peer;
    FAILS(dial(&peer, 2), ECONNREFUSED);
    const int fd = dial(&peer, 1);
    const uint64_t half = (uint64_t)number_of(fd, SOL_SOCKET, SO_RCVBUF) / 2;
    MUST(peer.answer[0] == 1 && get_big(peer.answer + 2, 2) == 384 && get_big(peer.answer + 36, 4) == half);
    MUST(next_message(&peer) == (4U << 29 | 384));
    MUST(get_big(peer.memory + 16, 8) == get_big(peer.answer + 24, 8) + half && get_big(peer.memory + 28, 4) == half);
    MUST(rsend(fd, "hello, you", 10, MSG_DONTWAIT) == 5 && next_message(&peer) == 5);
    MUST(strcmp((char *)peer.memory + 64, "hello") == 0);

    char text[8] = "";
    write_message(&peer, "back", 4);
    MUST(rrecv(fd, text, sizeof text, 0) == 4 && strcmp(text, "back") == 0);
    MUST(rshutdown(fd, SHUT_WR) == 0 && next_message(&peer) == (7U << 29 | 2));
    MUST(rclose(fd) == 0 && next_message(&peer) == 7U << 29);
}

CASE(a_peer_that_breaks_the_protocol_is_a_reset) {
    static const uint32_t messages[] = {(1U << 29) - 1, 6U << 29 | 16, 1U << 29};
    static struct foreign_peer peer;
    for (int index = 0; index < 3; index++) {
        const int fd = dial(&peer, 1);
        write_message(&peer, "x", messages[index]);
        FAILS(rrecv(fd, &(char){0}, 1, 0), ECONNRESET);
    }
}

CASE(a_keepalive_finds_a_silent_failure) {
    static struct foreign_peer peer;
    const int fd = dial(&peer, 1);
    MUST(next_message(&peer) >> 29 == 4);
    MUST(ibv_modify_qp(peer.id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
    FAILS(rrecv(fd, &(char){0}, 1, 0), ECONNRESET);
}

CASE(datagrams_move_from_udp_to_the_qp) {
    union address address = own_ipv4;
    const int udp = socket(AF_INET, SOCK_DGRAM, 0);
    MUST(bind(udp, &address.any, sizeof address) == 0 && getsockname(udp, &address.any, &(socklen_t){16}) == 0);
    struct rdma_cm_id *id = NULL;
    struct rdma_addrinfo info = {.ai_qp_type = IBV_QPT_UD,
                                 .ai_port_space = RDMA_PS_UDP,
                                 .ai_dst_addr = &address.any,
                                 .ai_dst_len = sizeof address};
    MUST(rdma_create_ep(&id, &info, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 64}}) == 0);
    static uint8_t slot[64];
    MUST(rdma_post_recv(id, NULL, slot, sizeof slot, rdma_reg_msgs(id, slot, sizeof slot)) == 0);

    const int fd = connected(SOCK_DGRAM, &address);
    uint8_t packet[64];
    union address source;
    MUST(rsend(fd, "one", 3, 0) == 3 && recvfrom(udp, packet, sizeof packet, 0, &source.any, &(socklen_t){16}) == 19);
    MUST(memcmp(packet, "UUUU\4\0\20\0", 8) == 0 && memcmp(packet + 16, "one", 3) == 0);
    put_big(packet + 8, id->qp->qp_num, 4);
    MUST(sendto(udp, "no tag", 6, 0, &source.any, 16) == 6 && sendto(udp, packet, 19, 0, &source.any, 16) == 19);
    MUST(rrecv(fd, packet, sizeof packet, 0) == 3 && recv(udp, packet, sizeof packet, 0) == 16 && packet[5] == 7);

    // After a long stall it asks by UDP again.
    struct ibv_wc completion;
    MUST(rsend(fd, "two", 3, 0) == 3);
    while (recv(udp, packet, sizeof packet, MSG_DONTWAIT) == 19) {
        put_big(packet + 8, id->qp->qp_num, 4);
        MUST(sendto(udp, packet, 19, 0, &source.any, 16) == 19 && rrecv(fd, packet, sizeof packet, 0) == 3);
        MUST(recv(udp, packet, sizeof packet, 0) == 16 && rsend(fd, "two", 3, 0) == 3);
    }
    MUST(rdma_get_recv_comp(id, &completion) == 1 && completion.byte_len == 40 + 8 + 3);
    MUST(memcmp(slot + 40, "\4\10", 2) == 0 && memcmp(slot + 42, &source.ipv4.sin_port, 6) == 0);
    MUST(memcmp(slot + 48, "two", 3) == 0);
}
