// Admits one kind of traffic to a link, while the bytes that it has under way fit a window.
#pragma once

#include "engine/base/exit.h"

namespace verbway {

class Gate final : public Exit {
public:
    // The response bytes that one route's READs are waiting for.
    class Claim {
    public:
        Claim() = default;
        Claim(const Claim &) = delete;
        Claim &operator=(const Claim &) = delete;
        ~Claim() { give_up(); }
        void settle(uint32_t bytes);

    private:
        friend class Gate;
        void give_up();

        Gate *gate_ = nullptr;
        ListNode<Claim> node_{this};
        uint64_t bytes_ = 0;
        uint32_t next_psn_ = 0;
        uint32_t idle_rounds_ = 0;
    };

    // `owner` gets a turn when somebody starts to wait.
    Gate(Loop &loop, Task &owner) : Exit(loop), owner_(owner) {}
    Gate(const Gate &) = delete;
    Gate &operator=(const Gate &) = delete;
    ~Gate() override { reset(); }

    void set_window(uint32_t bytes);
    // While the link's own queue is long, less than the window keeps it busy.
    void set_backed_up(bool is_backed_up);
    void take(uint64_t bytes) { used_ += bytes; }
    void release(uint64_t bytes);
    void claim(Claim &claim, const vw_packet &read);
    // After each round trip. A responder that is stopped, or has failed, must not keep the window from others.
    void age_claims();
    // For a new connection.
    void reset();

    // Whether it would take a small packet.
    [[nodiscard]] bool is_within_reserve() const { return used_ < 2 * window_ + uint64_t{2} * VW_CHUNK_BYTES; }
    // What one QP should have unanswered: as much as keeps the window full with nobody refused.
    [[nodiscard]] uint32_t share() const;

private:
    Room room(const vw_packet &packet) override;
    bool is_ample() override { return used_ < limit(); }
    int calls_at_once() override { return 1 + static_cast<int>((limit() - used_) / VW_CHUNK_BYTES); }
    void on_waiter() override { loop_.defer(owner_); }
    // The extra quarter is for what has arrived and is not reported yet.
    [[nodiscard]] uint64_t limit() const { return is_backed_up_ ? window_ - window_ / 8 : window_ + window_ / 4; }

    Task &owner_;
    List<Claim> claims_;
    uint64_t window_ = 0;
    uint64_t used_ = 0;
    uint64_t released_ = 0; // since the share was last adjusted
    uint64_t small_allowance_ = 0;
    double share_ = 1; // of the window
    bool was_full_ = false;
    bool is_backed_up_ = false;
};

} // namespace verbway
