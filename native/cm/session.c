// The process's device, and the thread that sorts the router's events into channels.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/clock.h"
#include "cm/cm.h"

enum { RECORDS_PER_READ = 64 };

// Taken before the library's lock, and held across the commands that open the session.
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static struct cm_device device;
static int events_fd = -1;
static bool reader_running;
static atomic_bool reader_must_end;
static atomic_bool reader_has_ended;
static pthread_t reader;
static uint32_t first_own_generation; // Earlier ones are the parent's.
static unsigned holds;
static atomic_bool program_has_device;

const struct cm_device *cm_device(void) {
    return &device;
}

const struct cm_device *cm_device_for_program(void) {
    program_has_device = true;
    return &device;
}

static bool has_device_failed(void) {
    __be16 key;
    return ibv_query_pkey(device.context, CM_PORT, 0, &key) != 0;
}

bool cm_is_inherited(const struct cm_id *id) {
    return id->generation < first_own_generation;
}

static int call_about(const struct cm_id *id, struct vw_call *call) {
    if (id->generation == vw_client_generation())
        return vw_client_call(call);
    if (cm_is_inherited(id))
        vw_explain("%s: this rdma_cm id belongs to the parent process; create ids after fork", call->verb);
    return EIO;
}

int cm_command(const struct cm_id *id, const char *verb, uint32_t command, const void *request, size_t request_size,
               void *reply, size_t reply_size) {
    return call_about(id, &(struct vw_call){.command = command,
                                            .request = request,
                                            .request_size = request_size,
                                            .response = reply,
                                            .response_size = reply_size,
                                            .verb = verb});
}

int cm_tell(const struct cm_id *id, const char *verb, uint32_t command, const void *request, size_t request_size,
            bool is_certain) {
    return call_about(
        id,
        &(struct vw_call){
            .command = command, .request = request, .request_size = request_size, .verb = verb, .post = is_certain});
}

// An event for an id that is gone crossed its destruction, and the router has dropped it too.
static void sort_record(const struct vw_cm_event *record) {
    const bool is_request = record->type == RDMA_CM_EVENT_CONNECT_REQUEST;
    struct cm_id *owner = cm_id_find(is_request ? record->listener : record->id);
    if (!owner)
        return;
    struct cm_event *event = cm_event_new(owner, (int)record->type, record->status);
    struct cm_id *subject = owner;
    if (event && is_request) {
        subject = cm_id_new(record->id, owner->public.channel, owner->public.ps, owner->public.qp_type);
    }
    if (!event || !subject) {
        vw_explain("out of memory: an rdma_cm event was lost");
        free(event);
        return;
    }
    if (is_request) {
        subject->known_to_router = true;
        event->public.id = &subject->public;
        event->public.listen_id = &owner->public;
    }
    event->record = *record;
    event->arrived_at = vw_now_ns();
    cm_event_queue(event);
}

static void report_removal(struct cm_id *id) {
    struct cm_event *event = id->known_to_router ? cm_event_new(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0) : NULL;
    id->known_to_router = false;
    if (event)
        cm_event_queue(event);
}

// Until the socket ends. Returns the number of events.
static uint64_t read_socket(void) {
    static struct vw_cm_event records[RECORDS_PER_READ];
    size_t filled = 0;
    for (uint64_t total = 0;;) {
        const ssize_t received = read(events_fd, (char *)records + filled, sizeof records - filled);
        if (received < 0 && errno == EINTR)
            continue;
        if (received <= 0)
            return total;
        filled += (size_t)received;
        const size_t count = filled / sizeof records[0];
        cm_lock();
        for (size_t index = 0; index < count; index++)
            sort_record(&records[index]);
        cm_unlock();
        total += count;
        filled %= sizeof records[0];
        memmove(records, records + count, filled);
    }
}

// Like any command, this waits for the next router. The socket keeps its number, for `close_events`.
static bool reopen_socket(uint64_t received) {
    const struct vw_cm_reopen_request request = {.received = received};
    struct vw_call call = {.command = VW_CMD_CM_REOPEN, .request = &request, .request_size = sizeof request};
    if (reader_must_end || has_device_failed() || vw_client_call(&call) || call.fd_count != VW_CM_REOPEN_FD_COUNT)
        return false;
    const bool is_replaced = dup3(call.fds[VW_CM_REOPEN_FD_EVENTS], events_fd, O_CLOEXEC) >= 0;
    close(call.fds[VW_CM_REOPEN_FD_EVENTS]);
    return is_replaced && !reader_must_end;
}

static void *read_events(void *unused) {
    (void)unused;
    for (uint64_t received = read_socket(); reopen_socket(received);)
        received += read_socket();
    reader_has_ended = true;
    cm_lock();
    cm_id_for_each(report_removal);
    cm_unlock();
    return NULL;
}

static int start_reader(void) {
    // The program's handlers must run on the program's threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int error = pthread_create(&reader, NULL, read_events, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    reader_running = error == 0;
    return error;
}

