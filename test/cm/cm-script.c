// usage: cm-script IPV4 IPV6 [TRANSCRIPT]
// Makes seeded runs of rdma_cm calls, in and out of order, between ids of one process, and prints all that comes of
// them. With the transcript of an earlier run it waits for as many events as that had; without, until none has come for
// a while.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <string.h>

#include "must.h"

enum { SEEDS = 48, STEPS = 44, OWN_SLOTS = 4, SLOTS = 10, FIRST_PORT = 21000, QUIET_MS = 40, PATIENCE_MS = 20000 };
enum { TEXT_BYTES = 200, MOST_EVENTS = 16 };

enum call {
    CREATE,
    BIND,
    LISTEN,
    RESOLVE,
    ROUTE,
    CONNECT,
    ACCEPT,
    REJECT,
    ESTABLISH,
    DISCONNECT,
    DESTROY,
    OPTION,
    CREATE_QP,
    ATTRIBUTES,
    NOTIFY,
    CALLS
};
enum address { ANY4, ANY6, OWN4, OWN6, FOREIGN, LOOPBACK, NO_FAMILY, ADDRESSES };
static const char *const address_names[] = {"any4", "any6", "own4", "own6", "foreign", "loopback", "none"};

static struct slot {
    struct rdma_cm_id *id;
    enum call next; // What a program would do now.
    bool has_attempt;
    char shown[TEXT_BYTES];
} slots[SLOTS];
static struct sockaddr_storage addresses[ADDRESSES];
static struct rdma_event_channel *channel;
static enum rdma_port_space space;
static FILE *transcript;
static uint64_t state;
static int first_port;
static bool connects;

static unsigned below(unsigned limit) {
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    return (unsigned)(state >> 33) % limit;
}

static void parse(enum address which, int family, const char *text) {
    struct sockaddr_in *ipv4 = (struct sockaddr_in *)&addresses[which];
    ipv4->sin_family = family;
    MUST(inet_pton(family, text,
                   family == AF_INET ? (void *)&ipv4->sin_addr : &((struct sockaddr_in6 *)ipv4)->sin6_addr));
}

// Port 0 is 0, and the others are this seed's own.
static struct sockaddr *address_at(enum address which, unsigned port) {
    printf(" %s:%u", address_names[which], port);
    ((struct sockaddr_in *)&addresses[which])->sin_port = htons(port ? first_port + port : 0);
    return (struct sockaddr *)&addresses[which];
}

static int name_address(char *text, const struct sockaddr *address) {
    const bool is_ipv4 = address->sa_family == AF_INET;
    const size_t offset = is_ipv4 ? offsetof(struct sockaddr_in, sin_addr) : offsetof(struct sockaddr_in6, sin6_addr);
    enum address which = 0;
    while (which < NO_FAMILY &&
           (addresses[which].ss_family != address->sa_family ||
            memcmp((char *)&addresses[which] + offset, (char *)address + offset, is_ipv4 ? 4 : 16) != 0))
        which++;
    const int port = ntohs(((struct sockaddr_in *)address)->sin_port);
    const char *name = address_names[which];
    return port > first_port + 2 ? sprintf(text, " %s:*", name)
                                 : sprintf(text, " %s:%d", name, port ? port - first_port : 0);
}

// Adds what the program can see of the id, if that has changed.
static void describe(char *text, struct slot *slot) {
    char now[TEXT_BYTES];
    struct rdma_cm_id *id = slot->id;
    int length = name_address(now, rdma_get_local_addr(id));
    length += name_address(now + length, rdma_get_peer_addr(id));
    length += sprintf(now + length, "%s%s", id->verbs ? " device" : "", id->route.num_paths ? " path" : "");
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    if (id->qp && ibv_query_qp(id->qp, &attr, IBV_QP_STATE, &init) == 0)
        (void)sprintf(now + length, " qp %d", attr.qp_state);
    if (strcmp(now, slot->shown) != 0)
        (void)sprintf(text + strlen(text), ";%s", now);
    memcpy(slot->shown, now, sizeof now);
}

