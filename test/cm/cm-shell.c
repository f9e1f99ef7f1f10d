// Makes one rdma_cm call for each line "COMMAND SLOT [TEXT [NUMBER [NUMBER]]]" and answers with a
// line of JSON, so that a test can step both ends of a connection in any order.
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SLOTS = 512, TEXT_BYTES = 256, GRH_BYTES = 40, CHANNELS = 2, FIRST_INCOMING_SLOT = 256 };

struct slot {
    struct rdma_cm_id *id;
    struct ibv_mr *mr;
    struct rdma_ud_param peer;
    char inbox[GRH_BYTES + TEXT_BYTES];
};

struct arguments {
    struct slot *slot;
    char text[TEXT_BYTES];
    int first;
    int second;
};

static struct slot slots[SLOTS];
static struct rdma_event_channel *channels[CHANNELS];
static int next_incoming = FIRST_INCOMING_SLOT;
static int first_descriptors;
static int first_threads;

static struct sockaddr *address_of(const struct arguments *given) {
    static struct sockaddr_in ipv4 = {.sin_family = AF_INET};
    static struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6};
    ipv4.sin_port = ipv6.sin6_port = htons(given->first);
    if (inet_pton(AF_INET, given->text, &ipv4.sin_addr) == 1)
        return (struct sockaddr *)&ipv4;
    char text[TEXT_BYTES];
    char *interface = memcpy(text, given->text, sizeof text);
    strsep(&interface, "%");
    ipv6.sin6_scope_id = interface ? if_nametoindex(interface) : 0;
    return inet_pton(AF_INET6, text, &ipv6.sin6_addr) == 1 ? (struct sockaddr *)&ipv6 : NULL;
}

static void print_ip(const char *name, const struct sockaddr *address) {
    char text[INET6_ADDRSTRLEN] = "";
    if (address->sa_family == AF_INET)
        inet_ntop(AF_INET, &((struct sockaddr_in *)address)->sin_addr, text, sizeof text);
    if (address->sa_family == AF_INET6)
        inet_ntop(AF_INET6, &((struct sockaddr_in6 *)address)->sin6_addr, text, sizeof text);
    char interface[1 + IF_NAMESIZE] = "";
    if (address->sa_family == AF_INET6 &&
        if_indextoname(((struct sockaddr_in6 *)address)->sin6_scope_id, interface + 1))
        interface[0] = '%';
    printf("\"%s\":\"%s%s\",", name, text, interface);
}

static int describe(const struct arguments *given) {
    struct rdma_cm_id *id = given->slot->id;
    print_ip("localIp", rdma_get_local_addr(id));
    print_ip("remoteIp", rdma_get_peer_addr(id));
    printf("\"localPort\":%u,\"remotePort\":%u,\"hasDevice\":%s,", ntohs(rdma_get_src_port(id)),
           ntohs(rdma_get_dst_port(id)), id->verbs ? "true" : "false");
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    if (id->qp &&
        ibv_query_qp(id->qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_AV | IBV_QP_DEST_QPN, &init) == 0) {
        printf("\"qpNum\":%u,\"qpState\":%d,\"destQpNum\":%u,\"timeout\":%u,\"trafficClass\":%u,", id->qp->qp_num,
               attr.qp_state, attr.dest_qp_num, attr.timeout, attr.ah_attr.grh.traffic_class);
    }
    return 0;
}

// TEXT is "tcp" or "udp".
static int create(const struct arguments *given) {
    const enum rdma_port_space space = strcmp(given->text, "udp") == 0 ? RDMA_PS_UDP : RDMA_PS_TCP;
    return rdma_create_id(channels[0], &given->slot->id, given->slot, space);
}

static int create_qp(const struct arguments *given) {
    struct slot *slot = given->slot;
    struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1, TEXT_BYTES}, .qp_type = slot->id->qp_type, .sq_sig_all = 1};
    if (rdma_create_qp(slot->id, NULL, &attr))
        return -1;
    slot->mr = rdma_reg_msgs(slot->id, slot->inbox, sizeof slot->inbox);
    return slot->mr ? rdma_post_recv(slot->id, NULL, slot->inbox, sizeof slot->inbox, slot->mr) : -1;
}

