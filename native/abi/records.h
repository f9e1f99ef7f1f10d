/* The memory that a client shares with the engine, and the records on its three rings.
 * Opcodes, statuses, flags and event types have the values of <infiniband/verbs.h>. */
#ifndef VERBWAY_ABI_RECORDS_H
#define VERBWAY_ABI_RECORDS_H

#include "abi/doorbell.h"
#include "abi/ring.h"

#define VW_RING_ABI_VERSION 1U

#define VW_CHUNK_BYTES 65536U /* the most that one fetch or store moves */
#define VW_MAX_MESSAGE_BYTES (1U << 30)
#define VW_MAX_SGE 32U
#define VW_MAX_INLINE_BYTES 1024U
#define VW_EAGER_BYTES 256U /* the most that rides in a request that is not inline */
#define VW_MAX_QUEUE_DEPTH 32768U
#define VW_MAX_READS_IN_FLIGHT 16U
#define VW_MTU_BYTES 4096U
#define VW_GRH_BYTES 40U

#define VW_SUBMIT_OFFSET 4096U
#define VW_SUBMIT_BYTES (256U << 10)
#define VW_WORK_OFFSET (VW_SUBMIT_OFFSET + VW_SUBMIT_BYTES)
#define VW_WORK_BYTES (1U << 20)
#define VW_REPLY_OFFSET (VW_WORK_OFFSET + VW_WORK_BYTES)
#define VW_REPLY_BYTES (1U << 20)
#define VW_SHARED_BYTES (VW_REPLY_OFFSET + VW_REPLY_BYTES)

/* A relaxed word that steers waiting. A wrong value costs time and nothing else. */
struct vw_hint {
    uint32_t value;
    uint8_t padding[124];
};

/* At offset 0 of the shared memory. */
struct vw_shared {
    struct vw_ring_cursors submit; /* library to engine: work requests */
    struct vw_ring_cursors work;   /* engine to library: memory access, completions, events */
    struct vw_ring_cursors reply;  /* library to engine: what memory access gave */
    struct vw_bell engine_bell;
    struct vw_bell library_bell; /* armed by the progress thread, for VW_WAKE_PRODUCED */
    /* Library: 1 after an empty poll; 0 after a poll that found something, or arming a CQ. While it
     * is 1 the engine expects the poller to come back, and is slow to wake the progress thread. */
    struct vw_hint polling;
    /* Library: not 0 while a CQ is armed. Set it, fence, then drain the work ring. While it is 0,
     * completions alone wake the progress thread only after a millisecond or so. */
    struct vw_hint armed;
    /* Engine: the CPU that it last ran on. */
    struct vw_hint engine_cpu;
    /* Library: 1 + the CPU on which a thread last waited for work, yielding. */
    struct vw_hint library_cpu;
    /* Library: 1 in a sandbox, where system calls are slow. While such a client is busy, both
     * sides poll, and neither asks for the doorbell. */
    struct vw_hint sandboxed;
    /* Library: the end of the last work record that it began to serve. The program may see what a
     * record does, and exit, before the cursor moves. The engine reads this only once it has gone. */
    uint64_t work_begun;
};

enum vw_record_type {
    VW_SUBMIT_SEND = 1,
    VW_SUBMIT_RECV = 2,
    VW_SUBMIT_SRQ_RECV = 3,
    VW_SUBMIT_FAIL_QP = 4,

    VW_WORK_FETCH = 16,
    VW_WORK_STORE = 17,
    VW_WORK_ATOMIC = 18,
    VW_WORK_COMPLETION = 19,
    VW_WORK_EVENT = 20,

    VW_REPLY_DATA = 32,
    VW_REPLY_FAULT = 33,
    VW_REPLY_STORE_FAULT = 34,
};

/* ---- Submit ring. The library enforces queue depths; exceeding one fails the QP. ---- */

struct vw_sge { /* the layout of ibv_sge */
    uint64_t address;
    uint32_t length;
    uint32_t key;
};

/* In vw_send.header.flags, beside IBV_SEND_FENCE, _SIGNALED, _SOLICITED and _INLINE. The library
 * sets IBV_SEND_SIGNALED for a QP with sq_sig_all. */
#define VW_SEND_EAGER 0x100U

/* Followed by `sge_count` vw_sge, a vw_bind (IBV_WR_BIND_MW only), then `payload_bytes` bytes.
 * IBV_SEND_INLINE: no SGEs, only payload. VW_SEND_EAGER: SGEs, whose keys the engine checks, and a
 * copy of all their bytes; for a SEND or WRITE of up to VW_EAGER_BYTES that is not behind a fence.
 * If that copy faults, leave it out. */
