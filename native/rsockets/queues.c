#include "rsockets/queues.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int rs_queues_open(struct rs_queues *queues, struct ibv_pd *pd, int completions, size_t inbox_bytes, int inbox_access,
                   size_t outbox_bytes) {
    queues->channel = ibv_create_comp_channel(pd->context);
    if (!queues->channel || syscall(SYS_fcntl, queues->channel->fd, F_SETFL, O_NONBLOCK))
        return errno;
    queues->cq = ibv_create_cq(pd->context, completions, NULL, queues->channel, 0);
    if (!queues->cq)
        return errno;
    const size_t page = (size_t)getpagesize();
    const size_t outbox_offset = (inbox_bytes + page - 1) / page * page;
    void *memory = mmap(NULL, outbox_offset + outbox_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return errno;
    queues->memory = memory;
    queues->memory_bytes = outbox_offset + outbox_bytes;
    queues->inbox = ibv_reg_mr(pd, memory, inbox_bytes, inbox_access);
    if (queues->inbox)
        queues->outbox = ibv_reg_mr(pd, queues->memory + outbox_offset, outbox_bytes, 0);
    return queues->outbox ? 0 : errno;
}

void rs_queues_close(struct rs_queues *queues) {
    if (queues->outbox)
        ibv_dereg_mr(queues->outbox);
    if (queues->inbox)
        ibv_dereg_mr(queues->inbox);
    if (queues->memory)
        munmap(queues->memory, queues->memory_bytes);
    if (queues->cq)
        ibv_destroy_cq(queues->cq);
    if (queues->channel)
        ibv_destroy_comp_channel(queues->channel);
    *queues = (struct rs_queues){0};
}

void rs_queues_take_event(struct rs_queues *queues) {
    struct ibv_cq *cq = NULL;
    void *context = NULL;
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    const bool is_taken = ibv_get_cq_event(queues->channel, &cq, &context) == 0;
    queues->is_armed = !is_taken && errno == EAGAIN;
    if (is_taken)
        ibv_ack_cq_events(cq, 1);
    pthread_setcancelstate(cancel_state, NULL);
}
