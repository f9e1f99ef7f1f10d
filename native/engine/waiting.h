// Whether an engine thread with nothing to do spins or sleeps. Spinning answers fastest, but on a
// shared core it keeps the CPU from the very process that it waits for, so it must earn its time.
// Yielding is no way out: between scheduling groups, such as containers, it rarely hands over.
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
    // After a round without work: false if it is time to sleep. `in_the_way`: a client that has work
    // is waiting for this CPU.
    bool spin(Nanoseconds now, bool in_the_way);
    void woke(Nanoseconds now) { polled_at_ = now; }

private:
    const bool busy_poll_;
    bool spinning_ = false;
    int64_t credit_ = 0; // nanoseconds that may be spent on spins that find nothing
    Nanoseconds refilled_at_ = 0;
    Nanoseconds worked_at_ = 0;
    Nanoseconds polled_at_ = 0;
    Nanoseconds parked_at_ = 0;
};

} // namespace verbway
