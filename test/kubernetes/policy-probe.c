// Tries each kind of traffic that a NetworkPolicy governs, on command. It listens through rdma_cm on TCP and UDP ports
// 7000 and 7001, and has a UD QP that is in a multicast group. Each line of input gets one that starts with "=".
//   tcp|udp IP PORT   connects or looks up through rdma_cm: "ok" or "refused". A connection stays open
//   rc                makes an RC QP: "NUMBER CARD"
//   join NUMBER CARD  connects it by hand: "ok" or "refused"
//   write NUMBER      writes bytes to its peer and reads them back: "ok" or "failed"
//   card              that of the UD QP
//   aim CARD          makes an address handle: its number, or "refused"
//   send NUMBER WORD  sends a datagram, which its receiver prints as "got WORD". Handle 0 is the group's
// It also prints "disconnected PORT" when a connection that it made ends, and "qp PORT failed" when its QP does.
#include "peer.h"
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <semaphore.h>
#include <stdio.h>

enum { FIRST_PORT = 7000, PORTS = 2, MOST = 4096, BYTES = 64, SLOT = GRH_BYTES + BYTES, RECEIVES = 64 };
enum { TIMEOUT_MS = 3000, GROUP_QP_NUMBER = 0xffffff };

static const union ibv_gid GROUP = {.raw = {0xff, 0x0e, [15] = 1}};
static uint8_t memory[(RECEIVES + 1) * SLOT], rc_memory[3 * BYTES];
static struct peer receiver, sender, rc_base, rc[MOST];
static struct card datagram_cards[MOST];
static struct ibv_ah *handles[MOST];
static int rc_count, handle_count;
static struct rdma_event_channel *events;
static sem_t outcome_known;
static bool has_succeeded;

static void *print_datagrams(void *unused) {
    for (;;) {
        const uint64_t slot = sleep_until_completion(&receiver).wr_id;
        printf("got %s\n", memory + slot * SLOT + GRH_BYTES);
        post_receive(&receiver, slot, slot * SLOT, SLOT);
    }
    return unused;
}

static void *print_failures(void *context) {
    for (struct ibv_async_event event; ibv_get_async_event(context, &event) == 0; ibv_ack_async_event(&event)) {
        if (event.event_type == IBV_EVENT_QP_FATAL)
            printf("qp %d failed\n", (int)(intptr_t)event.element.qp->qp_context);
    }
    return NULL;
}

static void give_qp(struct rdma_cm_id *id) {
    static struct ibv_cq *cq;
    if (!cq) {
        CHECK((cq = ibv_create_cq(id->verbs, 1, NULL, NULL, 0)));
        OK(pthread_create(&(pthread_t){0}, NULL, print_failures, id->verbs));
    }
    struct ibv_qp_init_attr wanted = {.qp_context = id->context,
                                      .send_cq = cq,
                                      .recv_cq = cq,
                                      .cap = {1, 1, 1, 1, 0},
                                      .qp_type = id->ps == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD};
    OK(rdma_create_qp(id, NULL, &wanted));
}

// Only an id that calls has a context: the port.
static void *serve_events(void *unused) {
    for (struct rdma_cm_event *event; rdma_get_cm_event(events, &event) == 0; rdma_ack_cm_event(event)) {
        struct rdma_cm_id *id = event->id;
        if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
            OK(rdma_resolve_route(id, TIMEOUT_MS));
        } else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
            give_qp(id);
            OK(rdma_connect(id, &(struct rdma_conn_param){0}));
        } else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            give_qp(id);
            OK(rdma_accept(id, &(struct rdma_conn_param){.qp_num = id->qp->qp_num}));
        } else if (id->context && event->event == RDMA_CM_EVENT_DISCONNECTED) {
            printf("disconnected %d\n", (int)(intptr_t)id->context);
        } else if (id->context && event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
            has_succeeded = event->event == RDMA_CM_EVENT_ESTABLISHED;
            CHECK(has_succeeded || event->event == RDMA_CM_EVENT_UNREACHABLE);
            sem_post(&outcome_known);
        }
    }
    return unused;
}

static void listen_on(enum rdma_port_space space, int port) {
    struct rdma_cm_id *id;
    OK(rdma_create_id(events, &id, NULL, space));
    OK(rdma_bind_addr(id, (void *)&(struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)}));
    OK(rdma_listen(id, 16));
}

static bool call(enum rdma_port_space space, const char *ip, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct rdma_cm_id *id;
    CHECK(inet_pton(AF_INET, ip, &address.sin_addr));
    OK(rdma_create_id(events, &id, (void *)(intptr_t)port, space));
    OK(rdma_resolve_addr(id, NULL, (void *)&address, TIMEOUT_MS));
    OK(sem_wait(&outcome_known));
    return has_succeeded;
}

