#include "rsockets/flow.h"

#include <byteswap.h>
#include <stdlib.h>

enum { SPARE_RECEIVES = RS_CONTROL_ROOM + RS_REPOST_BATCH, SIGNALS_PER_QUEUE = 4 };

static struct rs_span swapped(struct rs_span span) {
    return (struct rs_span){bswap_64(span.address), bswap_32(span.key), bswap_32(span.length)};
}

// To big-endian, or from it.
static struct rs_span converted(struct rs_span span) {
    return BYTE_ORDER == BIG_ENDIAN ? span : swapped(span);
}

struct rs_span rs_span_for_peer(const struct rs_flow *flow, struct rs_span span) {
    return flow->peer_swaps ? swapped(span) : span;
}

static int post_receives(struct ibv_qp *qp, uint32_t count) {
    struct ibv_recv_wr requests[RS_REPOST_BATCH];
    for (uint32_t index = 0; index < count; index++)
        requests[index] = (struct ibv_recv_wr){.next = index + 1 < count ? &requests[index + 1] : NULL};
    struct ibv_recv_wr *refused = NULL;
    return ibv_post_recv(qp, requests, &refused);
}

void rs_flow_repost(struct rs_socket *socket, struct rs_flow *flow) {
    for (; flow->used_receives >= RS_REPOST_BATCH; flow->used_receives -= RS_REPOST_BATCH) {
        if (!flow->is_broken && post_receives(socket->queues.qp, RS_REPOST_BATCH))
            rs_flow_break(socket, flow);
    }
}

static int create_qp(struct rs_socket *socket, struct rdma_cm_id *id, uint32_t sends, uint32_t receives) {
    struct ibv_qp_init_attr attr = {.send_cq = socket->queues.cq,
                                    .recv_cq = socket->queues.cq,
                                    .cap = {sends, receives, 1, 1, (uint32_t)socket->options.inline_bytes},
                                    .qp_type = IBV_QPT_RC};
    if (rdma_create_qp(id, NULL, &attr))
        return errno;
    socket->queues.qp = id->qp;
    int error = 0;
    for (uint32_t posted = 0; !error && posted < receives; posted += RS_REPOST_BATCH)
        error = post_receives(id->qp, rs_least(RS_REPOST_BATCH, receives - posted));
    return error;
}

int rs_flow_open(struct rs_socket *socket, struct rs_flow *flow, struct rdma_cm_id *id, struct rs_greeting *ours) {
    const struct rs_options *options = &socket->options;
    const int sends = options->send_depth + RS_CONTROL_ROOM + RS_LAST_WORDS;
    const int receives = options->receive_depth + SPARE_RECEIVES;
    const size_t table_bytes = (RS_SLOTS * sizeof(struct rs_span)) + (options->mappings * sizeof(struct rs_mapping));
    *flow = (struct rs_flow){.known_grants = 1,
                             .used_grants = 1,
                             .given_grants = 1,
                             .granted_bytes = options->receive_bytes / 2,
                             .mappings = calloc(options->mappings + 1, sizeof(struct rs_mapping))};
    if (!flow->mappings)
        return ENOMEM;
    int error = rs_queues_open(&socket->queues, id->pd, sends + receives, options->receive_bytes + table_bytes,
                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, options->send_bytes);
    if (error || (error = create_qp(socket, id, sends, receives)))
        return error;
    const uint32_t key = socket->queues.inbox->rkey;
    *ours = (struct rs_greeting){
        .version = RS_VERSION,
        .flags = RS_OWN_BYTE_ORDER | RS_HAS_MAPPINGS,
        .messages = htobe16(options->receive_depth),
        .mappings = options->mappings <= RS_MOST_PLAIN_MAPPINGS
                        ? options->mappings
                        : RS_MOST_PLAIN_MAPPINGS + (options->mappings / RS_MAPPINGS_UNIT),
        .table = converted((struct rs_span){(uintptr_t)rs_table_of(socket), key, RS_SLOTS}),
        .first_grant = converted((struct rs_span){(uintptr_t)socket->queues.memory, key, flow->granted_bytes})};
    return 0;
}

bool rs_greeting_is_valid(const struct rs_greeting *greeting) {
    return greeting->version == RS_VERSION && greeting->messages != 0 && be32toh(greeting->table.length) >= 2;
}

void rs_flow_meet(const struct rs_socket *socket, struct rs_flow *flow, const struct rs_greeting *theirs) {
    flow->message_limit = be16toh(theirs->messages);
    flow->target = converted(theirs->first_grant);
    flow->peer_table = converted(theirs->table);
    flow->peer_swaps = (theirs->flags & RS_BIG_ENDIAN) != RS_OWN_BYTE_ORDER;
    if (theirs->flags & RS_HAS_MAPPINGS)
        flow->peer_mappings = theirs->mappings <= RS_MOST_PLAIN_MAPPINGS
                                  ? theirs->mappings
                                  : (theirs->mappings - RS_MOST_PLAIN_MAPPINGS) * RS_MAPPINGS_UNIT;
    // With no more parts than slots, a slot's last grant has been read by the time that it is written again.
    uint32_t parts = RS_SLOTS;
    while (parts > flow->peer_table.length)
        parts /= 2;
    flow->grant_bytes = socket->options.receive_bytes / parts;
}

void rs_flow_close(struct rs_socket *socket, struct rs_flow *flow, struct rdma_cm_id *id) {
    if (socket->queues.qp)
        rdma_destroy_qp(id);
    while (flow->offers) {
        struct rs_offer *offer = flow->offers;
        flow->offers = offer->next;
        ibv_dereg_mr(offer->mr);
        free(offer);
    }
    free(flow->mappings);
    rs_queues_close(&socket->queues);
    *flow = (struct rs_flow){0};
}

// A completion says how far the queue and the outbox have got, so most requests need none.
void rs_flow_write(struct rs_socket *socket, struct rs_flow *flow, const struct rs_write *write) {
    flow->posted++;
    const bool is_signaled =
        write->is_signaled || write->is_staged ||
        flow->posted - flow->last_signaled >= (uint32_t)socket->options.send_depth / SIGNALS_PER_QUEUE;
    if (is_signaled)
        flow->last_signaled = flow->posted;
    struct ibv_sge piece = {(uintptr_t)write->bytes, write->length, socket->queues.outbox->lkey};
    struct ibv_send_wr request;
    request.wr_id = (uint64_t)flow->posted << 32 | flow->staged_bytes;
    request.next = NULL;
    request.sg_list = &piece;
    request.num_sge = write->length > 0;
    request.opcode = write->message ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    request.send_flags = (is_signaled ? IBV_SEND_SIGNALED : 0) | (write->is_staged ? 0 : IBV_SEND_INLINE);
    request.imm_data = write->message ? *write->message : 0;
    request.wr.rdma.remote_addr = write->address;
    request.wr.rdma.rkey = write->key;
    struct ibv_send_wr *refused = NULL;
    if (ibv_post_send(socket->queues.qp, &request, &refused))
        rs_flow_break(socket, flow);
}

void rs_flow_break(struct rs_socket *socket, struct rs_flow *flow) {
    if (flow->is_broken)
        return;
    flow->is_broken = true;
    if (!flow->peer_stopped_writing && !flow->said_disconnect)
        socket->error = ECONNRESET;
    rs_changed(socket);
}
