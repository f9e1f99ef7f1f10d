// Event channels. Queues live here rather than in the router, so that an event costs no round trip
// and destroying or migrating an id takes its pending events along.
#include <stdlib.h>
#include <unistd.h>

#include "client/peek.h"
#include "client/signal.h"
#include "cm/cm.h"

// Programs destroy a channel while a thread still waits on it, so a waiter checks here on waking.
static struct cm_channel *live_channels;
static uint64_t last_serial;

static struct cm_channel **link_to(const struct cm_channel *channel) {
    struct cm_channel **link = &live_channels;
    while (*link && *link != channel)
        link = &(*link)->next;
    return link;
}

struct rdma_event_channel *rdma_create_event_channel(void) {
    if (cm_result(cm_session_hold()))
        return NULL;
    struct cm_channel *channel = calloc(1, sizeof *channel);
    const int fd = channel ? vw_signal_open() : -1;
    if (fd < 0) {
        free(channel);
        cm_session_release();
        return NULL;
    }
    channel->public.fd = fd;
    channel->tail = &channel->head;
    cm_lock();
    channel->serial = ++last_serial;
    channel->next = live_channels;
    live_channels = channel;
    cm_unlock();
    return &channel->public;
}

static void append(struct cm_channel *channel, struct cm_event *event) {
    vw_signal_raise(channel->public.fd, channel->head != NULL);
    event->next = NULL;
    *channel->tail = event;
    channel->tail = &event->next;
}

static struct cm_event *remove_at(struct cm_channel *channel, struct cm_event **link) {
    struct cm_event *event = *link;
    *link = event->next;
    if (!event->next)
        channel->tail = link;
    if (!channel->head)
        vw_signal_lower(channel->public.fd);
    return event;
}

// An id that outlives its channel, against the manual, gets no more events.
static void detach_from_dead_channel(struct cm_id *id) {
    if (id->public.channel && cm_channel_of(id->public.channel)->serial == 0) {
        id->public.channel = NULL;
        id->queued_events = 0;
    }
}

void rdma_destroy_event_channel(struct rdma_event_channel *public) {
    if (!public)
        return;
    struct cm_channel *channel = cm_channel_of(public);
    cm_lock();
    struct cm_channel **link = link_to(channel);
    const bool is_inherited = !*link;
    if (!is_inherited)
        *link = channel->next;
    channel->serial = 0;
    if (channel->id_count > 0)
        cm_id_for_each(detach_from_dead_channel);
    while (channel->head) {
        struct cm_event *event = channel->head;
        channel->head = event->next;
        free(event);
    }
    close(channel->public.fd);
    cm_unlock();
    free(channel);
    if (!is_inherited)
        cm_session_release();
}

void cm_channel_forget_all(void) {
    live_channels = NULL;
}

bool cm_channel_is_live(struct rdma_event_channel *channel) {
    return *link_to(cm_channel_of(channel));
}

struct cm_event *cm_event_new(struct cm_id *id, int type, int status) {
    struct cm_event *event = calloc(1, sizeof *event);
    if (!event)
        return NULL;
    event->owner = id;
    event->public.id = &id->public;
    event->public.event = (enum rdma_cm_event_type)type;
    event->public.status = status;
    return event;
}

void cm_event_queue(struct cm_event *event) {
    if (!event->owner->public.channel) {
        free(event);
        return;
    }
    event->owner->queued_events++;
    append(cm_channel_of(event->owner->public.channel), event);
}

static struct cm_id *introduced_by(const struct cm_event *event) {
    return event->public.listen_id ? cm_id_of(event->public.id) : NULL;
}

// Takes an id's events out of its channel, in order, with those of the incoming ids that a listener
// has not shown yet. Each id concerned is handed to `to`, which marks its later events as well.
static struct cm_event *extract_events(struct cm_id *id, struct rdma_event_channel *to) {
    struct rdma_event_channel *from = id->public.channel;
    cm_id_set_channel(id, to);
    if (!from || id->queued_events == 0)
        return NULL;
    struct cm_channel *channel = cm_channel_of(from);
    struct cm_event *extracted = NULL;
    struct cm_event **tail = &extracted;
    for (struct cm_event **link = &channel->head; *link;) {
        if ((*link)->owner->public.channel == from) {
            link = &(*link)->next;
            continue;
        }
        struct cm_event *event = remove_at(channel, link);
        if (introduced_by(event))
            cm_id_set_channel(introduced_by(event), to);
        *tail = event;
        tail = &event->next;
    }
    *tail = NULL;
    return extracted;
}

void cm_channel_drop_events(struct cm_id *id) {
    for (struct cm_event *event = extract_events(id, NULL), *next = NULL; event; event = next) {
        next = event->next;
        if (introduced_by(event))
            cm_id_unlist(introduced_by(event));
        free(introduced_by(event));
        free(event);
    }
}

void cm_channel_move_events(struct cm_id *id, struct rdma_event_channel *to) {
    for (struct cm_event *event = extract_events(id, to), *next = NULL; event; event = next) {
        next = event->next;
        append(cm_channel_of(to), event);
    }
}

int cm_channel_wait(struct cm_channel *channel, struct cm_event **event) {
    cm_lock();
    if (!*link_to(channel)) {
        cm_unlock();
        return EBADF;
    }
    const uint64_t serial = channel->serial;
    const int fd = channel->public.fd;
    while (!channel->head) {
        cm_unlock();
        // Unlike poll, this obeys O_NONBLOCK and SA_RESTART, as the kernel's channel does.
        const ssize_t peeked = vw_client_peek(fd);
        const int error = errno;
        cm_lock();
        const bool destroyed = !*link_to(channel) || channel->serial != serial;
        if (destroyed || peeked <= 0) {
            cm_unlock();
            if (!destroyed)
                return peeked < 0 ? error : EBADF;
            // With the kernel such a thread sleeps on, and programs exit on any error from it.
            pause();
            return EINTR;
        }
    }
    *event = remove_at(channel, &channel->head);
    struct cm_id *owner = (*event)->owner;
    owner->queued_events--;
    owner->unacknowledged_events++;
    if (introduced_by(*event)) {
        owner->last_request = introduced_by(*event)->handle;
        owner->unreported_requests++;
    }
    cm_unlock();
    return 0;
}