static bool write_and_read(const struct peer *peer) {
    static uint64_t round;
    fill_pattern(rc_memory, BYTES, ++round);
    post(peer, IBV_WR_RDMA_WRITE, 0, BYTES, BYTES);
    post(peer, IBV_WR_RDMA_READ, 2 * BYTES, BYTES, BYTES);
    const bool wrote = next_completion(peer->cq).status == IBV_WC_SUCCESS;
    if (next_completion(peer->cq).status != IBV_WC_SUCCESS || !wrote)
        return false;
    CHECK(has_pattern(rc_memory + 2 * BYTES, BYTES, round));
    return true;
}

static bool aim(struct card card) {
    struct ibv_ah_attr attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = card.gid, .hop_limit = 64}};
    CHECK(handle_count < MOST);
    datagram_cards[handle_count] = card;
    handles[handle_count] = ibv_create_ah(sender.pd, &attr);
    CHECK(handles[handle_count] || errno == EHOSTUNREACH);
    return handles[handle_count] && ++handle_count;
}

static void send_word(int number, const char *word) {
    sender.ah = handles[number];
    sender.remote = datagram_cards[number];
    snprintf((char *)sender.memory, BYTES, "%s", word);
    post(&sender, IBV_WR_SEND, 0, BYTES, 0);
    CHECK_EQ(next_completion(sender.cq).status, IBV_WC_SUCCESS);
}

static void answer_with_card(int number, struct card card) {
    flockfile(stdout);
    printf(number < 0 ? "= " : "= %d ", number);
    print_hex(&card, sizeof card);
    funlockfile(stdout);
}

static void obey(const char *command, const char *first, const char *second) {
    struct card card;
    if (strcmp(command, "tcp") == 0 || strcmp(command, "udp") == 0) {
        puts(call(command[0] == 't' ? RDMA_PS_TCP : RDMA_PS_UDP, first, atoi(second)) ? "= ok" : "= refused");
    } else if (strcmp(command, "rc") == 0) {
        CHECK(rc_count < MOST);
        rc[rc_count] = rc_base;
        peer_new_qp(&rc[rc_count]);
        answer_with_card(rc_count, peer_card(&rc[rc_count]));
        rc_count++;
    } else if (strcmp(command, "join") == 0) {
        parse_card(second, &card);
        const int error = peer_to_rtr(&rc[atoi(first)], card);
        CHECK(error == 0 || error == EHOSTUNREACH);
        if (error == 0)
            peer_to_rts(&rc[atoi(first)]);
        puts(error == 0 ? "= ok" : "= refused");
    } else if (strcmp(command, "write") == 0) {
        puts(write_and_read(&rc[atoi(first)]) ? "= ok" : "= failed");
    } else if (strcmp(command, "card") == 0) {
        answer_with_card(-1, peer_card(&receiver));
    } else if (strcmp(command, "aim") == 0) {
        parse_card(first, &card);
        if (aim(card))
            printf("= %d\n", handle_count - 1);
        else
            puts("= refused");
    } else {
        CHECK(strcmp(command, "send") == 0);
        send_word(atoi(first), second);
        puts("= ok");
    }
}

static void open_datagram_qp(struct peer *peer, uint8_t *bytes, size_t length) {
    peer_open(peer, (struct peer_options){.type = IBV_QPT_UD, .with_channel = peer == &receiver}, bytes, length);
    OK(peer_to_rtr(peer, peer_card(peer)));
    peer_to_rts(peer);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_datagram_qp(&receiver, memory, RECEIVES * SLOT);
    open_datagram_qp(&sender, memory + RECEIVES * SLOT, SLOT);
    peer_open(&rc_base, (struct peer_options){.depth = 2, .timeout = 14}, rc_memory, sizeof rc_memory);
    for (int slot = 0; slot < RECEIVES; slot++)
        post_receive(&receiver, slot, slot * SLOT, SLOT);
    OK(ibv_attach_mcast(receiver.qp, &GROUP, 0));
    CHECK(aim((struct card){.gid = GROUP, .qp_number = GROUP_QP_NUMBER}));

    OK(sem_init(&outcome_known, 0, 0));
    CHECK((events = rdma_create_event_channel()));
    for (int port = FIRST_PORT; port < FIRST_PORT + PORTS; port++) {
        listen_on(RDMA_PS_TCP, port);
        listen_on(RDMA_PS_UDP, port);
    }
    OK(pthread_create(&(pthread_t){0}, NULL, print_datagrams, NULL));
    OK(pthread_create(&(pthread_t){0}, NULL, serve_events, NULL));
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        char command[16], first[100] = "", second[100] = "";
        CHECK(sscanf(line, "%15s %99s %99s", command, first, second) >= 1);
        obey(command, first, second);
    }
    return 0;
}
