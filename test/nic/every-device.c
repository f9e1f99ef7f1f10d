// Connects each device to each, and checks a WRITE between them. It then waits for the second's port to go down.
#include "peer.h"
#include <poll.h>
#include <stdio.h>

enum { MOST = 8, BYTES = 1 << 20 };

static uint8_t memory[MOST][2 * BYTES];

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    int count;
    struct ibv_device **devices = ibv_get_device_list(&count);
    CHECK(devices && count >= 2 && count <= MOST);
    struct peer peers[MOST];
    for (int index = 0; index < count; index++) {
        struct ibv_port_attr port;
        peer_open(&peers[index], (struct peer_options){.device = index}, memory[index], sizeof memory[index]);
        OK(ibv_query_port(peers[index].context, 1, &port));
        printf("%s speed %d\n", ibv_get_device_name(devices[index]), port.active_speed);
    }
    CHECK(ibv_get_device_guid(devices[0]) != ibv_get_device_guid(devices[1]));
    for (int pair = 0; pair < count * count; pair++) {
        struct peer from = peers[pair / count], to = peers[pair % count];
        peer_new_qp(&from);
        peer_new_qp(&to);
        OK(peer_to_rtr(&from, peer_card(&to)));
        OK(peer_to_rtr(&to, peer_card(&from)));
        peer_to_rts(&from);
        peer_to_rts(&to);
        fill_pattern(from.memory, BYTES, pair);
        post(&from, IBV_WR_RDMA_WRITE, 0, BYTES, BYTES);
        CHECK_EQ(next_completion(from.cq).status, IBV_WC_SUCCESS);
        CHECK(has_pattern(to.memory + BYTES, BYTES, pair));
    }
    printf("written\n");
    struct ibv_async_event event;
    struct ibv_port_attr port;
    CHECK(ibv_get_async_event(peers[1].context, &event) == 0 && event.event_type == IBV_EVENT_PORT_ERR);
    ibv_ack_async_event(&event);
    CHECK(poll(&(struct pollfd){peers[0].context->async_fd, POLLIN, 0}, 1, 0) == 0);
    CHECK(ibv_query_port(peers[0].context, 1, &port) == 0 && port.state == IBV_PORT_ACTIVE);
    CHECK(ibv_query_port(peers[1].context, 1, &port) == 0 && port.state == IBV_PORT_DOWN);
    return 0;
}
