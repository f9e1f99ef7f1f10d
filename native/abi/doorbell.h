/* Wake-ups. The two sides of a port or a channel share a stream socket pair, and a byte means "look at the rings".
 * A side says what it wants to be woken for before it sleeps, so a busy path makes no system call.
 *
 *   sleeper: vw_bell_set, vw_full_fence, look at the rings once more, poll(), read the socket
 *   waker:   show a packet or release space, vw_full_fence, vw_bell_claim, send a byte */
#ifndef VERBWAY_ABI_DOORBELL_H
#define VERBWAY_ABI_DOORBELL_H

#include "abi/packet.h"

enum vw_wake_reason {
    VW_WAKE_PACKET = 1, /* a packet whose effect a program sees only by polling or waiting for a CQ */
    VW_WAKE_WRITE = 2,  /* a WRITE, which a program may be watching its memory for */
    VW_WAKE_ROOM = 4,   /* the waker released space */
    VW_WAKE_URGENT = 8, /* somebody is waiting for what is on the ring */
    /* To the engine: an acknowledgement or more of a stream, from a thread that will ring when it idles. */
    VW_WAKE_LATER = 16,
    VW_WAKE_DATAGRAM = 32, /* on a channel, beside VW_WAKE_PACKET */
    VW_WAKE_IDLE = 64,     /* to the engine: the waker only waits, so the engine may have its CPU */
};

struct vw_bell {
    uint32_t wanted; /* vw_wake_reason bits; 0 while awake */
    uint8_t padding[124];
};

static inline uint32_t vw_wake_reason_of(const struct vw_packet *packet) {
    return packet->type == VW_WRITE && !(packet->flags & VW_WITH_IMMEDIATE) ? VW_WAKE_WRITE : VW_WAKE_PACKET;
}

/* Orders our store (to a ring or a bell) before our load (of the other). Both sides fence, so at
 * least one sees the other's store. */
static inline void vw_full_fence(void) {
#if defined(__x86_64__)
    __asm__ volatile("lock; addl $0, -4(%%rsp)" ::: "memory", "cc"); /* cheaper than mfence */
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

static inline uint32_t vw_bell_wanted(const struct vw_bell *bell) {
    return __atomic_load_n(&bell->wanted, __ATOMIC_RELAXED);
}

/* Stores only a change, so that the other side keeps its copy of the cache line. */
static inline void vw_bell_set(struct vw_bell *bell, uint32_t reasons) {
    if (vw_bell_wanted(bell) != reasons) {
        __atomic_store_n(&bell->wanted, reasons, __ATOMIC_RELAXED);
    }
}

/* True, once for each sleep, if the other side sleeps for one of `reasons`. */
static inline bool vw_bell_claim(struct vw_bell *bell, uint32_t reasons) {
    return (vw_bell_wanted(bell) & reasons) != 0 && __atomic_exchange_n(&bell->wanted, 0, __ATOMIC_RELAXED) != 0;
}

#endif
