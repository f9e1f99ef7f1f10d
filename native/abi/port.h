/* The two kinds of shared memory: a process's port on the switch, and a direct channel between two processes. */
#ifndef VERBWAY_ABI_PORT_H
#define VERBWAY_ABI_PORT_H

#include "abi/doorbell.h"
#include "abi/ring.h"

#define VW_MAX_CHANNELS 64U        /* for one process */
#define VW_MAX_QP_SLOTS (1U << 18) /* as many QPs as a router holds */
#define VW_STATUS_COUNT 22U        /* of ibv_wc_status */

/* A library writes three rings, so that neither a cap nor a slow receiver of datagrams holds up its answers. */
enum vw_lane { VW_LANE_REQUESTS, VW_LANE_ANSWERS, VW_LANE_DATAGRAMS, VW_LANES };

#define VW_LANE_BYTES(lane) ((lane) == VW_LANE_DATAGRAMS ? 128U << 10 : 1024U << 10)
#define VW_INBOUND_BYTES (2U << 20)

/* The unanswered bytes of all of a process's QPs on the switch. They fit an inbound ring, so one sender never finds
 * it full. */
#define VW_SWITCH_WINDOW_BYTES (VW_INBOUND_BYTES - 4 * VW_CHUNK_BYTES)

/* The most that a link between hosts grants a QP, when the path is long enough. */
#define VW_LINK_WINDOW_BYTES (32U << 20)

/* What only the library sees. It can misreport these, and nothing else depends on them. */
struct vw_counters {
    uint64_t bytes_posted; /* these two and the next: on direct channels */
    uint64_t operations_posted;
    uint64_t retransmissions;
    uint64_t bytes_received;
    uint64_t datagrams_dropped;
    uint64_t errors[VW_STATUS_COUNT];
    uint8_t padding[40];
};

/* A QP's byte in `qps`: its ibv_qp_state, whether it is on a direct channel, and its remote ibv_access_flags. */
#define VW_STATUS_STATE 7U
#define VW_STATUS_DIRECT 8U
#define VW_STATUS_ACCESS_SHIFT 3U

/* Where a library and the router's TypeScript leave word for each other, so that it costs no command. */
struct vw_board {
    uint32_t generation;                /* router: changes with anything that a query would show */
    uint32_t channel_changes;           /* router: changes with `channels` */
    uint32_t channels[VW_MAX_CHANNELS]; /* router: the channel granted for each slot, or 0 */
    uint8_t padding[120];
    /* Regions and bytes of `staged` memory that the process may still register. Both sides change them atomically,
     * and the router keeps them far below zero while it wants to be asked each time. */
    int64_t spare[2];
    uint8_t more_padding[112];
    uint8_t qps[VW_MAX_QP_SLOTS]; /* library */
};

/* A program can see a WRITE's last byte, and die, before the acknowledgement is written. So its library first notes
 * the QP and the next PSN, in the place of the QP number modulo this, and the switch acknowledges for the dead. */
#define VW_LAST_WRITES 256U

static inline uint64_t vw_last_write(uint32_t qpn, uint32_t next_psn) {
    return (uint64_t)qpn << 32 | next_psn;
}

enum vw_idleness { VW_BUSY, VW_IDLE_POLLING, VW_IDLE_ASLEEP };

/* At the start of a port's memory. The rings follow from VW_PORT_RINGS_OFFSET: the lanes, then the inbound one. */
struct vw_port {
    struct vw_cursor lanes[VW_LANES];
    struct vw_cursor inbound;
    struct vw_bell engine_bell;
    struct vw_bell library_bell;
    uint32_t library_cpu;      /* 1 + the CPU on which a thread last waited or rang; a wrong value costs only time */
    uint32_t library_idleness; /* a vw_idleness, since it last used a ring; likewise */
    uint32_t engine_is_beside; /* the engine last slept on that CPU, and wanted it back */
    uint8_t padding[116];
    struct vw_counters counters;
    struct vw_board board;
    uint64_t last_writes[VW_LAST_WRITES];
};

#define VW_PORT_RINGS_OFFSET (4096U + VW_MAX_QP_SLOTS)
#define VW_LANE_OFFSET(lane) (VW_PORT_RINGS_OFFSET + (lane)*VW_LANE_BYTES(VW_LANE_REQUESTS))
#define VW_INBOUND_OFFSET (VW_LANE_OFFSET(VW_LANE_DATAGRAMS) + VW_LANE_BYTES(VW_LANE_DATAGRAMS))
#define VW_PORT_BYTES (VW_INBOUND_OFFSET + VW_INBOUND_BYTES)

/* At the start of a channel's memory. Each array has an entry for side 0 and for side 1. */
struct vw_channel_header {
    struct vw_cursor cursors[2]; /* of the ring that the side reads */
    struct vw_bell bells[2];
    uint32_t done[2]; /* the channel is withdrawn, and the side expects nothing more on it */
};

#define VW_CHANNEL_RING_BYTES (512U << 10)
#define VW_CHANNEL_RING_OFFSET(side) (4096U + (side)*VW_CHANNEL_RING_BYTES)
#define VW_CHANNEL_BYTES VW_CHANNEL_RING_OFFSET(2)

#endif
