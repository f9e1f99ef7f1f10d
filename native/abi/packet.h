/* What travels on every ring and link. Opcodes, statuses, flags and event types have the values of
 * <infiniband/verbs.h>. Whoever reads a packet copies its header once, and trusts no field. */
#ifndef VERBWAY_ABI_PACKET_H
#define VERBWAY_ABI_PACKET_H

#include <stdbool.h>
#include <stdint.h>

#define VW_CHUNK_BYTES 65536U /* a message is cut at multiples of this; each chunk takes a sequence number */
#define VW_MAX_MESSAGE_BYTES (1U << 30)
#define VW_MAX_SGE 32U
#define VW_MAX_INLINE_BYTES 1024U
#define VW_MTU_BYTES 4096U
#define VW_GRH_BYTES 40U
#define VW_MULTICAST_QPN 0xffffffU
#define VW_SILENT_FAILURE 0xffU /* as the `code` of a VW_EVENT: the QP fails, and there is no event */

enum vw_packet_type {
    /* Of the ring itself. */
    VW_NOTHING = 0,
    VW_WRAP = 1,
    VW_VOID = 2, /* a packet that its writer gave up */

    /* Requests. */
    VW_SEND = 8,
    VW_WRITE = 9,
    VW_READ = 10,         /* asks for one chunk */
    VW_COMPARE_SWAP = 11, /* payload: vw_operands */
    VW_FETCH_ADD = 12,
    VW_DATAGRAM = 13, /* `offset` is the address handle; the switch puts a vw_envelope before the payload */

    /* Answers. If one of the first two has crossed a link, `immediate` is how many bytes the QP may have unanswered,
     * and `offset` how many of those the distance takes. */
    VW_ACK = 16,      /* every request before `psn` has been carried out */
    VW_RESPONSE = 17, /* what the READ or atomic `psn` asked for; it acknowledges those before it */
    VW_NAK = 18,      /* `code` is a vw_nak */

    /* From a library to the engine, about the QP `source_qpn`. */
    VW_FAILED = 32,       /* it went to ERR by itself: `code` is a vw_failure */
    VW_POST_RECEIVE = 33, /* NIC path: `address` is the wr_id, `key` an SRQ's handle or 0; payload: vw_sge */

    /* From the engine to a library, about the QP `destination_qpn`. */
    VW_EVENT = 48,    /* `code` is an ibv_event_type; `key` is an SRQ's handle, or a port's device from 1. A QP's errors
                         fail it */
    VW_RECEIVED = 49, /* NIC path: `address` is the wr_id, `code` the status, `key` the ibv_wc_opcode */
    VW_HALTED = 50,   /* NIC path: the real QP has stopped, and all its completions have been passed on */
    VW_DIRECT = 51,   /* `code` is a vw_direct_step; payload: vw_direct */
    VW_LEG = 56,      /* it is an XRC leg, which expects `psn` from `source_qpn`; payload: vw_leg */
};

enum vw_packet_flag {
    VW_WITH_IMMEDIATE = 1,
    VW_WITH_INVALIDATE = 2,
    VW_SOLICITED = 4,
    VW_UNRELIABLE = 8,  /* from a UC queue pair */
    VW_WHOLE_WORD = 16, /* an atomic write */
    VW_RESTART = 32,    /* the first request after its sender went back */
    /* To the switch: in place of its bytes the payload lists them, or a READ's target, as vw_sge of `mapped` memory.
     * From the switch: the response is already in place. */
    VW_BY_REFERENCE = 64,
    /* From the switch, which also serves `mapped` memory: see `served`. */
    VW_SERVED = 128,
};

enum vw_nak {
    VW_NAK_SEQUENCE = 1,  /* go back to `psn` */
    VW_NAK_NOT_READY = 2, /* the same, after the RNR time in `immediate` */
    VW_NAK_INVALID = 3,
    VW_NAK_ACCESS = 4,
    VW_NAK_OPERATION = 5,
    VW_NAK_LOST = 6, /* something was dropped, or may have been: run the retry timer */
    /* From a switch alone. */
    VW_NAK_CREDIT = 7,  /* `psn` found no room, and now there is some: go back to it, with less in flight */
    VW_NAK_RESEND = 8,  /* the way is open again: go back to the oldest unanswered request */
    VW_NAK_AWAY = 9,    /* dropped while a router restarts: go back in a while, and count no retry */
    VW_NAK_STATUS = 10, /* `psn` ends with the status in `immediate` */
    /* From one switch to another: the QP's peer is behind with its ring, or no longer is. */
    VW_NAK_PAUSE = 16,
    VW_NAK_PROCEED = 17,
    VW_NAK_READY = 18, /* the QP's peer now has a route: VW_NAK_RESEND, if anything was lost before */
};

/* In the `code` of a request to the switch: it went on a direct channel first, and its library has counted it. */
enum { VW_COUNTED = 2 };
/* In the `code` of a request from the switch. */
enum { VW_HAS_RESULT = 1, VW_FROM_LINK = 2 };

/* In the `immediate` of VW_NAK_SEQUENCE and VW_NAK_NOT_READY: the responder has kept `psn` and what followed. A
 * reminder then does for sending them again: an empty VW_SEND with this impossible `message_bytes`. */
#define VW_KEPT 0x100U
#define VW_REMINDER_BYTES UINT32_MAX