static struct rdma_conn_param *parameters(bool is_wild) {
    static char data[UINT8_MAX] = "data";
    static const uint8_t lengths[] = {0, 4, 56, 57, 136, 137, 148, 149, 180, 181, 196, 197};
    static uint32_t last_qp_num = 0x10000;
    static struct rdma_conn_param chosen;
    chosen = (struct rdma_conn_param){.private_data = data, .qp_num = ++last_qp_num};
    chosen.private_data_len = lengths[below(is_wild || below(4) == 0 ? sizeof lengths : 3)];
    chosen.responder_resources = below(3);
    chosen.initiator_depth = below(3);
    chosen.flow_control = below(2);
    chosen.retry_count = below(9);
    chosen.rnr_retry_count = below(9);
    printf(" %u bytes", chosen.private_data_len);
    return &chosen;
}

static int set_option(struct rdma_cm_id *id) {
    const int name = (int)below(5);
    const bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
    int value = is_flag ? below(4) != 0 : 8 + (int)below(16);
    const size_t size = below(8) == 0 ? 2 : is_flag ? sizeof value : 1;
    printf(" %d=%d in %zu bytes", name, value, size);
    return rdma_set_option(id, RDMA_OPTION_ID, name, &value, size);
}

// Not the MTU or the RNR timer, which depend on the device.
static int print_attributes(struct rdma_cm_id *id) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT + below(3)};
    int mask = 0;
    printf(" %d", attr.qp_state);
    if (rdma_init_qp_attr(id, &attr, &mask))
        return -1;
    printf(" mask %#x access %u depths %u %u retries %u %u class %u", mask & 0x1fffff, attr.qp_access_flags,
           attr.max_rd_atomic, attr.max_dest_rd_atomic, attr.retry_cnt, attr.rnr_retry, attr.ah_attr.grh.traffic_class);
    return 0;
}

static int resolve(struct rdma_cm_id *id, bool is_wild) {
    struct sockaddr_storage source;
    const enum address destination = below(4) ? OWN4 : OWN6;
    const bool has_source = is_wild && below(2);
    if (has_source) {
        // Of the destination's family: otherwise the kernel binds the id, and does not show it.
        const enum address which = below(5) == 0 && destination == OWN4 ? FOREIGN
                                   : below(2)                           ? destination
                                                                        : destination - OWN4;
        memcpy(&source, address_at(which, below(3)), sizeof source);
    }
    return rdma_resolve_addr(id, has_source ? (struct sockaddr *)&source : NULL,
                             address_at(destination, below(6) ? 1 : 2), 5000);
}

static void destroy(struct slot *slot) {
    if (slot->id->qp)
        rdma_destroy_qp(slot->id);
    MUST(rdma_destroy_id(slot->id) == 0);
    *slot = (struct slot){0};
}

static int make(enum call call, struct slot *slot, bool is_wild) {
    struct rdma_cm_id *id = slot->id;
    switch (call) {
    case CREATE:
        return rdma_create_id(channel, &slot->id, slot, space);
    case BIND: {
        const enum address which = below(is_wild ? ADDRESSES : OWN6);
        return rdma_bind_addr(id, address_at(which, is_wild && below(2) ? below(3) : 1));
    }
    case LISTEN:
        return rdma_listen(id, 0);
    case RESOLVE:
        return resolve(id, is_wild);
    case ROUTE:
        return rdma_resolve_route(id, 5000);
    case CONNECT:
        return rdma_connect(id, parameters(is_wild));
    case ACCEPT:
        return rdma_accept(id, parameters(is_wild));
    case REJECT: {
        const struct rdma_conn_param *chosen = parameters(is_wild);
        return rdma_reject(id, chosen->private_data, chosen->private_data_len);
    }
    case ESTABLISH:
        return rdma_establish(id);
    case DISCONNECT:
        return rdma_disconnect(id);
    case OPTION:
        return set_option(id);
    case CREATE_QP:
        return rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 0}, .qp_type = id->qp_type});
    case ATTRIBUTES:
        return print_attributes(id);
    case NOTIFY:
        return rdma_notify(id, IBV_EVENT_COMM_EST);
    default:
        destroy(slot);
        return 0;
    }
}

