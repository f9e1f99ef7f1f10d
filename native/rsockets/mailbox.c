#include "rsockets/mailbox.h"

#include <stdlib.h>

enum { PORT = 1, GRH_BYTES = sizeof(struct ibv_grh), SLOT_BYTES = GRH_BYTES + RS_DATAGRAM_BYTES, AT_ONCE = 32 };

static uint8_t *slot_at(const struct rs_socket *socket, uint64_t slot) {
    return socket->queues.memory + (slot * SLOT_BYTES);
}

static int post_receive(const struct rs_socket *socket, uint64_t slot) {
    struct ibv_sge piece = {(uintptr_t)slot_at(socket, slot), SLOT_BYTES, socket->queues.inbox->lkey};
    struct ibv_recv_wr *refused = NULL;
    return ibv_post_recv(socket->queues.qp, &(struct ibv_recv_wr){.wr_id = slot, .sg_list = &piece, .num_sge = 1},
                         &refused);
}

static int create_qp(struct rs_socket *socket, const struct rs_mailbox *mailbox) {
    struct rs_queues *queues = &socket->queues;
    struct ibv_qp_init_attr init = {.send_cq = queues->cq,
                                    .recv_cq = queues->cq,
                                    .cap = {mailbox->send_slots, mailbox->receive_slots, 1, 1, 0},
                                    .qp_type = IBV_QPT_UD,
                                    .sq_sig_all = 1};
    queues->qp = ibv_create_qp(mailbox->pd, &init);
    if (!queues->qp)
        return errno;
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY}, {IBV_QPS_RTR, 0}, {IBV_QPS_RTS, IBV_QP_SQ_PSN}};
    int error = 0;
    for (size_t step = 0; !error && step < sizeof steps / sizeof steps[0]; step++) {
        struct ibv_qp_attr attr = {.qp_state = steps[step].state, .qkey = RDMA_UDP_QKEY, .port_num = PORT};
        error = ibv_modify_qp(queues->qp, &attr, IBV_QP_STATE | steps[step].mask);
    }
    for (uint32_t slot = 0; !error && slot < mailbox->receive_slots; slot++)
        error = post_receive(socket, slot);
    return error;
}

static int open_all(struct rs_socket *socket, struct rs_mailbox *mailbox) {
    const struct rs_options *options = &socket->options;
    mailbox->send_slots = rs_least(options->send_depth, options->send_bytes / RS_DATAGRAM_BYTES);
    mailbox->receive_slots = rs_least(options->receive_depth, options->receive_bytes / RS_DATAGRAM_BYTES);
    mailbox->letters = calloc(2 * (size_t)mailbox->receive_slots, sizeof *mailbox->letters);
    struct ibv_context **devices = mailbox->letters ? rdma_get_devices(NULL) : NULL;
    if (!devices)
        return errno;
    mailbox->pd = ibv_alloc_pd(devices[0]);
    int error = mailbox->pd ? 0 : errno;
    rdma_free_devices(devices);
    if (!error)
        error = rs_queues_open(&socket->queues, mailbox->pd, (int)(mailbox->send_slots + mailbox->receive_slots),
                               (size_t)mailbox->receive_slots * SLOT_BYTES, IBV_ACCESS_LOCAL_WRITE,
                               (size_t)mailbox->send_slots * RS_DATAGRAM_BYTES);
    return error ? error : create_qp(socket, mailbox);
}

int rs_mailbox_open(struct rs_socket *socket, struct rs_mailbox *mailbox) {
    if (socket->queues.qp)
        return 0;
    const int error = open_all(socket, mailbox);
    if (error)
        rs_mailbox_close(socket, mailbox);
    // Those who sleep have a channel to watch now.
    rs_changed(socket);
    return error;
}

void rs_mailbox_close(struct rs_socket *socket, struct rs_mailbox *mailbox) {
    mailbox->is_broken = true;
    while (mailbox->letter_count > 0)
        rs_mailbox_drop_first(socket, mailbox);
    if (socket->queues.qp)
        ibv_destroy_qp(socket->queues.qp);
    rs_queues_close(&socket->queues);
    if (mailbox->pd)
        ibv_dealloc_pd(mailbox->pd);
    free(mailbox->letters);
    *mailbox = (struct rs_mailbox){0};
}

static void append(struct rs_mailbox *mailbox, const struct rs_letter *letter) {
    mailbox->letters[(mailbox->first_letter + mailbox->letter_count++) % (2 * mailbox->receive_slots)] = *letter;
}

void rs_mailbox_deposit(struct rs_socket *socket, struct rs_mailbox *mailbox, const uint8_t *bytes, size_t length,
                        const struct sockaddr_in6 *source) {
    if (mailbox->loose_letters == mailbox->receive_slots ||
        mailbox->loose_bytes >= (size_t)socket->options.receive_bytes)
        return;
    uint8_t *copy = malloc(length + 1);
    if (!copy)
        return;
    memcpy(copy, bytes, length);
    mailbox->loose_letters++;
    mailbox->loose_bytes += length;
    append(mailbox, &(struct rs_letter){copy, (uint32_t)length, -1, *source});
    rs_changed(socket);
}

