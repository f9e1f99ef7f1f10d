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
// The same for one that is in the middle of a copy, or of something short of its own.
constexpr Nanoseconds kBusyPollerTime = 10 * kMicrosecond;
// A poller that shares this CPU cannot show itself until the engine sleeps, and gets this long.
constexpr Nanoseconds kPreemptedPollerTime = 250 * kMicrosecond;
// Of giving the CPU away and getting it back. After long work, more of a stream is worth waiting that long for.
constexpr Nanoseconds kSwitchCost = 6 * kMicrosecond;
// How long the engine keeps the CPU of an idle poller, which may have other things to do too, and until when it asks.
constexpr Nanoseconds kBorrowedTime = 100 * kMicrosecond;
constexpr Nanoseconds kLinkIdle = 300 * kMicrosecond;
constexpr Nanoseconds kSweepInterval = 100 * kMicrosecond;
// A library that sleeps is woken for a stream once it has this much to do, or once no more is coming. It may take its
// CPU from the sender.
constexpr uint32_t kStreamBatchBytes = VW_INBOUND_BYTES / 2;
constexpr int64_t kWakeUpCost = 40 * kMicrosecond; // what a successful spin saves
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
    if (now - polled_at_ >= (shard_.forwarding().has_links() || !shard_.pumps().empty() ? 1 : kPollInterval)) {
        polled_at_ = now;
        shard_.poll();
    }
    if (now - swept_at_ < kSweepInterval) {
        return;
    }
    swept_at_ = now;
    shard_.active_ports().for_each([&](Port &port) {
        port.publish_stream();
        if (const Nanoseconds since = port.unread_since(); since != kNever && now - since >= kSweepInterval) {
            port.wake_library(VW_WAKE_URGENT);
        }
        if (now - port.last_busy() >= kPortIdle && port.park()) {
            port.active.unlink();
        }
    });
}

void Waiting::worked(Nanoseconds duration) {
    linger_ = shard_.forwarding().has_links() ? 0 : std::min(duration, kSwitchCost);
    credit_ += std::exchange(spinning_, false) ? kWakeUpCost : 0;
    worked_at_ = shard_.now();
    shard_.active_ports().for_each([](Port &port) {
        if (port.unpublished_bytes() >= kStreamBatchBytes) {
            port.publish_stream();
        }
    });
}

bool Waiting::spin() {
    if (busy_poll_) {
        shard_.active_ports().for_each([](Port &port) { port.publish_stream(); });
        return true;
    }
    const Nanoseconds now = shard_.now();
    const auto refill = static_cast<int64_t>((now - refilled_at_) / kRefillDivisor);
    refilled_at_ += refill * kRefillDivisor;
    credit_ = std::min(credit_ + refill, kMostCredit);

    const Nanoseconds idle = now - worked_at_;
    if (spinning_ && idle >= (wants_cpu_ ? kBorrowedTime : kSpin)) {
        credit_ -= kSpin;
    }
    if (idle < linger_) {
        return true;
    }
    cpu_ = static_cast<uint32_t>(sched_getcpu());
    bool in_the_way = false;
    bool shares_cpu = false;
    bool awaits_answer = false;
    bool all_idle = true;
    bool any_polls = false;
    shard_.active_ports().for_each([&](Port &port) {
        port.publish_stream();
        const bool is_here = port.last_ran_on(cpu_) && now - port.last_busy() < kPortIdle;
        shares_cpu = shares_cpu || is_here;
        if (is_here && port.has_unread()) {
            in_the_way = true;
        } else if (is_here) {
            all_idle = all_idle && port.idleness() != VW_BUSY;
            any_polls = any_polls || port.idleness() == VW_IDLE_POLLING;
        } else if (const Nanoseconds since = port.unread_since(); since != kNever) {
            awaits_answer = awaits_answer || now - since < kBusyPollerTime;
            if (now - since >= kBusyPollerTime) {
                port.wake_library(VW_WAKE_URGENT);
            }
        }
    });
    wants_cpu_ = shares_cpu && shard_.forwarding().has_links() && idle < kLinkIdle;
    if (wants_cpu_) {
        // A poller would spin in its place, so that needs no credit.
        const bool has_cpu = all_idle && !in_the_way;
        spinning_ = has_cpu && !any_polls && credit_ > 0 && idle < kBorrowedTime;
        return spinning_ || (has_cpu && any_polls && std::min(idle, now - woke_at_) < kBorrowedTime);
    }
    spinning_ = credit_ > 0 && idle < kSpin && !shares_cpu;
    return spinning_ || (!in_the_way && (awaits_answer || (shares_cpu && idle < kPollerTime)));
}

Nanoseconds Waiting::prepare_to_sleep() {
    const Nanoseconds now = shard_.now();
    Nanoseconds look_at = kNever;
    // A process on this CPU that has requests to read will ring when it idles or posts, and a timer covers for it.
    const auto will_ring = [&](Port &port) {
        const Nanoseconds since = port.unread_since();
        return since != kNever && now - since < kPreemptedPollerTime && port.last_ran_on(cpu_);
    };
    Nanoseconds rings_by = kNever;
    shard_.active_ports().for_each([&](Port &port) {
        rings_by = will_ring(port) ? std::min(rings_by, port.unread_since() + kPreemptedPollerTime) : rings_by;
    });
    shard_.active_ports().for_each([&](Port &port) {
        if (rings_by != kNever && port.streams() && !port.last_ran_on(cpu_)) {
            look_at = std::min(look_at, rings_by);
            return;
        }
        // So will one that is posting there, which a wake-up for each request would keep from ever making a batch.
        if (port.last_ran_on(cpu_) && now - port.last_request() < (wants_cpu_ ? kLinkIdle : kSweepInterval)) {
            look_at = shard_.deadline() <= now || !port.park(false, wants_cpu_)
                          ? 0
                          : std::min(look_at, now + kPreemptedPollerTime);
            return;
        }
        const Nanoseconds unread = port.unread_since();
        const bool will_look = will_ring(port);
        if (shard_.deadline() <= now || !port.park(!will_look, wants_cpu_ && port.last_ran_on(cpu_))) {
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
