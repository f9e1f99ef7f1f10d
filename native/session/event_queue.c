#include "session/event_queue.h"

#include "client/client.h"
#include "client/peek.h"
#include "client/signal.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct vw_queued_event {
    struct vw_queued_event *next;
    struct vw_notice event;
};

int vw_event_queue_open(struct vw_event_queue *queue) {
    *queue = (struct vw_event_queue){.fd = vw_signal_open(), .owner = getpid()};
    if (queue->fd < 0) {
        return errno;
    }
    pthread_mutex_init(&queue->mutex, NULL);
    return 0;
}

static void free_events(struct vw_queued_event *first) {
    while (first != NULL) {
        struct vw_queued_event *queued = first;
        first = queued->next;
        free(queued);
    }
}

void vw_event_queue_close(struct vw_event_queue *queue) {
    free_events(queue->first);
    // Wakes the threads that still wait. A forked child shares the socket, and must leave it to the parent.
    if (queue->owner == getpid()) {
        vw_signal_end(queue->fd);
    }
    close(queue->fd);
}

void vw_event_queue_push(struct vw_event_queue *queue, struct vw_notice event) {
    struct vw_queued_event *queued = malloc(sizeof *queued);
    if (queued == NULL) {
        vw_explain("out of memory: an event was lost");
        return;
    }
    *queued = (struct vw_queued_event){.event = event};
    pthread_mutex_lock(&queue->mutex);
    vw_signal_raise(queue->fd, queue->first != NULL);
    if (queue->first == NULL) {
        __atomic_store_n(&queue->first, queued, __ATOMIC_RELAXED);
    } else {
        queue->last->next = queued;
    }
    queue->last = queued;
    pthread_mutex_unlock(&queue->mutex);
}

static bool pop(struct vw_event_queue *queue, struct vw_notice *event) {
    pthread_mutex_lock(&queue->mutex);
    struct vw_queued_event *queued = queue->first;
    if (queued != NULL) {
        *event = queued->event;
        if (event->delivered != NULL) {
            ++*event->delivered;
        }
        queue->first = queued->next;
        if (queue->first == NULL) {
            vw_signal_lower(queue->fd);
        }
    }
    pthread_mutex_unlock(&queue->mutex);
    const bool found = queued != NULL;
    free(queued);
    return found;
}

int vw_event_queue_take(struct vw_event_queue *queue, struct vw_notice *event) {
    // A program may close the device while its event thread waits here: a hang-up touches nothing.
    for (;;) {
        const ssize_t peeked = vw_client_peek(queue->fd);
        if (peeked == 0) {
            errno = EIO;
        }
        if (peeked <= 0) {
            return -1;
        }
        if (pop(queue, event)) {
            return 0;
        }
    }
}

void vw_event_queue_forget(struct vw_event_queue *queue, const void *subject) {
    struct vw_queued_event *forgotten = NULL;
    pthread_mutex_lock(&queue->mutex);
    const bool had_events = queue->first != NULL;
    for (struct vw_queued_event **link = &queue->first; *link != NULL;) {
        struct vw_queued_event *queued = *link;
        if (queued->event.subject == subject) {
            *link = queued->next;
            queued->next = forgotten;
            forgotten = queued;
        } else {
            queue->last = queued;
            link = &queued->next;
        }
    }
    if (had_events && queue->first == NULL) {
        vw_signal_lower(queue->fd);
    }
    pthread_mutex_unlock(&queue->mutex);
    free_events(forgotten); // Not before: the session's holder may wait for this mutex, but must not for the allocator.
}

void vw_event_queue_end(struct vw_event_queue *queue) {
    vw_signal_end(queue->fd);
}

void vw_acknowledge(pthread_mutex_t *mutex, pthread_cond_t *changed, uint32_t *completed, unsigned count) {
    pthread_mutex_lock(mutex);
    *completed += count;
    pthread_cond_signal(changed);
    pthread_mutex_unlock(mutex);
}

void vw_await_acknowledgements(pthread_mutex_t *mutex, pthread_cond_t *changed, const uint32_t *completed,
                               uint32_t delivered) {
    pthread_mutex_lock(mutex);
    while ((int32_t)(delivered - *completed) > 0) {
        pthread_cond_wait(changed, mutex);
    }
    pthread_mutex_unlock(mutex);
}
