// How ports, links and other parts with descriptors of their own plug into an engine thread.
// Everything here is called on that thread only.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/base/list.h"
#include "engine/base/timers.h"

namespace verbway {

// Something that needs the thread's time.
class Task {
public:
    virtual ~Task() = default;
    // Its descriptor has these epoll events.
    virtual void on_ready(uint32_t /*events*/) {}
    // At the end of a round in which it called Loop::defer (the time to flush), or its time came.
    virtual void on_turn() {}

private:
    friend class Shard;
    struct Alarm final : Timer {
        explicit Alarm(Task &owner) : task(owner) {}
        void on_timer() override { task.on_turn(); }
        Task &task;
    };
    Alarm alarm_{*this};
    ListNode<Task> turn_{this};
};

// What an engine thread offers its parts.
class Loop {
public:
    virtual ~Loop() = default;
    // The time at the start of this round.
    [[nodiscard]] virtual Nanoseconds now() const = 0;
    // Adds or changes level-triggered epoll interest. False, with errno, on failure.
    virtual bool watch(int fd, uint32_t events, Task &task) = 0;
    virtual void unwatch(int fd) = 0;
    // One on_turn at the end of this round; from within on_turn, of the next, with no sleep between.
    virtual void defer(Task &task) = 0;
    // One on_turn at or after `when`. Replaces the task's earlier time.
    virtual void defer_until(Task &task, Nanoseconds when) = 0;
    // Drops its turns and undelivered events. Call it before the task is destroyed.
    virtual void forget(Task &task) = 0;
    virtual Timers &timers() = 0;
    // Tells the router.
    virtual void report(Event event) = 0;

    // The same for the data path. `reason` is a literal.
    void report(Event::Kind kind, uint32_t subject, uint32_t qpn, const char *reason) noexcept {
        try {
            report({kind, subject, qpn, 0, 0, reason});
        } catch (const std::bad_alloc &) { // NOLINT(bugprone-empty-catch): the router finds out when it next asks
        }
    }
};

} // namespace verbway