void rs_mailbox_drop_first(struct rs_socket *socket, struct rs_mailbox *mailbox) {
    const struct rs_letter *letter = &mailbox->letters[mailbox->first_letter];
    if (letter->slot < 0) {
        mailbox->loose_letters--;
        mailbox->loose_bytes -= letter->length;
        free(letter->bytes);
    } else if (!mailbox->is_broken) {
        mailbox->is_broken = post_receive(socket, letter->slot) != 0;
    }
    mailbox->first_letter = (mailbox->first_letter + 1) % (2 * mailbox->receive_slots);
    mailbox->letter_count--;
}

// Returns whether the datagram is well formed, and one for this socket.
static bool open_letter(const struct rs_socket *socket, const struct ibv_wc *completion, struct rs_letter *letter) {
    uint8_t *bytes = slot_at(socket, completion->wr_id) + GRH_BYTES;
    struct rs_sender sender;
    memcpy(&sender, bytes, sizeof sender);
    const bool is_ipv4 = sender.ip_version == 4 && sender.length == RS_IPV4_SENDER_BYTES;
    const bool is_ipv6 = sender.ip_version == 6 && sender.length == RS_IPV6_SENDER_BYTES && socket->family == AF_INET6;
    if ((!is_ipv4 && !is_ipv6) || completion->byte_len < (uint32_t)GRH_BYTES + sender.length)
        return false;
    *letter = (struct rs_letter){bytes + sender.length, completion->byte_len - GRH_BYTES - sender.length,
                                 (int)completion->wr_id, rs_wildcard(AF_INET)};
    letter->source.sin6_port = sender.port;
    if (is_ipv4)
        memcpy(letter->source.sin6_addr.s6_addr + RS_IPV4_OFFSET, sender.ipv4, sizeof sender.ipv4);
    else
        memcpy(&letter->source.sin6_addr, sender.ipv6, sizeof sender.ipv6);
    return !socket->is_connected || rs_same_address(&letter->source, &socket->remote);
}

static void take_completion(struct rs_socket *socket, struct rs_mailbox *mailbox, const struct ibv_wc *completion) {
    struct rs_letter letter;
    if (completion->status != IBV_WC_SUCCESS)
        mailbox->is_broken = true;
    else if (completion->opcode == IBV_WC_SEND)
        mailbox->sends_under_way--;
    else if (open_letter(socket, completion, &letter))
        append(mailbox, &letter);
    else
        mailbox->is_broken |= post_receive(socket, completion->wr_id) != 0;
}

void rs_mailbox_progress(struct rs_socket *socket, struct rs_mailbox *mailbox) {
    struct ibv_wc completions[AT_ONCE];
    for (int count = AT_ONCE; count == AT_ONCE && socket->queues.qp && !mailbox->is_broken;) {
        count = ibv_poll_cq(socket->queues.cq, AT_ONCE, completions);
        mailbox->is_broken = count < 0;
        for (int index = 0; index < count; index++)
            take_completion(socket, mailbox, &completions[index]);
        if (count != 0)
            rs_changed(socket);
    }
}

bool rs_mailbox_fits(const struct rs_peer *peer, size_t length) {
    return length <=
           RS_DATAGRAM_BYTES - (size_t)(rs_is_ipv4(&peer->source) ? RS_IPV4_SENDER_BYTES : RS_IPV6_SENDER_BYTES);
}

int rs_mailbox_send(struct rs_socket *socket, struct rs_mailbox *mailbox, const struct rs_peer *peer,
                    struct rs_cursor *cursor) {
    const uint8_t *ip = peer->source.sin6_addr.s6_addr;
    struct rs_sender sender = {.ip_version = 6, .length = RS_IPV6_SENDER_BYTES, .port = peer->source.sin6_port};
    if (rs_is_ipv4(&peer->source)) {
        sender.ip_version = 4;
        sender.length = RS_IPV4_SENDER_BYTES;
        memcpy(sender.ipv4, ip + RS_IPV4_OFFSET, sizeof sender.ipv4);
    } else {
        memcpy(sender.ipv6, ip, sizeof sender.ipv6);
    }
    uint8_t *bytes = (uint8_t *)socket->queues.outbox->addr + ((size_t)mailbox->next_send_slot * RS_DATAGRAM_BYTES);
    struct ibv_sge piece = {(uintptr_t)bytes, sender.length + cursor->left, socket->queues.outbox->lkey};
    memcpy(bytes, &sender, sizeof sender);
    rs_gather(cursor, bytes + sender.length, cursor->left);
    struct ibv_send_wr request = {
        .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = {peer->ah, peer->qp_num, RDMA_UDP_QKEY}};
    struct ibv_send_wr *refused = NULL;
    const int error = ibv_post_send(socket->queues.qp, &request, &refused);
    if (error)
        return error;
    mailbox->next_send_slot = (mailbox->next_send_slot + 1) % mailbox->send_slots;
    mailbox->sends_under_way++;
    return 0;
}
