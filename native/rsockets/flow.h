// The state of a connection's two directions, and the requests that they share a send queue for.
#ifndef VERBWAY_RSOCKETS_FLOW_H
#define VERBWAY_RSOCKETS_FLOW_H

#include "rsockets/socket.h"

enum {
    // rdma-core has two. With more, the sender goes on while the receiver is still reading the first part.
    RS_SLOTS = 8,
    // Credits and the last words count against no limit, so both queues have room for them on top.
    RS_CONTROL_ROOM = 16,
    RS_LAST_WORDS = 2,
    RS_REPOST_BATCH = 16,
};

// A buffer that the program has given to riomap.
struct rs_offer {
    struct rs_offer *next;
    struct ibv_mr *mr;
    uint64_t offset;
    int index; // In the peer's table, or -1 if it is not for the peer.
    bool is_announced;
};

// Counts that wrap are compared by their difference.
struct rs_flow {
    uint32_t posted;
    uint32_t completed;
    uint32_t last_signaled;

    // Sending. The outbox is a ring that holds bytes until they are acknowledged.
    uint32_t outbox_offset;
    uint32_t staged_bytes;
    uint32_t released_bytes;
    uint16_t sent_messages;
    uint16_t message_limit;
    struct rs_span target; // What is left of the current grant.
    uint32_t known_grants;
    uint32_t used_grants;

    // Receiving. The inbox is a ring, followed by our table.
    uint64_t granted_bytes;
    uint64_t arrived_bytes;
    uint64_t read_bytes;
    uint32_t read_offset;
    uint32_t grant_bytes;
    uint32_t given_grants;
    uint16_t received_messages;
    uint16_t credited_messages;
    uint32_t used_receives;

    struct rs_span peer_table;
    uint32_t peer_mappings; // The room in that.
    bool peer_swaps;
    struct rs_offer *offers;
    unsigned unannounced_offers;
    struct rs_mapping *mappings; // The peer's offers, copied out of the table that it can write.

    bool stopped_reading;
    bool stopped_writing;
    bool said_disconnect;
    bool peer_stopped_writing;
    bool peer_stopped_reading;
    bool is_broken;
};

// Makes the queues, posts the receives, and says what the peer must know. Returns zero or an errno.
int rs_flow_open(struct rs_socket *socket, struct rs_flow *flow, struct rdma_cm_id *id, struct rs_greeting *ours);
bool rs_greeting_is_valid(const struct rs_greeting *greeting);
void rs_flow_meet(const struct rs_socket *socket, struct rs_flow *flow, const struct rs_greeting *theirs);
void rs_flow_close(struct rs_socket *socket, struct rs_flow *flow, struct rdma_cm_id *id);

// Our table's slots, and after them its mappings.
static inline const struct rs_span *rs_table_of(const struct rs_socket *socket) {
    return (const struct rs_span *)(socket->queues.memory + socket->options.receive_bytes);
}

// In the byte order of the peer's table.
struct rs_span rs_span_for_peer(const struct rs_flow *flow, struct rs_span span);

static inline bool rs_flow_has_room(const struct rs_socket *socket, const struct rs_flow *flow, int beyond_depth) {
    return flow->posted - flow->completed < (uint32_t)(socket->options.send_depth + beyond_depth);
}

// A WRITE of `bytes`: inline, unless they lie in the outbox. `message` is immediate data, or NULL for none.
struct rs_write {
    const void *bytes;
    uint32_t length;
    bool is_staged;
    bool is_signaled;
    uint64_t address;
    uint32_t key;
    const uint32_t *message;
};
void rs_flow_write(struct rs_socket *socket, struct rs_flow *flow, const struct rs_write *write);

// Posts receives again, each time that a batch has been used.
void rs_flow_repost(struct rs_socket *socket, struct rs_flow *flow);
// The connection is over. Unless the peer had finished, the program is told that bytes may be missing.
void rs_flow_break(struct rs_socket *socket, struct rs_flow *flow);

#endif
