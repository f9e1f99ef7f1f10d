#include "rsockets/inflow.h"

#include "client/client.h"

enum { COMPLETIONS_AT_ONCE = 32 };

static void send_credit(struct rs_socket *socket, struct rs_flow *flow, const struct rs_span *grant) {
    flow->credited_messages = flow->received_messages;
    const uint32_t message = rs_message(RS_CREDIT, (uint16_t)(flow->received_messages + socket->options.receive_depth));
    struct rs_write write = {.message = &message};
    if (grant) {
        write.bytes = grant;
        write.length = sizeof *grant;
        write.address = flow->peer_table.address + (flow->given_grants++ % flow->peer_table.length * sizeof *grant);
        write.key = flow->peer_table.key;
    }
    rs_flow_write(socket, flow, &write);
}

// Messages are credited as they arrive, so that only bytes limit what a program may leave unread.
static void give_credit(struct rs_socket *socket, struct rs_flow *flow) {
    const uint32_t size = socket->options.receive_bytes;
    while (!flow->is_broken && !flow->said_disconnect && !flow->peer_stopped_writing &&
           rs_flow_has_room(socket, flow, RS_CONTROL_ROOM)) {
        if (flow->granted_bytes + flow->grant_bytes - flow->read_bytes <= size) {
            const struct rs_span grant =
                rs_span_for_peer(flow, (struct rs_span){(uintptr_t)socket->queues.memory + (flow->granted_bytes % size),
                                                        socket->queues.inbox->rkey, flow->grant_bytes});
            flow->granted_bytes += flow->grant_bytes;
            send_credit(socket, flow, &grant);
        } else if ((uint16_t)(flow->received_messages - flow->credited_messages) >= socket->options.receive_depth / 2) {
            send_credit(socket, flow, NULL);
        } else {
            return;
        }
    }
}

// The peer never says that it has unmapped a buffer, so a new mapping replaces those that it overlaps.
static void learn_mapping(const struct rs_socket *socket, struct rs_flow *flow, uint32_t index) {
    const struct rs_mapping mapping = ((const struct rs_mapping *)(rs_table_of(socket) + RS_SLOTS))[index];
    for (int other = 0; other < socket->options.mappings; other++) {
        struct rs_mapping *known = &flow->mappings[other];
        if (known->offset - mapping.offset < mapping.span.length || mapping.offset - known->offset < known->span.length)
            known->span.length = 0;
    }
    flow->mappings[index] = mapping;
}

// Returns false if the peer has broken the protocol.
static bool take_message(const struct rs_socket *socket, struct rs_flow *flow, const struct ibv_wc *completion) {
    const uint32_t message = be32toh(completion->imm_data);
    const uint32_t value = message & RS_VALUE_MASK;
    if (completion->opcode != IBV_WC_RECV_RDMA_WITH_IMM)
        return false;
    flow->used_receives++;
    switch (message >> RS_TYPE_SHIFT) {
    case RS_DATA:
        if (value > flow->granted_bytes - flow->arrived_bytes)
            return false;
        flow->received_messages++;
        flow->arrived_bytes += value;
        return true;
    case RS_CREDIT:
        flow->message_limit = (uint16_t)value;
        flow->known_grants += completion->byte_len > 0;
        return true;
    case RS_MAPPING:
        if (value >= (uint32_t)socket->options.mappings)
            return false;
        flow->received_messages++;
        learn_mapping(socket, flow, value);
        return true;
    case RS_CONTROL:
        flow->peer_stopped_writing |= value == RS_DISCONNECT || value == RS_SHUTDOWN;
        flow->peer_stopped_reading |= value == RS_DISCONNECT;
        return true;
    default:
        return false;
    }
}

static void take_completion(struct rs_socket *socket, struct rs_flow *flow, const struct ibv_wc *completion) {
    if (completion->status != IBV_WC_SUCCESS) {
        rs_flow_break(socket, flow);
    } else if (!(completion->opcode & IBV_WC_RECV)) {
        flow->completed = (uint32_t)(completion->wr_id >> 32);
        flow->released_bytes = (uint32_t)completion->wr_id;
    } else if (!take_message(socket, flow, completion)) {
        vw_explain("an rsocket's peer broke the protocol, with the message %#x", be32toh(completion->imm_data));
        rs_flow_break(socket, flow);
        flow->granted_bytes = flow->arrived_bytes;
        (void)ibv_modify_qp(socket->queues.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    }
}

void rs_inflow_progress(struct rs_socket *socket, struct rs_flow *flow) {
    struct ibv_wc completions[COMPLETIONS_AT_ONCE];
    int count = 0;
    do {
        count = ibv_poll_cq(socket->queues.cq, COMPLETIONS_AT_ONCE, completions);
        if (count < 0)
            rs_flow_break(socket, flow);
        for (int index = 0; index < count; index++)
            take_completion(socket, flow, &completions[index]);
        if (count > 0)
            rs_changed(socket);
    } while (count == COMPLETIONS_AT_ONCE);
    if (flow->used_receives >= RS_REPOST_BATCH)
        rs_flow_repost(socket, flow);
    give_credit(socket, flow);
}

void rs_inflow_read(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor) {
    const uint32_t size = socket->options.receive_bytes;
    if (rs_unread(flow) == 0)
        rs_inflow_progress(socket, flow);
    while (cursor->left > 0 && rs_unread(flow) > 0) {
        // To the end of a part at most, which can then be granted again.
        const size_t to_boundary = flow->grant_bytes - (flow->read_offset % flow->grant_bytes);
        const size_t count = rs_least(rs_least(cursor->left, rs_unread(flow)), to_boundary);
        rs_scatter(cursor, socket->queues.memory + flow->read_offset, count);
        flow->read_bytes += count;
        flow->read_offset = flow->read_offset + count == size ? 0 : flow->read_offset + count;
        if (count == to_boundary)
            give_credit(socket, flow);
        if (cursor->left > 0 && rs_unread(flow) == 0)
            rs_inflow_progress(socket, flow);
    }
}

void rs_inflow_peek(struct rs_socket *socket, struct rs_flow *flow, struct rs_cursor *cursor) {
    rs_inflow_progress(socket, flow);
    const size_t count = rs_least(cursor->left, rs_unread(flow));
    const size_t first = rs_least(count, socket->options.receive_bytes - flow->read_offset);
    rs_scatter(cursor, socket->queues.memory + flow->read_offset, first);
    rs_scatter(cursor, socket->queues.memory, count - first);
}
