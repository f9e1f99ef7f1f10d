#include "session/event_queue.h"

#include "client/client.h"
#include "client/peek.h"
#include "client/syscalls.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct vw_queued_event {
    struct vw_queued_event *next;
    struct vw_notice event;
};

int vw_event_queue_open(struct vw_event_queue *queue) {
    // A socket, because waiting must not consume (MSG_PEEK) and consuming must not wait.
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) != 0) {
        return errno;
    }
    *queue = (struct vw_event_queue){.read_fd = fds[0], .write_fd = fds[1]};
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
    close(queue->read_fd);
    close(queue->write_fd);
}

void vw_event_queue_push(struct vw_event_queue *queue, struct vw_notice event) {
    struct vw_queued_event *queued = malloc(sizeof *queued);
    if (queued == NULL) {
        vw_explain("out of memory: an event was lost");
        return;
    }
    *queued = (struct vw_queued_event){.event = event};
    pthread_mutex_lock(&queue->mutex);
    // Each event makes an edge for EPOLLET, as the kernel's do, and leaves one byte in the socket.
    vw_send_byte(queue->write_fd);
    if (queue->first == NULL) {
        __atomic_store_n(&queue->first, queued, __ATOMIC_RELAXED);
    } else {
        queue->last->next = queued;
        vw_discard_bytes(queue->read_fd, 1);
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
            vw_discard_bytes(queue->read_fd, 1);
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
        const ssize_t peeked = vw_client_peek(queue->read_fd);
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
        vw_discard_bytes(queue->read_fd, 1);
    }
    pthread_mutex_unlock(&queue->mutex);
    free_events(forgotten); // Not before: the session's holder may wait for this mutex, but must not for the allocator.
}

void vw_event_queue_end(struct vw_event_queue *queue) {
    shutdown(queue->write_fd, SHUT_WR);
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
