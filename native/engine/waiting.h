// Whether an engine thread with nothing to do spins or sleeps. Spinning answers fastest, but on a
// shared core it keeps the CPU from the very process that it waits for, so it must earn its time.
#pragma once

#include "engine/packet.h"

namespace verbway {

class Waiting {
public:
    // A client that has been idle this long is no longer polled, and uses its doorbell.
    static constexpr Nanoseconds kClientIdle = 2 * kMillisecond;

    // Construct it on the thread: it raises the thread's priority where that is allowed.
    explicit Waiting(bool busy_poll);

    bool time_to_poll(Nanoseconds now, bool has_links);
    bool time_to_park(Nanoseconds now);
    void worked(Nanoseconds now);
    // After a round without work: pauses briefly, or returns false if it is time to sleep.
    bool spin(Nanoseconds &now);
    void woke(Nanoseconds now) { polled_at_ = now; }

private:
    const bool busy_poll_;
    Nanoseconds worked_at_ = 0;
    Nanoseconds polled_at_ = 0;
    Nanoseconds parked_at_ = 0;
    Nanoseconds yielded_at_ = 0;
};

} // namespace verbway
