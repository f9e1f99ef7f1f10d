#include "engine/waiting.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <string>

#include "abi/slice.h"
#include "engine/base/system.h"

namespace verbway {

namespace {

constexpr Nanoseconds kPollInterval = 10 * kMicrosecond;
// A port that has been idle this long is no longer looked at, and uses its doorbell.
constexpr Nanoseconds kPortIdle = 2 * kMillisecond;
constexpr Nanoseconds kSpin = 50 * kMicrosecond;
// Long enough for a poller on another CPU to take a packet, and to answer it.
constexpr Nanoseconds kPollerTime = 2 * kMicrosecond;
// A poller that shares this CPU cannot show itself until the engine sleeps, and gets this long.
constexpr Nanoseconds kPreemptedPollerTime = 250 * kMicrosecond;
// Of giving the CPU away and getting it back. After long work, more of a stream is worth waiting that long for.
constexpr Nanoseconds kSwitchCost = 6 * kMicrosecond;
constexpr Nanoseconds kSweepInterval = 100 * kMicrosecond;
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

Waiting::Waiting(Shard &shard, bool busy_poll) : shard_(shard), busy_poll_(busy_poll) {
    if (!busy_poll) {
        raise_priority();
        vw_request_short_slice();
    }
}

void Waiting::before_round() {
    const Nanoseconds now = shard_.now();
    if (now - polled_at_ >= (shard_.forwarding().has_links() ? 1 : kPollInterval)) {
        polled_at_ = now;
        shard_.poll();
    }
    if (now - swept_at_ < kSweepInterval) {
        return;
    }
    swept_at_ = now;
    shard_.active_ports().for_each([&](Port &port) {
        if (const Nanoseconds since = port.unread_since(); since != kNever && now - since >= kSweepInterval) {
            port.wake_library(VW_WAKE_URGENT);
        }
        if (now - port.last_busy() >= kPortIdle && port.park()) {
            port.active.unlink();
        }
    });
}

void Waiting::worked(Nanoseconds duration) {
    linger_ = std::min(duration, kSwitchCost);
    credit_ += std::exchange(spinning_, false) ? kWakeUpCost : 0;
    worked_at_ = shard_.now();
}

bool Waiting::spin() {
    if (busy_poll_) {
        return true;
    }
    const Nanoseconds now = shard_.now();
    const auto refill = static_cast<int64_t>((now - refilled_at_) / kRefillDivisor);
    refilled_at_ += refill * kRefillDivisor;
    credit_ = std::min(credit_ + refill, kMostCredit);

    const Nanoseconds idle = now - worked_at_;
    if (spinning_ && idle >= kSpin) {
        credit_ -= kSpin;
    }
    cpu_ = static_cast<uint32_t>(sched_getcpu());
    bool in_the_way = false;
    bool shares_cpu = false;
    bool awaits_poller = false;
    shard_.active_ports().for_each([&](Port &port) {
        const bool is_here = port.last_ran_on(cpu_) && now - port.last_busy() < kPortIdle;
        shares_cpu = shares_cpu || is_here;
        if (is_here && port.has_unread()) {
            in_the_way = true;
        } else if (const Nanoseconds since = port.unread_since(); since != kNever && now - since < kPollerTime) {
            awaits_poller = true;
        } else if (since != kNever) {
            port.wake_library(VW_WAKE_URGENT);
        }
    });
    spinning_ = credit_ > 0 && idle < kSpin && !shares_cpu;
    return spinning_ || idle < linger_ || (!in_the_way && (awaits_poller || (shares_cpu && idle < kPollerTime)));
}

Nanoseconds Waiting::prepare_to_sleep() {
    const Nanoseconds now = shard_.now();
    Nanoseconds look_at = kNever;
    shard_.active_ports().for_each([&](Port &port) {
        // Waking for a poller's acknowledgement would take the CPU from it twice more. It rings when it posts or idles.
        const Nanoseconds unread = port.unread_since();
        const bool will_look = unread != kNever && now - unread < kPreemptedPollerTime && port.last_ran_on(cpu_);
        if (shard_.deadline() <= now || !port.park(!will_look)) {
            look_at = 0;
        } else if (const Nanoseconds since = will_look ? unread : port.unread_since(); since == kNever) {
            port.active.unlink();
        } else if (now - since < kPreemptedPollerTime) {
            look_at = std::min(look_at, since + kPreemptedPollerTime);
        } else {
            port.wake_library(VW_WAKE_URGENT);
            port.active.unlink();
        }
    });
    return std::min(look_at, shard_.deadline());
}

} // namespace verbway