struct vw_packet {
    uint32_t payload_bytes;
    uint8_t type;
    uint8_t flags;
    uint8_t code;
    /* Counts a QP's connections, so that a packet from before a reset is known. It is the sender's on the way to the
     * switch, and the receiver's on arrival. */
    uint8_t epoch;
    uint32_t source_qpn;
    uint32_t destination_qpn;
    uint32_t psn;
    uint32_t message_bytes;
    uint32_t offset;  /* of this chunk in the message */
    uint32_t key;     /* rkey or Q_Key */
    uint64_t address; /* of the message's first byte */
    uint32_t immediate;
    /* With VW_SERVED: the requests before this have been carried out. If one of them comes again and is an atomic
     * that the switch ran, `code` is VW_HAS_RESULT and the first operand is its result. From XRC: see transport/xrc.h.
     */
    uint32_t served;
};

struct vw_sge { /* the layout of ibv_sge */
    uint64_t address;
    uint32_t length;
    uint32_t key;
};

struct vw_operands {
    uint64_t compare_add;
    uint64_t swap;
};

/* A datagram's addresses, as the router approved them. The receiver makes the GRH from them. */
struct vw_envelope {
    uint8_t source_gid[16];
    uint8_t destination_gid[16];
    uint32_t flow_label;
    uint8_t traffic_class;
    uint8_t hop_limit;
    uint8_t reserved[2];
};

/* Both ends are told to accept before either is told to send. */
enum vw_direct_step { VW_DIRECT_ACCEPT = 1, VW_DIRECT_SEND = 2 };

/* Traffic between `destination_qpn` and `source_qpn` may take a direct channel. */
struct vw_direct {
    uint32_t slot;
    uint32_t channel;
    uint32_t peer_epoch;
    uint32_t address_handle; /* for datagrams, the sender's; else 0 */
    struct vw_envelope envelope;
};

/* Why a QP went to ERR by itself. */
/* clang-format off */
#define VW_FAILURES(X) \
    X(LENGTH, "a send request has a length that its operation does not allow") \
    X(LOCAL_KEY, "a send request's lkey, range or access is wrong, or its buffer is no longer mapped") \
    X(REQUEST, "a send request's opcode, flags or address handle do not suit the queue pair") \
    X(WINDOW, "a memory window cannot be bound to that region, range or access, or is not this queue pair's") \
    X(BAD_RESPONSE, "the peer's response does not match the request") \
    X(RNR, "the peer had no receive posted, and the RNR retries ran out") \
    X(RETRIES, "the peer did not answer: it is gone, unreachable, or not connected to this queue pair with matching PSNs") \
    X(PEER_INVALID, "the peer found the request invalid: too long, misaligned or not allowed") \
    X(PEER_ACCESS, "the peer refused the rkey, range or access") \
    X(PEER_BUFFER, "the peer could not reach its own buffer") \
    X(DEVICE, "the device reported an error completion") \
    X(MALFORMED, "the peer sent a malformed request") \
    X(MISALIGNED, "the target of an atomic is not aligned to 8 bytes") \
    X(ACCESS_FLAGS, "the queue pair's access flags do not allow the peer's operation") \
    X(REMOTE_KEY, "the peer's rkey, range or access is wrong") \
    X(INVALIDATE, "the peer asked to invalidate a key that is not that of a type 2 window of this queue pair") \
    X(TOO_LONG, "a message is longer than the receive buffer") \
    X(RECEIVE_KEY, "a receive request's lkey, range or access is wrong, or its buffer is no longer mapped") \
    X(UNMAPPED, "the target of the peer's request is no longer mapped") \
    X(OVERRUN, "its completion queue overran")
#define VW_FAILURE_NAME(name, text) VW_FAILURE_##name,
enum vw_failure { VW_NO_FAILURE, VW_FAILURES(VW_FAILURE_NAME) VW_FAILURE_COUNT };
/* clang-format on */

static inline bool vw_is_request(uint8_t type) {
    return type >= VW_SEND && type <= VW_DATAGRAM;
}

static inline bool vw_is_answer(uint8_t type) {
    return type >= VW_ACK && type <= VW_NAK;
}

static inline bool vw_is_atomic(uint8_t type) {
    return type == VW_COMPARE_SWAP || type == VW_FETCH_ADD;
}

static inline bool vw_is_pacing(const struct vw_packet *packet) {
    return packet->type == VW_NAK && (packet->code == VW_NAK_PAUSE || packet->code == VW_NAK_PROCEED);
}

static inline bool vw_is_reminder(const struct vw_packet *packet) {
    return packet->message_bytes == VW_REMINDER_BYTES && packet->type == VW_SEND && packet->payload_bytes == 0;
}

static inline bool vw_psn_before(uint32_t left, uint32_t right) {
    return (int32_t)(left - right) < 0;
}

/* Chunks have fixed boundaries, so a packet that is sent again is the same as the first. */
static inline bool vw_is_chunk(const struct vw_packet *packet) {
    return packet->message_bytes <= VW_MAX_MESSAGE_BYTES && packet->offset % VW_CHUNK_BYTES == 0 &&
           (packet->offset < packet->message_bytes || packet->offset == 0);
}

/* For a packet that passes vw_is_chunk. */
static inline uint32_t vw_chunk_bytes(const struct vw_packet *packet) {
    const uint32_t left = packet->message_bytes - packet->offset;
    return left < VW_CHUNK_BYTES ? left : VW_CHUNK_BYTES;
}

#endif
