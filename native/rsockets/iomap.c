// Writing straight into the peer's buffers.
#include <rdma/rsocket.h>
#include <stdlib.h>

#include "rsockets/outflow.h"
#include "rsockets/stream_kind.h"

// Gives it locked, or NULL with errno set.
static struct rs_socket *enter_connection(int fd) {
    struct rs_socket *socket = rs_enter(fd);
    if (!socket || (socket->kind == &rs_stream_kind && socket->is_connected))
        return socket;
    rs_leave(socket, socket->kind == &rs_stream_kind ? ENOTCONN : EOPNOTSUPP);
    return NULL;
}

// The list is in the order of the indexes, so the first gap is the lowest free one. False if there is none.
static bool insert(struct rs_flow *flow, struct rs_offer *offer, bool is_for_peer) {
    struct rs_offer **link = &flow->offers;
    offer->index = is_for_peer ? 0 : -1;
    for (; is_for_peer && *link && (*link)->index <= offer->index; link = &(*link)->next)
        offer->index += (*link)->index == offer->index;
    if (is_for_peer && (uint32_t)offer->index >= flow->peer_mappings)
        return false;
    offer->is_announced = !is_for_peer;
    flow->unannounced_offers += is_for_peer;
    offer->next = *link;
    *link = offer;
    return true;
}

static int add_offer(struct rs_socket *socket, void *buffer, size_t length, bool is_for_peer, uint64_t offset) {
    struct rs_flow *flow = &rs_stream_of(socket)->flow;
    struct rs_offer *offer = calloc(1, sizeof *offer);
    if (!offer)
        return ENOMEM;
    offer->offset = offset;
    const int access = is_for_peer ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0;
    offer->mr = ibv_reg_mr(socket->queues.qp->pd, buffer, length, access);
    if (offer->mr && insert(flow, offer, is_for_peer)) {
        rs_outflow_announce(socket, flow);
        return 0;
    }
    const int error = offer->mr ? ENOMEM : errno;
    if (offer->mr)
        ibv_dereg_mr(offer->mr);
    free(offer);
    return error;
}

off_t riomap(int socket, void *buf, size_t len, int prot, int flags, off_t offset) {
    (void)flags;
    if ((prot & ~PROT_WRITE) || len > UINT32_MAX)
        return rs_result(-EINVAL);
    struct rs_socket *entered = enter_connection(socket);
    if (offset == -1)
        offset = (off_t)(uintptr_t)buf;
    return !entered || rs_leave(entered, add_offer(entered, buf, len, prot & PROT_WRITE, offset)) ? -1 : offset;
}

int riounmap(int socket, void *buf, size_t len) {
    struct rs_socket *entered = enter_connection(socket);
    if (!entered)
        return -1;
    struct rs_flow *flow = &rs_stream_of(entered)->flow;
    struct rs_offer **link = &flow->offers;
    while (*link && ((*link)->mr->addr != buf || (*link)->mr->length != len))
        link = &(*link)->next;
    struct rs_offer *offer = *link;
    if (!offer)
        return rs_leave(entered, EINVAL);
    *link = offer->next;
    flow->unannounced_offers -= !offer->is_announced;
    ibv_dereg_mr(offer->mr);
    free(offer);
    return rs_leave(entered, 0);
}

size_t riowrite(int socket, const void *buf, size_t count, off_t offset, int flags) {
    struct rs_socket *entered = enter_connection(socket);
    if (!entered)
        return (size_t)-1;
    const struct iovec buffer = {(void *)buf, count};
    struct rs_transfer transfer = {.cursor = {&buffer, 0, count}, .flags = flags};
    const ssize_t result = rs_stream_send(entered, &transfer, &(uint64_t){offset});
    rs_unlock(entered);
    return (size_t)rs_result(result);
}
