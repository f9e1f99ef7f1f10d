// One round of an engine thread.
#include "engine/shard.h"

#include <sys/timerfd.h>

namespace verbway {

namespace {
// A round is short, so that newly posted work, which may have priority, is seen soon.
constexpr uint64_t kBytesPerRound = 256U << 10;
constexpr uint32_t kBytesPerMessage = 512;
constexpr uint32_t kTurnsPerRound = 64;
} // namespace

Shard::Shard(Surroundings &surroundings, Nanoseconds now, std::shared_ptr<qos::Network> network)
    : surroundings_(surroundings), network_(std::move(network)),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll set")),
      alarm_(checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "create a timer")), now_(now),
      switch_(*this, surroundings) {
    epoll_event interest{EPOLLIN | EPOLLET, {.ptr = &alarm_}};
    checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, alarm_.get(), &interest), "watch a timer");
}

// NOLINTNEXTLINE(bugprone-exception-escape): shutting down looks up only objects that exist
Shard::~Shard() {
    while (!processes_.empty()) {
        close_client(processes_.begin()->first);
    }
}

bool Shard::watch(int fd, uint32_t events, Task &task) {
    epoll_event interest{events, {.ptr = &task}};
    return epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &interest) == 0 ||
           (errno == ENOENT && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &interest) == 0);
}

void Shard::unwatch(int fd) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void Shard::defer(Task &task) {
    if (!task.turn_.linked()) {
        turns_.push_back(task.turn_);
    }
}

void Shard::defer_until(Task &task, Nanoseconds when) {
    if (when == kNever) {
        task.alarm_.cancel_timer();
    } else {
        timers_.set(task.alarm_, std::max(when, now_ + 1));
    }
}

void Shard::forget(Task &task) {
    task.turn_.unlink();
    task.alarm_.cancel_timer();
    for (epoll_event &event : std::span(ready_.data(), ready_count_)) {
        if (event.data.ptr == &task) {
            event.data.ptr = nullptr;
        }
    }
}

void Shard::collect_ready(int timeout) {
    ready_count_ = std::max(epoll_wait(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), timeout), 0);
}

bool Shard::poll() {
    // What a wait found is still to be handled, and an edge is reported only once.
    if (ready_count_ == 0) {
        collect_ready(0);
    }
    return ready_count_ != 0;
}

void Shard::wait(Nanoseconds deadline) {
    constexpr Nanoseconds kSecond = 1000 * kMillisecond;
    if (deadline < alarm_at_) {
        alarm_at_ = deadline;
        const itimerspec time{{}, {static_cast<time_t>(deadline / kSecond), static_cast<long>(deadline % kSecond)}};
        timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &time, nullptr);
    }
    collect_ready(-1);
}

bool Shard::dispatch_ready() {
    bool any = false;
    for (const epoll_event &event : std::span(ready_.data(), ready_count_)) {
        if (event.data.ptr == &alarm_) {
            alarm_at_ = kNever;
        } else if (auto *task = static_cast<Task *>(event.data.ptr)) {
            task->on_ready(event.events);
            any = true;
        }
    }
    ready_count_ = 0;
    return any;
}

bool Shard::run_round() {
    bool worked = dispatch_ready();
    active_.for_each([&](Port &each) { worked = each.serve() || worked; });
    timers_.run(now_);
    worked = run_flows() || worked;
    worked = switch_.send_due() || worked;
    run_turns();
    active_.for_each([](Port &each) { each.publish(); });
    return worked;
}

bool Shard::run_flows() {
    const auto now = static_cast<qos::Nanos>(now_);
    const uint64_t most_bytes = scheduler_.latency_active(now) ? VW_CHUNK_BYTES : kBytesPerRound;
    uint64_t bytes = 0;
    uint32_t turns = 0;
    for (; turns < kTurnsPerRound && bytes < most_bytes; ++turns) {
        const qos::Grant grant = scheduler_.next(now);
        if (!grant) {
            break;
        }
        qos::Usage usage;
        const bool has_more = static_cast<Sender *>(grant.flow->owner())->serve(grant, usage);
        scheduler_.finish(grant, usage, has_more, now);
        bytes += usage.bytes + uint64_t{usage.messages} * kBytesPerMessage;
    }
    return turns != 0;
}

void Shard::run_turns() {
    List<Task> due;
    while (Task *task = turns_.front()) {
        due.push_back(task->turn_);
    }
    while (Task *task = due.pop_front()) {
        task->on_turn();
    }
}

Nanoseconds Shard::deadline() const {
    if (!turns_.empty() || switch_.has_due()) {
        return 0;
    }
    const qos::Nanos next_turn = scheduler_.deadline();
    return std::min(timers_.next(), next_turn == qos::kNever ? kNever : static_cast<Nanoseconds>(next_turn));
}

} // namespace verbway
