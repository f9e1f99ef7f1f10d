// One tenant's link to one tenant on another host: frames on a stream. The router makes the connection, and another
// whenever it breaks. What a break loses, the queue pairs send again.
//
// It is read whatever its receivers do. Requests, datagrams and READs each pass a gate; answers need none, as they were
// asked for.
#pragma once

#include <optional>

#include "engine/base/carrier.h"
#include "engine/link/backlog.h"
#include "engine/link/credit.h"
#include "engine/link/frame_reader.h"
#include "engine/link/pacer.h"
#include "engine/link/stripes.h"

namespace verbway::link {

class Link final : public Carrier, private Task, private Stream::Owner, private Waiter {
public:
    Link(Loop &loop, FrameSink &sink, LinkId id, TenantId tenant)
        : Carrier(loop), sink_(sink), id_(id), tenant_(tenant) {}
    Link(const Link &) = delete;
    Link &operator=(const Link &) = delete;
    ~Link() override;

    // Takes over a stream, in place of any earlier one.
    void connect(std::unique_ptr<Stream> stream);
    // Has the present connection share the network. `path` names the other host.
    void pace(qos::Network &network, uint64_t path);
    // For the present connection, if there is one. It may throw a Refusal.
    void add_stripe(StripeId id, std::shared_ptr<Conduit> conduit);
    void set_dscp(uint8_t dscp);
    // As last measured, queues included; 0 before that.
    [[nodiscard]] Nanoseconds round_trip() const { return credit_.inbound.round_trip(); }

    [[nodiscard]] bool connected() const override { return stream_ != nullptr; }
    void send(const Frame &frame, const uint8_t *payload) override;
    Exit &exit_for(const vw_packet &packet) override;
    void await_response(Gate::Claim &claim, const vw_packet &read) override { reads_.claim(claim, read); }

private:
    Room room(const vw_packet &packet) override;
    bool is_ample() override;
    void on_turn() override;
    void on_readable() override;
    void on_writable() override;
    void on_room() override { request_turn(); }
    bool take_frame(Frame &frame, const uint8_t *payload);
    void receive(Frame &frame, const uint8_t *payload);
    StripeId divert(const uint8_t *chunk);
    void note_read(size_t bytes);
    void follow_meter();
    void take_credit(const CreditFrame &frame);
    void send_credit();
    [[nodiscard]] Nanoseconds credit_due_at() const;
    void set_windows();
    bool reserve(size_t bytes);
    Gate &gate_of(const vw_packet &request) { return counted_kind(request) == 0 ? requests_ : datagrams_; }
    size_t write(ConstBytes body, bool more);
    void request_turn();
    void fail(std::string reason);
    void disconnect();

    FrameSink &sink_;
    const LinkId id_;
    const TenantId tenant_;
    std::unique_ptr<Stream> stream_;
    const char *fault_ = nullptr; // found where the stream cannot be destroyed
    std::optional<FrameReader> reader_;
    std::optional<Pacer> pacer_;
    Stripes stripes_{loop_, [this] {
                         has_unread_ = true;
                         request_turn();
                     }};
    Backlog backlog_;
    Credit credit_;
    Gate requests_{loop_, *this};
    Gate datagrams_{loop_, *this};
    Gate reads_{loop_, *this};
    Nanoseconds greeting_due_ = 0;
    Nanoseconds credit_sent_at_ = 0;
    Nanoseconds alarm_at_ = kNever;
    Nanoseconds requested_at_ = 0;
    Nanoseconds hold_until_ = 0;
    uint64_t sent_bytes_ = 0; // since Exit was last told
    uint32_t unheard_nudges_ = 0;
    uint32_t largest_window_ = 0; // that the peer has granted on this connection
    bool stream_full_ = false;
    bool has_unpushed_ = false;
    bool has_unread_ = false;
    bool turn_requested_ = false;
};

} // namespace verbway::link
