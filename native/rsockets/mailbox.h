// A datagram socket's UD QP, and the datagrams that wait for the program, whichever way they came.
#ifndef VERBWAY_RSOCKETS_MAILBOX_H
#define VERBWAY_RSOCKETS_MAILBOX_H

#include "rsockets/peers.h"

struct rs_letter {
    uint8_t *bytes;
    uint32_t length;
    int slot; // Of the inbox, or -1 if `bytes` is from malloc.
    struct sockaddr_in6 source;
};

struct rs_mailbox {
    struct ibv_pd *pd;
    uint32_t send_slots;
    uint32_t next_send_slot;
    uint32_t sends_under_way;
    uint32_t receive_slots;
    struct rs_letter *letters; // A ring with room for every slot, and as many again that came by UDP.
    uint32_t first_letter;
    uint32_t letter_count;
    uint32_t loose_letters;
    size_t loose_bytes;
    bool is_broken;
};

// Does nothing the second time. Returns zero or an errno.
int rs_mailbox_open(struct rs_socket *socket, struct rs_mailbox *mailbox);
void rs_mailbox_close(struct rs_socket *socket, struct rs_mailbox *mailbox);
void rs_mailbox_progress(struct rs_socket *socket, struct rs_mailbox *mailbox);

// Keeps a copy, unless the mailbox is full.
void rs_mailbox_deposit(struct rs_socket *socket, struct rs_mailbox *mailbox, const uint8_t *bytes, size_t length,
                        const struct sockaddr_in6 *source);
void rs_mailbox_drop_first(struct rs_socket *socket, struct rs_mailbox *mailbox);

bool rs_mailbox_fits(const struct rs_peer *peer, size_t length);
// Needs a free slot. Returns zero or an errno.
int rs_mailbox_send(struct rs_socket *socket, struct rs_mailbox *mailbox, const struct rs_peer *peer,
                    struct rs_cursor *cursor);

#endif