// From the second call on, this is one command to the router.
static int create_bare_qp(struct rdma_cm_id *id) {
    static struct ibv_cq *cq;
    if (!cq)
        cq = ibv_create_cq(id->verbs, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
    return ibv_create_qp(id->pd, &attr) ? 0 : -1;
}

static int destroy(const struct arguments *given) {
    struct slot *slot = given->slot;
    rdma_destroy_ep(slot->id);
    const int result = slot->mr ? rdma_dereg_mr(slot->mr) : 0;
    *slot = (struct slot){0};
    return result;
}

// The numbers are the initiator depth and, for an id without a QP, the QP number.
static struct rdma_conn_param *parameters_of(const struct arguments *given) {
    static struct rdma_conn_param parameters;
    parameters = (struct rdma_conn_param){.private_data = given->text,
                                          .private_data_len = strlen(given->text),
                                          .responder_resources = 1,
                                          .initiator_depth = given->first,
                                          .retry_count = 7,
                                          .rnr_retry_count = 7,
                                          .qp_num = given->second};
    return &parameters;
}

static int set_option(const struct arguments *given) {
    int flag = given->first;
    uint8_t byte = given->first;
    const int name = given->second;
    const int is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
    return rdma_set_option(given->slot->id, RDMA_OPTION_ID, name, is_flag ? (void *)&flag : &byte,
                           is_flag ? sizeof flag : 1);
}

static int qp_attributes(const struct arguments *given) {
    struct ibv_qp_attr attr = {.qp_state = (enum ibv_qp_state)given->first};
    int mask = 0;
    if (rdma_init_qp_attr(given->slot->id, &attr, &mask))
        return -1;
    char gid[INET6_ADDRSTRLEN];
    printf("\"destQpNum\":%u,\"psn\":%u,\"dgid\":\"%s\",", attr.dest_qp_num, attr.rq_psn | attr.sq_psn,
           inet_ntop(AF_INET6, attr.ah_attr.grh.dgid.raw, gid, sizeof gid));
    return 0;
}

// Waits up to the second number of milliseconds on the channel that the first names.
static int wait_readable(const struct arguments *given) {
    struct pollfd watched = {.fd = channels[given->first]->fd, .events = POLLIN};
    printf("\"readable\":%s,", poll(&watched, 1, given->second) == 1 ? "true" : "false");
    return 0;
}

// The same under edge-triggered epoll, for the first channel.
static int wait_edge(const struct arguments *given) {
    static int epoll = -1;
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    if (epoll < 0 && ((epoll = epoll_create1(0)) < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, channels[0]->fd, &event)))
        return -1;
    printf("\"edge\":%s,", epoll_wait(epoll, &event, 1, given->second) == 1 ? "true" : "false");
    return 0;
}

static int next_event(const struct arguments *given) {
    wait_readable(given);
    struct rdma_cm_event *event = NULL;
    if (rdma_get_cm_event(channels[given->first], &event))
        return -1;
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        slots[next_incoming].id = event->id;
        event->id->context = &slots[next_incoming++];
    }
    struct slot *slot = event->id->context;
    const struct rdma_conn_param *conn = &event->param.conn;
    printf("\"event\":\"%s\",\"status\":%d,\"slot\":%td,\"dataBytes\":%u,\"data\":\"%.*s\",",
           rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"), event->status, slot - slots, conn->private_data_len,
           conn->private_data_len, conn->private_data_len ? (const char *)conn->private_data : "");
    if (event->id->qp_type == IBV_QPT_UD) {
        slot->peer = event->param.ud;
    } else {
        printf("\"qpNum\":%u,\"responderResources\":%u,", conn->qp_num, conn->responder_resources);
    }
    return rdma_ack_cm_event(event);
}

static int print_send_status(struct rdma_cm_id *id) {
    struct ibv_wc completion;
    if (rdma_get_send_comp(id, &completion) < 0)
        return -1;
    printf("\"status\":%d,", completion.status);
    return 0;
}

static int send_text(const struct arguments *given) {
    struct slot *slot = given->slot;
    struct ibv_ah *ah = slot->id->qp_type == IBV_QPT_UD ? ibv_create_ah(slot->id->pd, &slot->peer.ah_attr) : NULL;
    struct ibv_sge piece = {.addr = (uintptr_t)given->text, .length = strlen(given->text) + 1};
    struct ibv_send_wr request = {.sg_list = &piece,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags = IBV_SEND_INLINE,
                                  .wr.ud = {ah, slot->peer.qp_num, slot->peer.qkey}};
    struct ibv_send_wr *bad = NULL;
    if (rdma_seterrno(ibv_post_send(slot->id->qp, &request, &bad)) || print_send_status(slot->id))
        return -1;
    return ah ? ibv_destroy_ah(ah) : 0;
}

static int post_empty(struct rdma_cm_id *id) {
    return rdma_post_sendv(id, NULL, NULL, 0, 0);
}

