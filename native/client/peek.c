#include "client/peek.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>

static atomic_uint own_signals;

void vw_note_own_signal(void) {
    atomic_fetch_add_explicit(&own_signals, 1, memory_order_relaxed);
}

unsigned vw_client_own_signals(void) {
    return atomic_load_explicit(&own_signals, memory_order_relaxed);
}

// gVisor does not restart recv after a handler, whatever SA_RESTART says.
ssize_t vw_client_peek(int fd) {
    for (;;) {
        const unsigned before = atomic_load_explicit(&own_signals, memory_order_relaxed);
        char byte = 0;
        const ssize_t peeked = recv(fd, &byte, 1, MSG_PEEK);
        if (peeked >= 0 || errno != EINTR || atomic_load_explicit(&own_signals, memory_order_relaxed) == before)
            return peeked;
    }
}
