// Somewhere that packets leave the switch by, and that can be full: a process's inbound ring, or a link.
//
// The switch keeps no packet of its own host. One that finds no room waits where it is, for as long as the exit has
// earned by being quick. After that it is refused, and its sender gets credit again when there is room. So a stopped or
// slow destination costs a fixed amount, and holds up only its own traffic.
#pragma once

#include <algorithm>

#include "abi/packet.h"
#include "engine/base/list.h"
#include "engine/base/loop.h"

namespace verbway {

class Waiter {
public:
    // Must not send; it arranges for that to happen.
    virtual void on_room() = 0;
    ListNode<Waiter> waiting{this};

protected:
    ~Waiter() = default;
};

enum class Admission : uint8_t { kGo, kWait, kRefuse };

class Exit : private Timer {
public:
    explicit Exit(Loop &loop) : loop_(loop) {}

    // kWait only with a `waiter`, which is then called when it is worth asking again.
    Admission admit(const vw_packet &packet, Waiter *waiter, bool is_favoured = false) {
        const Room found = room(packet);
        return found == Room::kFree || (found == Room::kReserved && is_favoured) ? Admission::kGo
                                                                                 : hold(packet, found, waiter);
    }
    // For one that was refused: calls it once there is ample room.
    void call_when_free(Waiter &waiter);
    // For one that holds up nobody by waiting: calls it once there is more room.
    void call_when_drained(Waiter &waiter);
    // Calls all of both kinds, because the exit has gone or been emptied.
    void release_waiters();
    [[nodiscard]] bool has_waiters() const { return !in_place_.empty() || !refused_.empty(); }

protected:
    enum class Room : uint8_t {
        kFree,
        kCrowded,  // it takes what cannot wait
        kDraining, // the same, but it is sure to make room, so patience does not run out
        kReserved, // it takes what is favoured
        kFull,
    };
    virtual Room room(const vw_packet &packet) = 0;
    virtual bool is_ample() = 0;
    // While it is ample. Refused senders come back a few at a time, or they would all be refused again.
    virtual int calls_at_once() { return 16; }
    virtual void on_waiter() {}
    // Its reader has taken this much more.
    void drained(uint64_t bytes);
    void stop_timer() { cancel_timer(); }

    Loop &loop_;

private:
    // How long a packet may wait in place. Waiting uses it up, and each byte that the reader takes earns some back.
    struct Patience {
        void settle(Nanoseconds waited, uint64_t bytes) {
            left = std::min(left - std::min(left, waited) + bytes * per_byte, most);
        }
        Nanoseconds per_byte;
        Nanoseconds most;
        Nanoseconds left = most;
    };

    Admission hold(const vw_packet &packet, Room found, Waiter *waiter);
    void on_timer() override;
    void call_refused();

    List<Waiter> in_place_;
    List<Waiter> refused_;
    Patience patience_{1, 5 * kMillisecond};             // waiting for this exit never halves another's speed
    Patience datagram_patience_{64, 200 * kMillisecond}; // more, because a datagram cannot be sent again
    Nanoseconds full_since_ = kNever;                    // with nothing drained
    Nanoseconds next_call_at_ = 0;
};

} // namespace verbway
