#include "rsockets/introductions.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/clock.h"

enum { MOST_UDP_BYTES = 65536, AT_ONCE = 64 };

int rs_introduce(struct rs_socket *socket, const struct sockaddr_in6 *to, const struct sockaddr_in6 *source,
                 struct rs_transfer *transfer) {
    const bool is_ipv4 = rs_is_ipv4(to);
    const size_t offset = is_ipv4 ? RS_IPV4_OFFSET : 0;
    struct rs_introduction introduction = {.tag = RS_INTRODUCTION_TAG,
                                           .ip_version = is_ipv4 ? 4 : 6,
                                           .type = transfer ? RS_DATA : RS_CONTROL,
                                           .length = is_ipv4 ? RS_IPV4_INTRODUCTION_BYTES : RS_IPV6_INTRODUCTION_BYTES,
                                           .qp_num = htobe32(socket->queues.qp->qp_num)};
    memcpy(introduction.source, source->sin6_addr.s6_addr + offset, sizeof introduction.source - offset);
    const size_t length = transfer ? transfer->cursor.left : 0;
    if (length > MOST_UDP_BYTES)
        return EMSGSIZE;
    uint8_t *packet = malloc(sizeof introduction + length);
    if (!packet)
        return ENOMEM;
    memcpy(packet, &introduction, sizeof introduction);
    if (transfer)
        rs_gather(&transfer->cursor, packet + introduction.length, length);
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    rs_give_address(socket->family, to, &address, &size);
    const int flags = MSG_NOSIGNAL | (transfer && rs_may_block(socket, transfer->flags) ? 0 : MSG_DONTWAIT);
    const long sent = syscall(SYS_sendto, socket->fd, packet, introduction.length + length, flags, &address, size);
    const int error = sent < 0 ? errno : 0;
    free(packet);
    return error;
}

static void take_packet(struct rs_socket *socket, const uint8_t *packet, size_t length,
                        const struct sockaddr_in6 *from) {
    struct rs_datagrams *datagrams = rs_datagrams_of(socket);
    struct rs_introduction introduction = {0};
    memcpy(&introduction, packet, rs_least(length, sizeof introduction));
    const size_t header_bytes = introduction.ip_version == 4 ? RS_IPV4_INTRODUCTION_BYTES : RS_IPV6_INTRODUCTION_BYTES;
    if (introduction.tag != RS_INTRODUCTION_TAG || introduction.length != header_bytes || length < header_bytes ||
        rs_mailbox_open(socket, &datagrams->mailbox))
        return;
    const bool has_data = introduction.type == RS_DATA;
    if (has_data) {
        // Behind what has come by the QP.
        rs_mailbox_progress(socket, &datagrams->mailbox);
        rs_mailbox_deposit(socket, &datagrams->mailbox, packet + header_bytes, length - header_bytes, from);
    }
    struct rs_peer *peer = rs_peer_at(&datagrams->peers, from, &socket->local, vw_now_ns());
    if (!peer)
        return;
    const uint32_t qp_num = be32toh(introduction.qp_num) & RS_QP_NUM_MASK;
    // One that we did not know may be sending to the QP of whoever had this port before.
    const bool is_stranger = peer->qp_num != qp_num;
    peer->qp_num = qp_num;
    peer->is_confirmed = true;
    if (has_data || is_stranger)
        (void)rs_introduce(socket, from, &peer->source, NULL);
}

void rs_take_introductions(struct rs_socket *socket) {
    // Only the service's thread comes here.
    static uint8_t packet[MOST_UDP_BYTES];
    for (int count = 0; count < AT_ONCE; count++) {
        struct sockaddr_storage from = {0};
        socklen_t size = sizeof from;
        const long length = syscall(SYS_recvfrom, socket->fd, packet, sizeof packet, MSG_DONTWAIT, &from, &size);
        if (length < 0 && errno != EAGAIN && errno != EINTR) {
            socket->error = errno;
            rs_changed(socket);
        }
        if (length < 0)
            return;
        const struct sockaddr_in6 source = rs_address_of(&from);
        take_packet(socket, packet, (size_t)length, &source);
    }
}
