#include "engine/waiting.h"

#include <sched.h>
#include <sys/prctl.h>

#include "engine/system.h"

namespace verbway {

namespace {
constexpr Nanoseconds kPollInterval = 10 * kMicrosecond;
constexpr Nanoseconds kSpin = 30 * kMicrosecond;
} // namespace

Waiting::Waiting(bool busy_poll) : busy_poll_(busy_poll) {
    prctl(PR_SET_TIMERSLACK, 5 * kMicrosecond);
}

bool Waiting::time_to_poll(Nanoseconds now, bool has_links) {
    if (now - polled_at_ < (has_links ? 1 : kPollInterval)) {
        return false;
    }
    polled_at_ = now;
    return true;
}

bool Waiting::time_to_park(Nanoseconds now) {
    if (now - parked_at_ < kClientIdle) {
        return false;
    }
    parked_at_ = now;
    return true;
}

void Waiting::worked(Nanoseconds now) {
    yielded_at_ = worked_at_ = now;
}

bool Waiting::spin(Nanoseconds &now) {
    return busy_poll_ || now - worked_at_ < kSpin;
}

} // namespace verbway
