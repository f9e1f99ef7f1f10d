// Events waiting for ibv_get_async_event or ibv_get_cq_event, behind a descriptor that is readable
// exactly while there are some.
#ifndef VERBWAY_SESSION_EVENT_QUEUE_H
#define VERBWAY_SESSION_EVENT_QUEUE_H

#include "client/api.h"

struct vw_notice {
    void *subject;       // The CQ, QP or SRQ; NULL for an event of the port or device.
    uint32_t *delivered; // Counts the subject's events that the program has taken and must acknowledge.
    enum ibv_event_type type;
};

struct vw_event_queue {
    pthread_mutex_t mutex;
    int fd;
    pid_t owner;
    struct vw_queued_event *first;
    struct vw_queued_event *last;
};

int vw_event_queue_open(struct vw_event_queue *queue);
void vw_event_queue_close(struct vw_event_queue *queue);
__attribute__((noinline)) void vw_event_queue_push(struct vw_event_queue *queue, struct vw_notice event);

// A hint, without the mutex.
static inline bool vw_event_queue_is_empty(const struct vw_event_queue *queue) {
    return __atomic_load_n(&queue->first, __ATOMIC_RELAXED) == NULL;
}

// Waits as read(2) would on `fd`, so O_NONBLOCK, signals and cancellation behave as they do on
// a kernel device. Returns 0, or -1 with errno set.
int vw_event_queue_take(struct vw_event_queue *queue, struct vw_notice *event);

// Drops the queued events of an object that is being destroyed.
void vw_event_queue_forget(struct vw_event_queue *queue, const void *subject);

// No more events will come: after the queued ones, vw_event_queue_take fails with EIO.
void vw_event_queue_end(struct vw_event_queue *queue);

// ibv_ack_*: adds to one of an object's `events_completed` counters.
void vw_acknowledge(pthread_mutex_t *mutex, pthread_cond_t *changed, uint32_t *completed, unsigned count);

// Destruction waits until the program has acknowledged every event that it took (ibv_get_cq_event(3)).
void vw_await_acknowledgements(pthread_mutex_t *mutex, pthread_cond_t *changed, const uint32_t *completed,
                               uint32_t delivered);

#endif
