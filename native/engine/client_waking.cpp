// When the engine wakes a client's progress thread, and what it asks to be woken for. A wake-up
// costs as much as dozens of small messages, so each side lets the other finish a batch.
#include "abi/sandbox.h"
#include "engine/client.h"
#include "engine/shard.h"

namespace verbway {

namespace {

// How long the progress thread may go on sleeping: while the application is expected to poll, while
// the engine has more to do on the CPU that the thread would take, and while there are only
// completions that nobody waits for (which can still overrun a CQ).
constexpr Nanoseconds kPollerGrace = 100 * kMicrosecond;
constexpr Nanoseconds kSameCpuGrace = 50 * kMicrosecond;
constexpr Nanoseconds kCompletionGrace = 2 * kMillisecond;

// A client that posts this many sends without taking a completion is streaming. It rings only when
// it stops to poll, and otherwise the engine looks again after a nap.
constexpr uint32_t kStreamSends = 4;
constexpr Nanoseconds kStreamMemory = 200 * kMicrosecond;
// Setting a near timer can cost a virtual machine more than the work that it guards, so a sleeping
// engine looks again no sooner than this. A client whose work is left to the timer gets no more naps
// for a while.
constexpr Nanoseconds kNap = kMillisecond;
constexpr Nanoseconds kNoNaps = 100 * kMillisecond;

// A system call from a sandbox costs more than this short nap, so a busy client there is looked at
// after each one, and need not ring.
constexpr Nanoseconds kSandboxNap = 50 * kMicrosecond;
constexpr Nanoseconds kSandboxMemory = kMillisecond;

constexpr uint32_t kBellsPerDrain = 16;

uint32_t hint(const vw_hint &word) {
    return __atomic_load_n(&word.value, __ATOMIC_RELAXED);
}
void set_hint(vw_hint &word, uint32_t value) {
    if (hint(word) != value) {
        __atomic_store_n(&word.value, value, __ATOMIC_RELAXED);
    }
}

// An engine that is in a sandbox itself has no cheap naps to offer.
bool behind_sandbox(const vw_shared &shared) {
    static const bool engine_sandboxed = vw_runs_in_sandbox();
    return hint(shared.sandboxed) != 0 && !engine_sandboxed;
}

} // namespace

void Client::count_send() {
    last_send_at_ = shard.now();
    if (++sends_in_a_row_ >= kStreamSends) {
        streaming_until_ = shard.now() + kStreamMemory;
    }
}

void Client::end_nap(bool found_work) {
    const Nanoseconds start = std::exchange(nap_start_, kNever);
    if (found_work && start != kNever && shard.now() - start >= kNap * 3 / 4) {
        no_naps_until_ = shard.now() + kNoNaps;
    }
}

void Client::watch_receives() {
    watches_receives_ = true;
    activate();
}

bool Client::waits_for_cpu() const {
    // One that has just been given something is about to act on it; one that has posted can wait.
    const Nanoseconds waited = shard.now() - unserved_since_;
    const bool has_work = work_.served() != work_.published()
                              ? waited < kCompletionGrace
                              : sends_in_a_row_ == 0 && shard.now() - last_send_at_ < kNap && waited < kPollerGrace;
    return has_work && hint(shared_.library_cpu) == shard.cpu() + 1;
}

bool Client::expects_poll() const {
    return hint(shared_.polling) != 0 || (polls_ && hint(shared_.armed) == 0 && unpolled_until_ <= work_.served());
}

Nanoseconds Client::wake_library_at() {
    if (work_.served() == work_.published() || __atomic_load_n(&shared_.library_bell.wanted, __ATOMIC_RELAXED) == 0) {
        return kNever;
    }
    const bool armed = hint(shared_.armed) != 0;
    polls_ = polls_ || hint(shared_.polling) != 0;
    if (!armed && urgent_until_ <= work_.served()) {
        return unserved_since_ + kCompletionGrace;
    }
    const Nanoseconds grace = behind_sandbox(shared_) ? kSandboxMemory : kPollerGrace;
    return unserved_since_ + (expects_poll() ? grace : 0);
}

void Client::wake_library() {
    // If a poller was expected, it did not come. Its next empty poll restores our faith.
    polls_ = false;
    set_hint(shared_.polling, 0);
    vw_bell_ring(&shared_.library_bell, memory_.doorbell.get(), VW_WAKE_PRODUCED);
}

void Client::publish() {
    const bool was_idle = work_.served() == work_.published();
    if (work_.publish()) {
        last_busy_ = shard.now();
        if (was_idle) {
            unserved_since_ = shard.now();
        }
    }
    set_hint(shared_.engine_cpu, shard.cpu());
    if (wake_library_at() <= shard.now() && (!waits_for_cpu() || shard.now() - unserved_since_ >= kSameCpuGrace)) {
        wake_library();
    }
}

// It has just sent, and has been given one small message. Its answer can carry the acknowledgement.
bool Client::about_to_answer() const {
    return shard.now() - last_send_at_ < limits::kConversation && marks_.size() == 1 && expected_.empty() &&
           settling_.empty() && work_.backlog() < limits::kChunkBytes && hint(shared_.armed) == 0;
}

uint32_t Client::wake_reasons() const {
    const bool needs_progress = !marks_.empty() || !settling_.empty() || !store_waiters_.empty() || work_.overflowing();
    const bool streaming = shard.now() < streaming_until_ && expected_.empty();
    const uint32_t always = (needs_progress ? VW_WAKE_CONSUMED : 0) | (watches_receives_ ? VW_WAKE_RECEIVES : 0);
    if (shard.now() < no_naps_until_) {
        return always | VW_WAKE_PRODUCED;
    }
    if (needs_progress && !streaming && about_to_answer()) {
        return (always & ~VW_WAKE_CONSUMED) | VW_WAKE_POLLING | VW_WAKE_PRODUCED;
    }
    // A poller on this CPU would be preempted by its own acknowledgement, just as it has a message to
    // answer. Its next post or empty poll is soon enough.
    if (needs_progress && waits_for_cpu() && expects_poll() && expected_.empty() &&
        work_.backlog() < limits::kChunkBytes) {
        return (always & ~VW_WAKE_CONSUMED) | VW_WAKE_POLLING | (streaming ? 0 : VW_WAKE_PRODUCED);
    }
    return always | (streaming ? VW_WAKE_POLLING : VW_WAKE_PRODUCED);
}

bool Client::park() {
    // The doorbell is edge-triggered and rung at most once each time, so its bytes can collect.
    if (++bells_armed_ % kBellsPerDrain == 0) {
        char bells[256];
        if (receive_from_client(memory_.doorbell.get(), bells, sizeof(bells)) < 0 && errno == EPERM) {
            fail("it sent descriptors on its doorbell");
        }
    }
    parked_ = false; // or `serve` would take the request back
    const bool watched = behind_sandbox(shared_) && shard.now() - last_busy_ < kSandboxMemory;
    const uint32_t reasons = watched ? 0 : wake_reasons();
    // The fence in here also orders our last publish before the look at the library's bell.
    vw_bell_arm(&shared_.engine_bell, reasons);
    if (serve() || failure_ != nullptr || (work_.end() != work_.published() && !work_.overflowing())) {
        vw_bell_disarm(&shared_.engine_bell);
        return false;
    }
    Nanoseconds look_at = wake_library_at();
    if (look_at <= shard.now()) {
        wake_library();
        look_at = kNever;
    }
    if (watched) {
        shard.timers().set_no_later(*this, shard.now() + kSandboxNap);
    } else if ((reasons & (VW_WAKE_PRODUCED | VW_WAKE_POLLING)) != VW_WAKE_PRODUCED) {
        // It stays on the active list, so whatever wakes the engine serves it too.
        look_at = nap_start_ = shard.now();
    } else if (!waits_for_cpu()) {
        active.unlink(); // otherwise the engine would forget that it is in the way
    }
    if (look_at != kNever) {
        shard.timers().set_no_later(*this, std::max(look_at, shard.now() + kNap));
    }
    parked_ = true;
    return true;
}

} // namespace verbway