static int receive_text(const struct arguments *given) {
    struct slot *slot = given->slot;
    struct ibv_wc completion;
    if (rdma_get_recv_comp(slot->id, &completion) < 0)
        return -1;
    const char *text = slot->inbox + (slot->id->qp_type == IBV_QPT_UD ? GRH_BYTES : 0);
    printf("\"status\":%d,\"data\":\"%s\",", completion.status, text);
    return rdma_post_recv(slot->id, NULL, slot->inbox, sizeof slot->inbox, slot->mr);
}

// A child destroys the id that it inherited, and then binds one of its own.
static int destroy_in_child(const struct arguments *given) {
    const pid_t child = fork();
    if (child == 0) {
        struct rdma_cm_id *own = NULL;
        const int failed = rdma_destroy_id(given->slot->id) || rdma_create_id(NULL, &own, NULL, RDMA_PS_TCP);
        _exit(failed || rdma_listen(own, 1));
    }
    int status = -1;
    waitpid(child, &status, 0);
    printf("\"status\":%d,", status);
    return 0;
}

static int count_entries(const char *folder) {
    DIR *listing = opendir(folder);
    int count = 0;
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count;
}

static int open_channels(void) {
    for (int index = 0; index < CHANNELS; index++) {
        channels[index] = rdma_create_event_channel();
        if (!channels[index] || fcntl(channels[index]->fd, F_SETFL, O_NONBLOCK))
            return -1;
    }
    return 0;
}

static int close_channels(void) {
    for (int index = 0; index < CHANNELS; index++)
        rdma_destroy_event_channel(channels[index]);
    return 0;
}

// What the process has more than when it started.
static int print_holdings(void) {
    printf("\"descriptors\":%d,\"threads\":%d,", count_entries("/proc/self/fd") - first_descriptors,
           count_entries("/proc/self/task") - first_threads);
    return 0;
}

static int dispatch(const char *command, const struct arguments *given) {
    struct rdma_cm_id *id = given->slot->id;
#define ON(name, call)                                                                                                 \
    if (strcmp(command, name) == 0)                                                                                    \
    return call
    ON("create", create(given));
    ON("describe", describe(given));
    ON("option", set_option(given));
    ON("bind", rdma_bind_addr(id, address_of(given)));
    ON("listen", rdma_listen(id, given->first));
    ON("resolve", rdma_resolve_addr(id, NULL, address_of(given), given->second));
    ON("route", rdma_resolve_route(id, 1000));
    ON("qp", create_qp(given));
    ON("attributes", qp_attributes(given));
    ON("connect", rdma_connect(id, parameters_of(given)));
    ON("accept", rdma_accept(id, parameters_of(given)));
    ON("reject", rdma_reject(id, given->text, strlen(given->text)));
    ON("establish", rdma_establish(id));
    ON("disconnect", rdma_disconnect(id));
    ON("migrate", rdma_migrate_id(id, given->first < 0 ? NULL : channels[given->first]));
    ON("join", rdma_join_multicast(id, address_of(given), NULL));
    ON("leave", rdma_leave_multicast(id, address_of(given)));
    ON("readable", wait_readable(given));
    ON("edge", wait_edge(given));
    ON("open", open_channels());
    ON("close", close_channels());
    ON("holdings", print_holdings());
    ON("device", ibv_open_device(ibv_get_device_list(NULL)[0]) ? 0 : -1);
    ON("exit", raise(SIGKILL));
    ON("bare-qp", create_bare_qp(id));
    ON("drop-qp", ibv_destroy_qp(id->qp));
    ON("event", next_event(given));
    ON("send", send_text(given));
    ON("post", post_empty(id));
    ON("sent", print_send_status(id));
    ON("receive", receive_text(given));
    ON("fork", destroy_in_child(given));
    ON("destroy", destroy(given));
    return rdma_seterrno(ENOSYS);
}

int main(void) {
    first_descriptors = count_entries("/proc/self/fd");
    first_threads = count_entries("/proc/self/task");
    if (open_channels()) {
        perror("rdma_create_event_channel");
        return 1;
    }
    char line[2 * TEXT_BYTES];
    while (fgets(line, sizeof line, stdin)) {
        char *rest = line;
        const char *command = strsep(&rest, " ");
        struct arguments given = {.slot = &slots[strtol(strsep(&rest, " "), NULL, 10)]};
        (void)snprintf(given.text, sizeof given.text, "%s", strsep(&rest, " "));
        given.first = (int)strtol(rest, &rest, 10);
        given.second = (int)strtol(rest, NULL, 10);
        printf("{");
        const int error = dispatch(command, &given) ? errno : 0;
        printf("\"error\":\"%s\"}\n", error ? strerrorname_np(error) : "");
        (void)fflush(stdout);
    }
    return 0;
}
