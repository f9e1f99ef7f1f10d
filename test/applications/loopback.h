// Two peers in one process, connected to each other.
#pragma once
#include "peer.h"

enum { LOOPBACK_BYTES = 1 << 16 };

static struct peer near;
static struct peer far;

static inline void connect_loopback(struct peer_options options) {
    peer_open(&near, options, aligned_alloc(4096, LOOPBACK_BYTES), LOOPBACK_BYTES);
    peer_open(&far, options, aligned_alloc(4096, LOOPBACK_BYTES), LOOPBACK_BYTES);
    fill_pattern(near.memory, LOOPBACK_BYTES, 1);
    fill_pattern(far.memory, LOOPBACK_BYTES, 2);
    OK(peer_to_rtr(&near, peer_card(&far)));
    OK(peer_to_rtr(&far, peer_card(&near)));
    peer_to_rts(&near);
    peer_to_rts(&far);
}

static inline struct ibv_wc succeeded(const struct peer *peer) {
    const struct ibv_wc completion = next_completion(peer->cq);
    CHECK_EQ(completion.status, IBV_WC_SUCCESS);
    return completion;
}

static inline void await_event(const struct peer *peer, enum ibv_event_type type) {
    struct ibv_async_event event;
    do {
        OK(ibv_get_async_event(peer->context, &event));
        ibv_ack_async_event(&event);
    } while (event.event_type != type);
}
