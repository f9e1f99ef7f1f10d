// The engine's side of the memory and the doorbell that it shares with one process. All of it is hostile.
#pragma once

#include <deque>
#include <memory>

#include "abi/port.h"
#include "engine/base/client_socket.h"
#include "engine/base/exit.h"
#include "engine/qos/scheduler.h"

namespace verbway {

struct PortMemory {
    std::shared_ptr<uint8_t> bytes; // VW_PORT_BYTES
    ClientSocket doorbell;
};

enum class Taken : uint8_t {
    kDone,
    kJunk, // dropped, as no route allows it
    kWait, // offer it again once the waiter is called
};

// What a port hands its process's packets to.
class PacketSink {
public:
    // The header is a copy; the payload is still in shared memory. Adds what it costs to `usage`.
    virtual Taken take(vw_lane lane, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter) = 0;
    // The payloads of a lane are about to be given back.
    virtual void finish(vw_lane /*lane*/) {}

protected:
    ~PacketSink() = default;
};

// The owner of a qos::Flow.
class Sender {
public:
    // Uses a turn that the scheduler gave. True if it has more.
    virtual bool serve(const qos::Grant &grant, qos::Usage &usage) = 0;

protected:
    ~Sender() = default;
};

class Port final : public Exit, private Task {
public:
    // It puts itself on `active` whenever it needs rounds.
    Port(Loop &loop, List<Port> &active, qos::Endpoint &share, ClientId client, PortMemory memory);
    ~Port() override = default;
    void attach(PacketSink &sink) { sink_ = &sink; }
    // Afterwards it is inert, and may be destroyed on any thread.
    void shut_down();
    // Stops serving it, and tells the router. `reason` is a literal.
    void fail(const char *reason);
    [[nodiscard]] const char *failure() const { return failure_; }

    // Each round: passes on its answers, and asks for turns for its requests. True if there was work.
    bool serve();
    // Passes on all its answers now, whether or not there is room for them.
    void flush_answers();

    [[nodiscard]] bool has_room(const vw_packet &packet) { return vw_ring_has_room(&inbound_, &packet); }
    [[nodiscard]] bool has_room_for(uint32_t small_packets) {
        return vw_ring_fits(&inbound_, small_packets * 2 * VW_LINE_BYTES, VW_RING_HEADROOM);
    }
    // For a packet that has room.
    void write(const vw_packet &packet, const void *payload);
    // Written as soon as there is room.
    void raise(uint8_t event, uint32_t qpn, uint32_t srq = 0);
    // Wakes the library's thread, whatever it sleeps for.
    void ring();
    // Whether the library has placed every response that was written.
    [[nodiscard]] bool has_placed_responses();

    // For waiting.cpp.
    void activate();
    // Wakes the library for what this round has done.
    void publish();
    // The same for whole chunks, which may have waited for more.
    void publish_stream();
    [[nodiscard]] uint64_t unpublished_bytes() const { return inbound_.position - published_; }
    void wake_library(uint32_t reasons);
    // Asks the library for a wake-up. False if there is work after all. With `wants_cpu`, also once it is idle.
    bool park(bool hears_all = true, bool wants_cpu = false);
    // The time from which a request or datagram that somebody waits on has been unread, or kNever.
    Nanoseconds unread_since();
    [[nodiscard]] bool last_ran_on(uint32_t cpu) const;
    [[nodiscard]] bool has_unread();
    [[nodiscard]] uint32_t idleness() const { return __atomic_load_n(&shared.library_idleness, __ATOMIC_RELAXED); }
    // Whether its latest request was a whole chunk, so that its next would wait behind long copies in any case.
    [[nodiscard]] bool streams() const { return streams_; }
    [[nodiscard]] Nanoseconds last_request() const { return last_request_; }
    [[nodiscard]] Nanoseconds last_busy() const { return last_busy_; }

    vw_port &shared;
    ListNode<Port> active{this};

private:
    struct Lane final : Sender, Waiter {
        Lane(Port &owner, qos::Endpoint &share, vw_lane which);
        bool serve(const qos::Grant &grant, qos::Usage &usage) override;
        void on_room() override { port.activate(); }
        [[nodiscard]] bool is_ready() const { return !waiting.linked() && vw_ring_pending(&ring); }

        Port &port;
        const vw_lane lane;
        vw_ring ring{};
        qos::Flow flow;
    };
    struct PendingEvent {
        uint32_t qpn;
        uint32_t srq;
        uint8_t type;
    };

    Room room(const vw_packet &packet) override;
    bool is_ample() override { return vw_ring_unread(&inbound_) < inbound_.size / 2; }
    void on_waiter() override { activate(); }
    void on_ready(uint32_t /*events*/) override { activate(); }
    bool take(Lane &from, uint64_t most_bytes, uint32_t most_packets, qos::Usage &usage, Waiter *waiter);
    bool serve_answers();
    bool note_drained();
    void write_events();

    List<Port> &active_ports_;
    const ClientId client_;
    PortMemory memory_;
    PacketSink *sink_ = nullptr;
    vw_ring inbound_{};
    std::array<Lane, VW_LANES> lanes_;
    std::deque<PendingEvent> events_;
    const char *failure_ = nullptr;
    uint32_t reasons_ = 0; // to wake the library for
    uint32_t stream_reasons_ = 0;
    uint64_t published_ = 0;
    uint32_t junk_ = 0; // on the answers' lane, and not yet paid for
    uint32_t parkings_ = 0;
    bool parked_ = false;
    bool streams_ = false;
    uint64_t drained_ = 0;         // the library's cursor, as Exit knows it
    uint64_t awaited_ = 0;         // the end of the last request written
    uint64_t responses_until_ = 0; // and of the last response
    uint64_t unread_at_ = 0;       // the library's cursor, at `unread_since_`
    Nanoseconds unread_since_ = kNever;
    Nanoseconds last_busy_ = 0;
    Nanoseconds last_request_ = 0;
};

} // namespace verbway