static int open_event_socket(void) {
    const struct vw_cm_open_request request = {0};
    struct vw_cm_open_reply reply;
    struct vw_call call = {.command = VW_CMD_CM_OPEN,
                           .request = &request,
                           .request_size = sizeof request,
                           .response = &reply,
                           .response_size = sizeof reply,
                           .verb = "rdma_create_event_channel"};
    const int error = vw_client_call(&call);
    if (error)
        return error;
    if (call.fd_count != VW_CM_OPEN_FD_COUNT)
        return EMFILE;
    events_fd = call.fds[VW_CM_OPEN_FD_EVENTS];
    return 0;
}

static uint8_t depth_limit(int depth) {
    return depth < RDMA_MAX_RESP_RES ? depth : RDMA_MAX_RESP_RES - 1;
}

static int open_device(void) {
    struct ibv_device **list = ibv_get_device_list(NULL);
    if (!list)
        return ENODEV;
    errno = ENODEV;
    struct ibv_context *context = list[0] ? ibv_open_device(list[0]) : NULL;
    int error = errno;
    ibv_free_device_list(list);
    if (!context)
        return error;

    struct ibv_device_attr limits;
    error = ibv_query_device(context, &limits);
    struct ibv_pd *pd = error ? NULL : ibv_alloc_pd(context);
    if (!pd) {
        if (!error)
            error = errno;
        ibv_close_device(context);
        return error;
    }
    device = (struct cm_device){.context = context,
                                .pd = pd,
                                .max_responder_resources = depth_limit(limits.max_qp_rd_atom),
                                .max_initiator_depth = depth_limit(limits.max_qp_init_rd_atom)};
    return 0;
}

static void start_afresh_in_child(void) {
    pthread_mutex_init(&opening, NULL);
    if (events_fd >= 0)
        close(events_fd);
    events_fd = -1;
    reader_running = false;
    reader_must_end = reader_has_ended = false;
    first_own_generation = vw_client_generation();
    program_has_device = false;
    holds = 0;
    device = (struct cm_device){0};
    cm_id_forget_all();
    cm_channel_forget_all();
    cm_lock_reset_in_child();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(cm_lock, cm_unlock, start_afresh_in_child);
}

// Returns the cancellation state, for `finish_change`.
static int begin_change(void) {
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&opening);
    return cancel_state;
}

static bool is_used(void) {
    if (holds > 0 || program_has_device)
        return true;
    cm_lock();
    const bool has_ids = cm_id_any();
    cm_unlock();
    return has_ids;
}

static void close_events(void) {
    if (reader_running) {
        reader_must_end = true;
        shutdown(events_fd, SHUT_RD);
        pthread_join(reader, NULL);
    }
    if (events_fd >= 0)
        close(events_fd);
    reader_running = false;
    reader_must_end = reader_has_ended = false;
    events_fd = -1;
}

// A context that the program has been given is the program's to keep.
static void close_all(void) {
    close_events();
    if (device.context && !program_has_device) {
        ibv_dealloc_pd(device.pd);
        ibv_close_device(device.context);
    }
    program_has_device = false;
    device = (struct cm_device){0};
}

// After a failure the process starts afresh, with a new context.
static int ensure_device(void) {
    if (reader_has_ended)
        close_events();
    if (device.context && (vw_client_is_lost() || has_device_failed()))
        close_all();
    return device.context ? 0 : open_device();
}

static int ensure_events(void) {
    int error = ensure_device();
    if (!error && events_fd < 0)
        error = open_event_socket();
    return !error && !reader_running ? start_reader() : error;
}

// A program with nothing open may close every descriptor.
static void finish_change(int cancel_state) {
    const int saved_errno = errno;
    if (!is_used())
        close_all();
    pthread_mutex_unlock(&opening);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

int cm_session_hold(void) {
    const int cancel_state = begin_change();
    const int error = ensure_events();
    holds += !error;
    finish_change(cancel_state);
    return error;
}

int cm_session_revive(void) {
    const int cancel_state = begin_change();
    const int error = holds > 0 ? ensure_events() : 0;
    finish_change(cancel_state);
    return error;
}

void cm_session_release(void) {
    const int cancel_state = begin_change();
    holds--;
    finish_change(cancel_state);
}

void cm_session_end_if_unused(void) {
    finish_change(begin_change());
}

struct ibv_context **rdma_get_devices(int *num_devices) {
    const int cancel_state = begin_change();
    struct ibv_context **list = NULL;
    if (cm_result(ensure_device()) == 0)
        list = (struct ibv_context **)calloc(2, sizeof *list);
    if (list)
        list[0] = cm_device_for_program()->context;
    finish_change(cancel_state);
    if (num_devices)
        *num_devices = list ? 1 : 0;
    return list;
}

void rdma_free_devices(struct ibv_context **list) {
    free((void *)list);
}
