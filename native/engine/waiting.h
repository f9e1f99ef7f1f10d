// The engine's whole policy for spinning, sleeping and hurrying a library. None of it is needed for a right result.
//
// Spinning answers fastest, but on a shared core it keeps the CPU from the very process that it waits for, so it must
// earn its time. Yielding is no way out: between scheduling groups, such as containers, it rarely hands over.
//
// With links, sleeping is dear too: a segment then wakes the engine from another CPU. So the engine and a process on
// its CPU take turns. Once that is idle it rings, and the engine spins until it has something for it.
#pragma once

#include "engine/shard.h"

namespace verbway {

class Waiting {
public:
    // Construct it on the thread: it raises the thread's priority where that is allowed.
    Waiting(Shard &shard, bool busy_poll);

    void before_round();
    void worked(Nanoseconds duration);
    // After a round without work: false if it is time to sleep.
    bool spin();
    // Asks the ports for wake-ups, and returns when the next round is needed without one.
    Nanoseconds prepare_to_sleep();
    void woke(Nanoseconds now) { polled_at_ = woke_at_ = now; }

private:
    Shard &shard_;
    const bool busy_poll_;
    bool spinning_ = false;
    bool wants_cpu_ = false; // it would spin, if the processes on this CPU were idle
    uint32_t cpu_ = 0;
    int64_t credit_ = 0; // nanoseconds that may be spent on spins that find nothing
    Nanoseconds refilled_at_ = 0;
    Nanoseconds linger_ = 0;
    Nanoseconds worked_at_ = 0;
    Nanoseconds polled_at_ = 0;
    Nanoseconds woke_at_ = 0;
    Nanoseconds swept_at_ = 0;
};

} // namespace verbway
