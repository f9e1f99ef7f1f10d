#include "rsockets/outflow.h"

#include <byteswap.h>

// Small enough for the two sides to copy at the same time, and for a piece to stay in the cache between its copies.
enum { PIECE_BYTES = 65536 };

static uint32_t outbox_room(const struct rs_socket *socket, const struct rs_flow *flow) {
    return (uint32_t)socket->options.send_bytes - (flow->staged_bytes - flow->released_bytes);
}

static bool has_credit(const struct rs_socket *socket, const struct rs_flow *flow) {
    return flow->sent_messages != flow->message_limit && rs_flow_has_room(socket, flow, 0);
}

bool rs_outflow_can_place(const struct rs_socket *socket, const struct rs_flow *flow) {
    return rs_flow_has_room(socket, flow, 0) && outbox_room(socket, flow) > 0;
}

bool rs_outflow_can_write(const struct rs_socket *socket, const struct rs_flow *flow) {
    return has_credit(socket, flow) && outbox_room(socket, flow) > 0 && flow->unannounced_offers == 0 &&
           (flow->target.length > 0 || flow->used_grants != flow->known_grants);
}

// Sends as much as fits of the next `to.length` bytes. Returns how many.
static uint32_t send_piece(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor, struct rs_span to,
                           bool is_stream) {
    uint8_t inline_bytes[RS_MOST_INLINE_BYTES];
    uint8_t *bytes = inline_bytes;
    uint32_t length = rs_least(rs_least(cursor->left, to.length), PIECE_BYTES);
    const bool is_staged = length > (uint32_t)socket->options.inline_bytes;
    if (is_staged) {
        const uint32_t size = socket->options.send_bytes;
        // An empty outbox starts again where it is warm.
        if (flow->outbox_offset == size || flow->staged_bytes == flow->released_bytes)
            flow->outbox_offset = 0;
        length = rs_least(length, rs_least(outbox_room(socket, flow), size - flow->outbox_offset));
        bytes = (uint8_t *)socket->queues.outbox->addr + flow->outbox_offset;
        flow->outbox_offset += length;
        flow->staged_bytes += length;
    }
    rs_gather(cursor, bytes, length);
    const uint32_t message = rs_message(RS_DATA, length);
    rs_flow_write(socket, flow,
                  &(struct rs_write){.bytes = bytes,
                                     .length = length,
                                     .is_staged = is_staged,
                                     .address = to.address,
                                     .key = to.key,
                                     .message = is_stream ? &message : NULL});
    return length;
}

void rs_outflow_write(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor) {
    if (flow->target.length == 0)
        flow->target = rs_table_of(socket)[flow->used_grants++ % RS_SLOTS];
    if (flow->target.length == 0)
        return;
    const uint32_t length = send_piece(socket, flow, cursor, flow->target, true);
    flow->sent_messages++;
    flow->target.address += length;
    flow->target.length -= length;
}

bool rs_outflow_place(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor, uint64_t offset) {
    for (int index = 0; index < socket->options.mappings; index++) {
        struct rs_span span = flow->mappings[index].span;
        const uint64_t within = offset - flow->mappings[index].offset;
        if (within >= span.length)
            continue;
        span.address += within;
        span.length -= within;
        send_piece(socket, flow, cursor, span, false);
        return true;
    }
    return false;
}

void rs_outflow_announce(struct rs_socket *socket, struct rs_flow *flow) {
    for (struct rs_offer *offer = flow->offers; offer && flow->unannounced_offers > 0; offer = offer->next) {
        if (rs_outflow_has_ended(flow) || !has_credit(socket, flow))
            return;
        if (offer->is_announced)
            continue;
        const struct ibv_mr *mr = offer->mr;
        const struct rs_mapping mapping = {
            flow->peer_swaps ? bswap_64(offer->offset) : offer->offset,
            rs_span_for_peer(flow, (struct rs_span){(uintptr_t)mr->addr, mr->rkey, (uint32_t)mr->length})};
        const uint64_t mappings_address = flow->peer_table.address + (flow->peer_table.length * sizeof mapping.span);
        const uint32_t message = rs_message(RS_MAPPING, offer->index);
        rs_flow_write(socket, flow,
                      &(struct rs_write){.bytes = &mapping,
                                         .length = sizeof mapping,
                                         .address = mappings_address + (offer->index * sizeof mapping),
                                         .key = flow->peer_table.key,
                                         .message = &message});
        flow->sent_messages++;
        offer->is_announced = true;
        flow->unannounced_offers--;
    }
}

void rs_outflow_say(struct rs_socket *socket, struct rs_flow *flow, uint32_t last_word) {
    const bool is_news = last_word == RS_DISCONNECT ? !flow->said_disconnect : !flow->stopped_writing;
    flow->stopped_writing = true;
    flow->said_disconnect |= last_word == RS_DISCONNECT;
    const uint32_t message = rs_message(RS_CONTROL, last_word);
    if (is_news && !flow->is_broken && !flow->peer_stopped_reading)
        rs_flow_write(socket, flow, &(struct rs_write){.is_signaled = true, .message = &message});
}
