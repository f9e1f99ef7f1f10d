// The verbs objects of one socket.
#ifndef VERBWAY_RSOCKETS_QUEUES_H
#define VERBWAY_RSOCKETS_QUEUES_H

#include <infiniband/verbs.h>
#include <stdbool.h>

struct rs_queues {
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp; // Its maker's to destroy, first.
    bool is_armed;     // Or its event is waiting in the channel.
    uint8_t *memory;
    size_t memory_bytes;
    struct ibv_mr *inbox; // The only part that a peer can write.
    struct ibv_mr *outbox;
};

// Makes all but the QP. Returns zero or an errno; either way rs_queues_close undoes it.
int rs_queues_open(struct rs_queues *queues, struct ibv_pd *pd, int completions, size_t inbox_bytes, int inbox_access,
                   size_t outbox_bytes);
void rs_queues_close(struct rs_queues *queues);

// Takes the event that has made the channel readable.
void rs_queues_take_event(struct rs_queues *queues);

#endif
