/* Wake-ups. Each client has one stream socket pair, and a byte in either direction means "look at
 * the rings". A side arms its bell before it sleeps, so a busy path makes no system call.
 *
 *   sleeper: vw_bell_arm, look at the rings once more, poll(), vw_bell_drain
 *   waker:   publish or release, vw_bell_ring */
#ifndef VERBWAY_ABI_DOORBELL_H
#define VERBWAY_ABI_DOORBELL_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

enum vw_wake_reason {
    VW_WAKE_PRODUCED = 1, /* the waker published records */
    VW_WAKE_CONSUMED = 2, /* the waker released records */
    /* The engine seldom needs these at once, so they stand in for VW_WAKE_PRODUCED when it does not. */
    VW_WAKE_RECEIVES = 4, /* the library published receive requests */
    VW_WAKE_POLLING = 8,  /* a poll found nothing, and the engine has records or a cursor to read */
};

struct vw_bell {
    uint32_t wanted; /* vw_wake_reason bits; 0 while awake */
    uint8_t padding[124];
};

/* Orders our store (of a cursor or a bell) before our load (of the other). Both sides fence, so at
 * least one sees the other's store. */
static inline void vw_full_fence(void) {
#if defined(__x86_64__)
    __asm__ volatile("lock; addl $0, -4(%%rsp)" ::: "memory", "cc"); /* cheaper than mfence */
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

static inline void vw_bell_arm(struct vw_bell *bell, uint32_t reasons) {
    __atomic_store_n(&bell->wanted, reasons, __ATOMIC_RELAXED);
    vw_full_fence();
}

static inline void vw_bell_disarm(struct vw_bell *bell) {
    __atomic_store_n(&bell->wanted, 0, __ATOMIC_RELAXED);
}

/* Wakes the other side if it sleeps for one of `reasons`, and says whether it did. Never blocks:
 * a full socket already holds a wake-up. */
static inline bool vw_bell_ring(struct vw_bell *bell, int socket, uint32_t reasons) {
    vw_full_fence();
    if ((__atomic_load_n(&bell->wanted, __ATOMIC_RELAXED) & reasons) == 0 ||
        __atomic_exchange_n(&bell->wanted, 0, __ATOMIC_RELAXED) == 0) {
        return false;
    }
    const char byte = 0;
    while (send(socket, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == EINTR) {
    }
    return true;
}

/* Takes wake-up bytes off the socket. False once the other side has closed it. */
static inline bool vw_bell_drain(int socket) {
    char bytes[256];
    ssize_t count = recv(socket, bytes, sizeof(bytes), MSG_DONTWAIT);
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

#endif