static struct slot *adopt(struct rdma_cm_id *id) {
    struct slot *slot = &slots[OWN_SLOTS];
    while (slot->id)
        MUST(++slot < slots + SLOTS);
    *slot = (struct slot){.id = id, .has_attempt = true};
    return id->context = slot;
}

// Returns false for an event that comes by the clock.
static bool take_event(char *text) {
    static const enum call answers[] = {
        [RDMA_CM_EVENT_ADDR_RESOLVED] = ROUTE,    [RDMA_CM_EVENT_ROUTE_RESOLVED] = CONNECT,
        [RDMA_CM_EVENT_CONNECT_REQUEST] = ACCEPT, [RDMA_CM_EVENT_CONNECT_RESPONSE] = ESTABLISH,
        [RDMA_CM_EVENT_ESTABLISHED] = DISCONNECT, [RDMA_CM_EVENT_DISCONNECTED] = DISCONNECT,
        [RDMA_CM_EVENT_TIMEWAIT_EXIT] = 0};
    struct rdma_cm_event *event = NULL;
    if (rdma_get_cm_event(channel, &event))
        return false;
    const bool is_shown = event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT;
    if (is_shown) {
        struct slot *slot = event->listen_id ? adopt(event->id) : event->id->context;
        const struct rdma_conn_param *peer = &event->param.conn;
        slot->next = answers[event->event] ? answers[event->event] : DESTROY;
        const int length = sprintf(text, "  %td %s %d, %u bytes '%.4s'", slot - slots,
                                   rdma_event_str(event->event) + 14, event->status, peer->private_data_len,
                                   peer->private_data_len ? (const char *)peer->private_data : "");
        if (space != RDMA_PS_UDP)
            (void)sprintf(text + length, " depths %u %u flow %u retries %u %u", peer->responder_resources,
                          peer->initiator_depth, peer->flow_control, peer->retry_count, peer->rnr_retry_count);
        describe(text, slot);
    }
    MUST(rdma_ack_cm_event(event) == 0);
    return is_shown;
}

// Passes one line of the transcript, and counts the events after it.
static int recorded_events(void) {
    char line[2 * TEXT_BYTES];
    for (int count = 0;; count++) {
        const int next = fgets(line, sizeof line, transcript) ? ungetc(getc(transcript), transcript) : EOF;
        if (next != ' ')
            return count;
    }
}

static int compare_texts(const void *one, const void *other) {
    return strcmp(one, other);
}

// Sorted, since two ids may hear of one call in either order.
static void print_events(bool may_come) {
    char texts[MOST_EVENTS][2 * TEXT_BYTES];
    const int expected = transcript ? recorded_events() : 0;
    struct pollfd readable = {.fd = channel->fd, .events = POLLIN};
    int count = 0;
    for (int silences = 0; silences < 2 && count < MOST_EVENTS;) {
        const int wait_ms = count < expected ? PATIENCE_MS / 2 : !transcript && may_come ? QUIET_MS : 0;
        if (poll(&readable, 1, wait_ms) == 1)
            count += take_event(texts[count]);
        else
            silences++;
    }
    qsort(texts, count, sizeof texts[0], compare_texts);
    for (int index = 0; index < count; index++)
        puts(texts[index]);
    MUST(count >= expected);
}

// Leaves out what crashes rdma-core, and what docs/rdma-cm.md lists as a difference.
static bool is_comparable(enum call call, const struct slot *slot) {
    struct rdma_cm_id *id = slot->id;
    const struct sockaddr_in *local = (struct sockaddr_in *)rdma_get_local_addr(id);
    const bool is_on_loopback = local->sin_family == AF_INET && local->sin_addr.s_addr == htonl(INADDR_LOOPBACK);
    switch (call) {
    case LISTEN:
    case RESOLVE:
        return !is_on_loopback;
    case ACCEPT:
        return id->verbs && (slot->has_attempt ? slot->next == ACCEPT : !id->qp);
    case ESTABLISH:
        return !slot->has_attempt || slot->next == ESTABLISH;
    case REJECT:
        return slot->next != CALLS;
    case DISCONNECT:
        return id->verbs && (!id->qp || slot->next == DISCONNECT || slot->next == DESTROY);
    case ROUTE:
    case CONNECT:
    case CREATE_QP:
        return id->verbs;
    default:
        return true;
    }
}

