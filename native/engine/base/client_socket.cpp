#include "engine/base/client_socket.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>

namespace verbway {

namespace {

// SO_PASSRIGHTS, from Linux 6.16. While it is 0, a send with descriptors fails in the sender.
constexpr int kPassRights = 83;

bool refuses_descriptors(int fd) {
    int passes = 1;
    socklen_t size = sizeof(passes);
    return getsockopt(fd, SOL_SOCKET, kPassRights, &passes, &size) == 0 && passes == 0;
}

// Keeps signalling the thread that made it, since a lingering close gives up once a signal is pending. These are the
// bare system calls because glibc before 2.34 has them in another library.
class Interruptions {
public:
    Interruptions() {
        struct sigaction action {};
        action.sa_handler = [](int /*signal*/) {};
        action.sa_flags = SA_RESTART;
        sigaction(kSignal, &action, nullptr);
        sigset_t others;
        sigfillset(&others);
        sigdelset(&others, kSignal);
        pthread_sigmask(SIG_SETMASK, &others, nullptr);

        sigevent event{};
        event.sigev_notify = SIGEV_THREAD_ID;
        event.sigev_signo = kSignal;
        event._sigev_un._tid = static_cast<pid_t>(syscall(SYS_gettid));
        const itimerspec period{{0, kPeriodNanoseconds}, {0, kPeriodNanoseconds}};
        if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer_) == 0) {
            syscall(SYS_timer_settime, timer_, 0, &period, nullptr);
        }
    }
    Interruptions(const Interruptions &) = delete;
    Interruptions &operator=(const Interruptions &) = delete;
    ~Interruptions() { syscall(SYS_timer_delete, timer_); }

private:
    static constexpr int kSignal = SIGURG; // ignored by default, so a handler that does nothing changes nothing
    static constexpr long kPeriodNanoseconds = 1'000'000;
    int timer_ = -1;
};

// Closes on threads that last only while there is work. There are several, as not every wait ends for a signal.
class Closers {
public:
    void add(int fd) {
        const std::lock_guard lock(mutex_);
        waiting_.push_back(fd);
        if (threads_ < kMostThreads) {
            std::thread([this] { work(); }).detach();
            ++threads_;
        }
    }

private:
    static constexpr int kMostThreads = 64;

    void work() {
        pthread_setname_np(pthread_self(), "verbway-close");
        const Interruptions interruptions;
        std::unique_lock lock(mutex_);
        while (!waiting_.empty()) {
            const int fd = waiting_.front();
            waiting_.pop_front();
            lock.unlock();
            close(fd);
            lock.lock();
        }
        --threads_;
    }

    std::mutex mutex_;
    std::deque<int> waiting_;
    int threads_ = 0;
};

} // namespace

void guard_client_socket(int fd) {
    const int off = 0;
    const int on = 1;
    setsockopt(fd, SOL_SOCKET, kPassRights, &off, sizeof(off));
    // Otherwise a peek skips an urgent byte, and the read that follows drops it with its descriptors.
    setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &on, sizeof(on));
}

ssize_t receive_from_client(int fd, void *bytes, size_t size) {
    iovec data{bytes, size};
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    // A peek leaves the queue its references, so it closes nothing.
    const ssize_t length = recvmsg(fd, &message, MSG_PEEK | MSG_DONTWAIT | MSG_TRUNC);
    if (length >= 0 && (message.msg_flags & MSG_CTRUNC) != 0) {
        errno = EPERM;
        return -1;
    }
    // No more than was looked at: a stream may have grown since.
    return length <= 0 ? length : recv(fd, bytes, std::min<size_t>(length, size), MSG_DONTWAIT | MSG_TRUNC);
}

void close_client_socket(int fd) noexcept {
    if (refuses_descriptors(fd)) {
        close(fd);
        return;
    }
    shutdown(fd, SHUT_RDWR);
    close_elsewhere(fd);
}

void close_elsewhere(int fd) noexcept {
    try {
        static auto &closers = *new Closers; // never destroyed, since its threads may outlive `main`
        closers.add(fd);
    } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): with no thread to be had, it waits for the next
    }
}

} // namespace verbway
