#include "engine/waiting.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <string>

#include "abi/slice.h"
#include "engine/system.h"

namespace verbway {

namespace {

constexpr Nanoseconds kPollInterval = 10 * kMicrosecond;
constexpr Nanoseconds kSpin = 50 * kMicrosecond;
// Long enough for the answer that a client on another CPU is about to give.
constexpr Nanoseconds kSpinInTheWay = 1500;
constexpr int64_t kWakeUpCost = 20 * kMicrosecond; // what a successful spin saves
constexpr int64_t kMostCredit = 500 * kMicrosecond;
constexpr Nanoseconds kRefillDivisor = 128; // the share of all time that may be wasted regardless
constexpr int kNice = -10;

// Without the privilege nothing changes.
void raise_priority() {
    const auto thread = static_cast<id_t>(syscall(SYS_gettid));
    if (getpriority(PRIO_PROCESS, thread) < kNice || setpriority(PRIO_PROCESS, thread, kNice) != 0) {
        return;
    }
    // Against other sessions only the autogroup's priority counts. A session that the router does
    // not lead is somebody's shell.
    if (getsid(0) == getpid()) {
        const Descriptor group(open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC));
        const std::string nice = std::to_string(kNice);
        [[maybe_unused]] const ssize_t written = write(group.get(), nice.data(), nice.size());
    }
}

} // namespace

Waiting::Waiting(bool busy_poll) : busy_poll_(busy_poll) {
    if (!busy_poll) {
        raise_priority();
        vw_request_short_slice();
    }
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
    credit_ += std::exchange(spinning_, false) ? kWakeUpCost : 0;
    worked_at_ = now;
}

bool Waiting::spin(Nanoseconds now, bool in_the_way) {
    if (busy_poll_) {
        return true;
    }
    const auto refill = static_cast<int64_t>((now - refilled_at_) / kRefillDivisor);
    refilled_at_ += refill * kRefillDivisor;
    credit_ = std::min(credit_ + refill, kMostCredit);

    const Nanoseconds idle = now - worked_at_;
    if (spinning_ && idle >= kSpin) {
        credit_ -= kSpin;
    }
    spinning_ = credit_ > 0 && idle < (in_the_way ? kSpinInTheWay : kSpin);
    return spinning_;
}

} // namespace verbway
