#include "session/port.h"

#include "abi/commands.h"
#include "client/wire.h"
#include "memory/raw.h"
#include "session/charging.h"

int vw_request_port(vw_send *send, struct vw_port_files *files) {
    const struct vw_open_rings_request request = {0};
    struct vw_open_rings_reply reply;
    struct vw_call call = {.command = VW_CMD_OPEN_RINGS,
                           .request = &request,
                           .request_size = sizeof request,
                           .response = &reply,
                           .response_size = sizeof reply,
                           .verb = "ibv_open_device"};
    const int error = send(&call);
    if (error != 0) {
        return error;
    }
    if (call.fd_count != VW_OPEN_RINGS_FD_COUNT || reply.memory_bytes < VW_PORT_BYTES) {
        vw_explain("ibv_open_device: the router's shared memory did not arrive; a sandbox must let "
                   "descriptors in through the router's socket");
        vw_close_descriptors(&call);
        return EPROTO;
    }
    *files = (struct vw_port_files){call.fds[VW_OPEN_RINGS_FD_MEMORY], call.fds[VW_OPEN_RINGS_FD_DOORBELL]};
    return 0;
}

static void attach_port(struct vw_session *session, uint8_t *memory) {
    struct vw_port *port = session->port = (struct vw_port *)memory;
    struct vw_path *path = &session->to_switch;
    for (unsigned lane = 0; lane < VW_LANES; lane++) {
        struct vw_outlet *outlet = path->outlets[lane] = &session->lanes[lane];
        outlet->path = path;
        vw_node_init(&outlet->waiting);
        vw_node_init(&outlet->blocked);
    }
    path->own_bell = &port->library_bell;
    path->peer_bell = &port->engine_bell;
    path->state = VW_PATH_OPEN;
    session->transport.counters = &port->counters;
    session->transport.last_writes = port->last_writes;
}

// Pollers look at the port without the lock, so it keeps its addresses. libc's mmap would wait for that lock.
int vw_map_port(struct vw_session *session, int memory_fd) {
    const int flags = MAP_SHARED | (session->port != NULL ? MAP_FIXED : 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address
    uint8_t *memory =
        (uint8_t *)vw_raw_map((uintptr_t)session->port, VW_PORT_BYTES, PROT_READ | PROT_WRITE, flags, memory_fd, 0);
    if (memory == NULL) {
        return ENOMEM;
    }
    VW_RAW(SYS_madvise, memory, VW_PORT_BYTES, MADV_DONTFORK, 0);
    vw_charge_inbound_ring(memory);
    if (session->port == NULL) {
        attach_port(session, memory);
    }
    struct vw_port *port = session->port;
    vw_ring_init(&session->to_switch.inbound, memory + VW_INBOUND_OFFSET, VW_INBOUND_BYTES, &port->inbound);
    for (unsigned lane = 0; lane < VW_LANES; lane++) {
        vw_ring_init(&session->lanes[lane].ring, memory + VW_LANE_OFFSET(lane), VW_LANE_BYTES(lane),
                     &port->lanes[lane]);
    }
    return 0;
}
