// Listens, waits for its device to fail, and after a line of input uses verbs and rdma_cm again.
#include "peer.h"
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

static struct sockaddr_in address = {.sin_family = AF_INET};

static struct rdma_cm_id *listen_on(struct rdma_event_channel *channel) {
    struct rdma_cm_id *id;
    OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    OK(rdma_bind_addr(id, (struct sockaddr *)&address));
    OK(rdma_listen(id, 1));
    return id;
}

static void expect_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    OK(rdma_get_cm_event(channel, &event));
    CHECK_EQ(event->event, type);
    OK(rdma_ack_cm_event(event));
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    address.sin_port = htons(4420);
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct ibv_context **devices = rdma_get_devices(NULL);
    CHECK(channel && devices);
    struct rdma_cm_id *listener = listen_on(channel);
    puts("ready");

    struct ibv_async_event fatal;
    expect_event(channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
    OK(ibv_get_async_event(devices[0], &fatal));
    CHECK_EQ(fatal.event_type, IBV_EVENT_DEVICE_FATAL);
    CHECK(!ibv_alloc_pd(devices[0]));
    puts("failed");
    CHECK(getchar() != EOF);

    // The channel is still the first one, and the failed listener is destroyed only after its successor is made.
    CHECK(ibv_alloc_pd(open_first_device()));
    listen_on(channel);
    OK(rdma_destroy_id(listener));
    CHECK((devices = rdma_get_devices(NULL)) && ibv_alloc_pd(devices[0]));
    struct rdma_cm_id *caller;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    OK(rdma_create_id(channel, &caller, NULL, RDMA_PS_TCP));
    OK(rdma_resolve_addr(caller, NULL, (struct sockaddr *)&address, 1000));
    expect_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    OK(rdma_resolve_route(caller, 1000));
    expect_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    OK(rdma_connect(caller, &(struct rdma_conn_param){.qp_num = 2}));
    expect_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    puts("afresh");
    return 0;
}
