#include "rsockets/service.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { READY_AT_ONCE = 16 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int holder_cancel_state;
static atomic_bool is_running;
static struct rdma_event_channel *channel;
static int epoll_fd = -1;
static int timer_fd = -1;
static atomic_bool is_ticking;

void rs_service_lock(void) {
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_mutex_lock(&mutex);
    holder_cancel_state = state;
}

void rs_service_unlock(void) {
    const int state = holder_cancel_state;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(state, NULL);
}

// The event is acknowledged before the socket is locked, so that an id can be destroyed under that lock.
static void serve_event(void) {
    struct rdma_cm_event *taken = NULL;
    if (rdma_get_cm_event(channel, &taken))
        return;
    struct rs_event event = {taken->event, taken->status, taken->id, {0}};
    struct rs_socket *socket = taken->id->context;
    if (taken->param.conn.private_data_len >= sizeof event.greeting)
        memcpy(&event.greeting, taken->param.conn.private_data, sizeof event.greeting);
    rdma_ack_cm_event(taken);
    rs_lock(socket);
    if (socket->kind && socket->kind->on_event)
        socket->kind->on_event(socket, &event);
    else
        rs_unlock(socket);
}

static void serve_input(int fd) {
    struct rs_socket *socket = rs_find(fd);
    if (!socket)
        return;
    if (socket->kind->on_input)
        socket->kind->on_input(socket);
    rs_unlock(socket);
}

void rs_service_tick(void) {
    if (!atomic_exchange(&is_ticking, true))
        timerfd_settime(timer_fd, 0, &(struct itimerspec){.it_value.tv_sec = 1}, NULL);
}

static void serve_tick(void) {
    uint64_t expirations = 0;
    syscall(SYS_read, timer_fd, &expirations, sizeof expirations);
    is_ticking = false;
    for (struct rs_socket *socket = rs_all(); socket; socket = socket->next_of_all) {
        rs_lock(socket);
        if (socket->kind && socket->kind->on_tick && socket->kind->on_tick(socket))
            rs_service_tick();
        rs_unlock(socket);
    }
}

static void *serve(void *unused) {
    (void)unused;
    (void)prctl(PR_SET_NAME, "rsockets");
    for (;;) {
        struct epoll_event ready[READY_AT_ONCE];
        // By number: newer versions of librspreload.so take epoll over.
        const long count = syscall(SYS_epoll_pwait, epoll_fd, ready, READY_AT_ONCE, -1, NULL, 0);
        if (count < 0 && errno != EINTR)
            return NULL;
        for (long index = 0; index < count; index++) {
            const int fd = ready[index].data.fd;
            rs_service_lock();
            if (fd == channel->fd)
                serve_event();
            else if (fd == timer_fd)
                serve_tick();
            else
                serve_input(fd);
            rs_service_unlock();
        }
    }
}

static int watch(int fd) {
    struct epoll_event wanted = {.events = EPOLLIN, .data.fd = fd};
    return syscall(SYS_epoll_ctl, epoll_fd, EPOLL_CTL_ADD, fd, &wanted) ? errno : 0;
}

int rs_service_watch(const struct rs_socket *socket) {
    return watch(socket->fd);
}

void rs_service_unwatch(int fd) {
    syscall(SYS_epoll_ctl, epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

static int start_thread(void) {
    // The program's handlers must run on the program's threads. Faults are the library's to handle.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    const int error = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error ? error : pthread_detach(thread);
}

static int open_all(void) {
    channel = rdma_create_event_channel();
    if (!channel || syscall(SYS_fcntl, channel->fd, F_SETFL, O_NONBLOCK) ||
        (epoll_fd = (int)syscall(SYS_epoll_create1, EPOLL_CLOEXEC)) < 0 ||
        (timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 || watch(channel->fd) ||
        watch(timer_fd))
        return errno;
    return start_thread();
}

static void close_descriptors(void) {
    if (epoll_fd >= 0)
        syscall(SYS_close, epoll_fd);
    if (timer_fd >= 0)
        syscall(SYS_close, timer_fd);
    epoll_fd = timer_fd = -1;
    channel = NULL;
}

int rs_service_start(void) {
    if (is_running)
        return 0;
    rs_service_lock();
    const int error = is_running ? 0 : open_all();
    if (error && channel)
        rdma_destroy_event_channel(channel);
    if (error)
        close_descriptors();
    is_running = !error;
    rs_service_unlock();
    return error;
}

int rs_service_create_id(struct rs_socket *socket, struct rdma_cm_id **id) {
    return rdma_create_id(channel, id, socket, RDMA_PS_TCP) ? errno : 0;
}

int rs_service_number(struct rs_socket *socket) {
    const int fd = (int)syscall(SYS_eventfd2, 0, O_CLOEXEC);
    const int error = fd < 0 ? errno : rs_enlist(socket, fd);
    if (error && fd >= 0)
        syscall(SYS_close, fd);
    return error;
}

static void forget_service_in_child(void) {
    pthread_mutex_init(&mutex, NULL);
    is_running = is_ticking = false;
    close_descriptors();
}

__attribute__((constructor)) static void watch_forks_for_service(void) {
    pthread_atfork(NULL, NULL, forget_service_in_child);
}