struct vw_send {
    struct vw_record header;
    uint64_t wr_id;
    uint32_t qpn;
    uint8_t opcode; /* ibv_wr_opcode */
    uint8_t sge_count;
    uint16_t payload_bytes;
    uint32_t immediate; /* as given (big-endian); or the key to invalidate */
    uint32_t rkey;      /* for a bind, the window's present key */
    union {
        uint64_t remote_address;
        struct {
            uint32_t ah;
            uint32_t qpn; /* the Q_Key goes in `rkey` */
        } datagram;
    } to;
    uint64_t compare_add;
    uint64_t swap;
};

struct vw_bind {
    uint64_t address;
    uint64_t length;
    uint32_t region_key;
    uint32_t new_key;
    uint32_t access;      /* ibv_access_flags */
    uint32_t window_type; /* 1 from ibv_bind_mw, 2 from a posted work request */
};

/* Followed by `sge_count` vw_sge. */
struct vw_recv {
    struct vw_record header;
    uint64_t wr_id;
    uint32_t queue; /* QP number, or SRQ id */
    uint32_t sge_count;
};

/* A CQ of this QP overran: the engine moves it to the error state, with IBV_EVENT_QP_FATAL. */
struct vw_fail_qp {
    struct vw_record header;
    uint32_t qpn;
    uint32_t reserved;
};

/* ---- Work ring. The library serves records in order. Releasing a record acknowledges it, so
 * publish its reply first. Then ring the engine: VW_WAKE_CONSUMED, with VW_WAKE_PRODUCED if there
 * were replies. The engine always drains the reply ring, so a full one only needs a retry.
 * Addresses are virtual addresses of the client. ---- */

struct vw_span {
    uint64_t address;
    uint64_t length;
};

/* Followed by `span_count` vw_span, `length` bytes in all. Answer: VW_REPLY_DATA or _FAULT. */
struct vw_fetch {
    struct vw_record header;
    uint32_t length;
    uint32_t span_count;
};

/* In vw_store.header.flags: the bytes answer a READ or atomic of this QP's send queue. */
#define VW_STORE_RESPONSE 1U

/* Followed by `length` bytes; the last one must land last. There is no answer unless the copy
 * faults. Then the library sends VW_REPLY_STORE_FAULT and, because completions may already be on
 * the ring, poisons the QP's send queue (VW_STORE_RESPONSE) or receive queue (otherwise) until the
 * QP is reset: the next successful completion becomes IBV_WC_LOC_PROT_ERR, later ones
 * IBV_WC_WR_FLUSH_ERR. */
struct vw_store {
    struct vw_record header;
    uint64_t address;
    uint32_t length;
    uint32_t qpn;
};

/* Answer: VW_REPLY_DATA with the 8 bytes found, or VW_REPLY_FAULT. */
struct vw_atomic {
    struct vw_record header;
    uint64_t address;
    uint64_t compare_add;
    uint64_t swap;
    uint32_t opcode; /* IBV_WR_ATOMIC_CMP_AND_SWP or IBV_WR_ATOMIC_FETCH_AND_ADD */
    uint32_t reserved;
};

/* In vw_completion.header.flags. */
#define VW_COMPLETION_RECEIVE 1U /* for the QP's receive CQ; it frees one receive (or SRQ) slot */
#define VW_COMPLETION_SOLICITED 2U

struct vw_completion {
    struct vw_record header;
    uint64_t wr_id;
    uint32_t qpn;
    uint32_t byte_length;
    uint32_t immediate; /* or the invalidated key */
    uint32_t source_qpn;
    uint32_t sends_retired; /* send queue: requests finished since creation or reset, modulo 2^32 */
    uint8_t status;         /* ibv_wc_status */
    uint8_t opcode;         /* ibv_wc_opcode */
    uint8_t wc_flags;       /* ibv_wc_flags */
    uint8_t service_level;
};

struct vw_event {
    struct vw_record header;
    uint32_t type;   /* ibv_event_type */
    uint32_t object; /* QP number, SRQ id, or port number (for every context) */
};

/* ---- Reply ring. Fetches and atomics are answered in order. ---- */

/* VW_REPLY_DATA is followed by `length` bytes. VW_REPLY_FAULT has length 0. */
struct vw_reply {
    struct vw_record header;
    uint32_t length;
    uint32_t reserved;
};

struct vw_store_fault {
    struct vw_record header; /* flags: those of the store */
    uint64_t position;       /* of the store on the work ring */
    uint32_t qpn;
    uint32_t reserved;
};

#endif
