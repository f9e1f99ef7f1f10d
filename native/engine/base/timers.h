// One thread's timers. They read no clock and allocate nothing.
#pragma once

#include "engine/base/queues.h"
#include "engine/base/types.h"

namespace verbway {

class Timer : private HeapNode {
public:
    Timer() = default;
    Timer(const Timer &) = delete;
    Timer &operator=(const Timer &) = delete;
    virtual ~Timer() { cancel_timer(); }
    void cancel_timer() { leave_heap(); }

private:
    friend class Timers;
    virtual void on_timer() = 0;
};

class Timers {
public:
    void set(Timer &timer, Nanoseconds when) { heap_.put(timer, static_cast<int64_t>(when)); }

    // For deadlines that move often: the timer may fire early, and then sets itself again.
    void set_no_later(Timer &timer, Nanoseconds when) {
        if (!timer.in(heap_) || static_cast<Nanoseconds>(timer.key()) > when) {
            set(timer, when);
        }
    }

    [[nodiscard]] Nanoseconds next() const {
        return heap_.top() == nullptr ? kNever : static_cast<Nanoseconds>(heap_.top()->key());
    }

    // A timer that sets itself again must choose a time after `now`.
    void run(Nanoseconds now) {
        while (next() <= now) {
            auto *timer = static_cast<Timer *>(heap_.top());
            timer->cancel_timer();
            timer->on_timer();
        }
    }

private:
    Heap heap_;
};

} // namespace verbway