static struct slot *choose_slot(void) {
    for (;;) {
        struct slot *slot = &slots[below(SLOTS)];
        if (slot->id ? slot->next != CALLS || below(4) == 0 : slot < slots + OWN_SLOTS)
            return slot;
    }
}

static enum call choose_call(const struct slot *slot, bool is_wild) {
    if (!slot->id)
        return CREATE;
    static const enum call of_ports[] = {BIND, BIND, BIND, LISTEN, OPTION, OPTION};
    enum call call = is_wild ? BIND + below(CALLS - BIND) : slot->next;
    if (is_wild && !connects && below(4))
        call = of_ports[below(6)];
    if (!is_wild && (call == CONNECT || call == ACCEPT) && !slot->id->qp && below(2))
        call = CREATE_QP;
    if (!is_wild && call == ACCEPT && below(5) == 0)
        call = REJECT;
    return call != CALLS && is_comparable(call, slot) ? call : OPTION;
}

static void step(struct slot *slot, bool is_wild) {
    static const char *const names[] = {"create",  "bind",   "listen", "resolve",    "route",
                                        "connect", "accept", "reject", "establish",  "disconnect",
                                        "destroy", "option", "qp",     "attributes", "notify"};
    const enum call call = choose_call(slot, is_wild);
    printf("%td %s", slot - slots, names[call]);
    int error = make(call, slot, is_wild) ? errno : 0;
    // For a foreign address, the kernel says this instead if the id's last bind was refused for its port.
    if (call == BIND && error == ENODEV)
        error = EADDRNOTAVAIL;
    char outcome[2 * TEXT_BYTES] = "";
    if (slot->id)
        describe(outcome, slot);
    printf(": %s%s\n", error ? strerrorname_np(error) : "ok", outcome);
    slot->has_attempt |= !error && call == CONNECT;
    if (!error && call < DESTROY)
        slot->next = call == CREATE                         ? (slot == slots ? BIND : RESOLVE)
                     : call == BIND                         ? (slot == slots ? LISTEN : RESOLVE)
                     : call == REJECT || call == DISCONNECT ? DESTROY
                     : call == ESTABLISH                    ? DISCONNECT
                                                            : CALLS;
    print_events(call >= RESOLVE && call != OPTION && call != CREATE_QP && call != ATTRIBUTES);
}

static void run(int seed) {
    state = seed;
    first_port = FIRST_PORT + (3 * seed);
    space = seed % 6 == 5 ? RDMA_PS_UDP : RDMA_PS_TCP;
    MUST((channel = rdma_create_event_channel()) && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
    printf("seed %d, %s\n", seed, space == RDMA_PS_UDP ? "datagrams" : "connections");
    print_events(false);
    // Most runs start with a listener, and go on to connect. The others dwell on ports.
    connects = seed % 4 != 0;
    for (int index = 0; index < STEPS; index++) {
        const bool is_set_up = connects && index < 3;
        struct slot *slot = is_set_up ? slots : choose_slot();
        step(slot, !is_set_up && (!connects || below(10) < 3));
    }
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        if (slot->id)
            destroy(slot);
    }
    rdma_destroy_event_channel(channel);
}

int main(int argc, char **argv) {
    MUST(argc == 3 || (argc == 4 && (transcript = fopen(argv[3], "r"))));
    parse(ANY4, AF_INET, "0.0.0.0");
    parse(ANY6, AF_INET6, "::");
    parse(OWN4, AF_INET, argv[1]);
    parse(OWN6, AF_INET6, argv[2]);
    parse(FOREIGN, AF_INET, "203.0.113.9");
    parse(LOOPBACK, AF_INET, "127.0.0.1");
    for (int seed = 1; seed <= SEEDS; seed++)
        run(seed);
    return 0;
}
