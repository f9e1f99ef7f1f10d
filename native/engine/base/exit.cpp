#include "engine/base/exit.h"

namespace verbway {

namespace {
constexpr Nanoseconds kCallInterval = 100 * kMicrosecond;
} // namespace

Admission Exit::hold(const vw_packet &packet, Room found, Waiter *waiter) {
    const Nanoseconds now = loop_.now();
    if (found == Room::kDraining) {
        if (waiter != nullptr) {
            call_when_drained(*waiter);
        }
        return waiter != nullptr ? Admission::kWait : Admission::kGo;
    }
    if (waiter != nullptr) {
        full_since_ = std::min(full_since_, now);
        const Nanoseconds until = full_since_ + (packet.type == VW_DATAGRAM ? datagram_patience_ : patience_).left;
        if (now < until) {
            loop_.timers().set_no_later(*this, until);
            call_when_drained(*waiter);
            return Admission::kWait;
        }
    }
    return found == Room::kCrowded && packet.type != VW_DATAGRAM ? Admission::kGo : Admission::kRefuse;
}

void Exit::call_when_drained(Waiter &waiter) {
    in_place_.push_back(waiter.waiting);
    on_waiter();
}

void Exit::call_when_free(Waiter &waiter) {
    refused_.push_back(waiter.waiting);
    loop_.timers().set_no_later(*this, loop_.now() + kCallInterval);
    on_waiter();
}

void Exit::drained(uint64_t bytes) {
    const Nanoseconds waited = full_since_ == kNever ? 0 : loop_.now() - std::exchange(full_since_, kNever);
    patience_.settle(waited, bytes);
    datagram_patience_.settle(waited, bytes);
    while (Waiter *waiter = in_place_.pop_front()) {
        waiter->on_room();
    }
    call_refused();
}

void Exit::call_refused() {
    if (refused_.empty() || !is_ample()) {
        return;
    }
    if (loop_.now() >= next_call_at_) {
        next_call_at_ = loop_.now() + kCallInterval;
        for (int left = calls_at_once(); left > 0 && !refused_.empty(); --left) {
            refused_.pop_front()->on_room();
        }
    }
    if (!refused_.empty()) {
        loop_.timers().set_no_later(*this, next_call_at_);
    }
}

void Exit::on_timer() {
    while (Waiter *waiter = in_place_.pop_front()) {
        waiter->on_room();
    }
    call_refused();
}

void Exit::release_waiters() {
    full_since_ = kNever;
    for (List<Waiter> *waiters : {&in_place_, &refused_}) {
        while (Waiter *waiter = waiters->pop_front()) {
            waiter->on_room();
        }
    }
}

} // namespace verbway
