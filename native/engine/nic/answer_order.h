// A NIC completes a SEND before the receive of its answer, and programs such as `ib_send_lat -e` count on that.
// Soft-RoCE runs a QP's two halves as separate tasks, in either order. So there a receive waits for a lone SEND.
#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "engine/ports/port.h"

namespace verbway::nic {

class AnswerOrder final : private Timer {
public:
    AnswerOrder(Loop &loop, Port &port) : loop_(loop), port_(port) {}

    // For each request: whether the next receive is to wait for its completion.
    void expect_answer(bool expects) { expects_ = expects; }

    // These two need room on the port.
    void pass(const vw_packet &received) {
        if (expects_ && !held_ && received.code == IBV_WC_SUCCESS) {
            held_ = received;
            loop_.timers().set(*this, loop_.now() + kPatience);
        } else {
            release();
            port_.write(received, nullptr);
        }
    }
    void release() {
        expects_ = false;
        if (held_) {
            cancel_timer();
            port_.write(*held_, nullptr);
            held_.reset();
        }
    }

    void forget() {
        cancel_timer();
        held_.reset();
        expects_ = false;
    }

private:
    // Several of the kernel's time slices. The message may be no answer, and the SEND may wait for what it brings
    // about.
    static constexpr Nanoseconds kPatience = 100 * kMillisecond;

    void on_timer() override {
        if (port_.has_room_for(1)) {
            release();
        } else {
            loop_.timers().set(*this, loop_.now() + kPatience);
        }
    }

    Loop &loop_;
    Port &port_;
    std::optional<vw_packet> held_;
    bool expects_ = false;
};

} // namespace verbway::nic
