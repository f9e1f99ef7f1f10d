// Forwarding. A packet that has passed the checks of ingress.h, or has come from another engine, goes to a port, to a
// carrier, or nowhere. Whenever a request or its answer is dropped, the requester is told: it runs no timer otherwise.
#pragma once

#include "engine/routes/absences.h"
#include "engine/routes/route.h"
#include "engine/routes/senders.h"

namespace verbway {

// This host's other engine threads.
class Neighbours {
public:
    // The way to an endpoint on one of them, or null.
    virtual Carrier *neighbour(EndpointKey endpoint) = 0;

protected:
    ~Neighbours() = default;
};

// One end of a direct channel, for a QP.
struct DirectEnd {
    Route &route;
    uint32_t slot;
};

class Switch final : public FrameSink {
public:
    Switch(Loop &loop, Neighbours &neighbours)
        : senders(loop, std::bind_front(&Switch::settle_held, this)), loop_(loop), neighbours_(neighbours),
          scratch_(VW_CHUNK_BYTES) {}

    // Replaces any that the QP has.
    void add_route(Client &client, const RouteSpec &spec);
    void remove_route(Client &client, uint32_t qpn);
    // For a process that has gone: see VW_LAST_WRITES.
    void acknowledge_last_write(Route &route);
    // Makes `Destination.link == id` use this carrier; null removes it. Not from within the carrier.
    void set_link(LinkId id, std::unique_ptr<Carrier> carrier);
    [[nodiscard]] Carrier *link(LinkId id);
    [[nodiscard]] bool has_links() const { return !links_.empty(); }
    // Lets `from` send to `to` on a channel, and for connected QPs the other way too. False if it cannot be said now.
    bool go_direct(DirectEnd from, DirectEnd to, uint32_t channel, uint32_t address_handle);

    // These return false if the packet must be offered again, once `waiter` is called. `landing` is where a READ's
    // response may be put at once.
    bool send(Route &from, const vw_packet &packet, const uint8_t *payload, Waiter *waiter,
              const References *landing = nullptr);
    bool send_datagram(Route &from, const Address &address, vw_packet packet, const uint8_t *message, Waiter *waiter);
    void receive(TenantId tenant, LinkId link, const Frame &frame, const uint8_t *payload) override;
    void receive_from_neighbour(const Frame &frame, const uint8_t *payload);
    void release_delayed(Tenant &from, const Destination &to, const Frame &frame, const uint8_t *payload);
    void link_changed(LinkId link, bool connected) override;
    qos::Meter *meter_of(TenantId tenant) override;

    // Gives a route's own library an answer, now or when it has room.
    void tell(Route &route, uint8_t type, uint8_t code, uint32_t psn, uint32_t immediate = 0);
    // The same for its peer's, whatever faults are injected.
    void tell_peer(Route &route, vw_nak code, uint32_t psn = 0);
    // Has the route acknowledge `psn` to its own library at the end of the round.
    void acknowledge_later(Route &route, uint32_t psn);
    // Delivers the frames from other hosts that were kept for it: all, or those that have room.
    void pass_on_kept(Client &client, bool all);
    // At the end of a round. True if there was anything.
    bool send_due();
    [[nodiscard]] bool has_due() const { return !due_.empty() || !behind.empty(); }
    uint8_t *scratch() { return scratch_.data(); } // one chunk, free again once it is sent

    std::unordered_map<TenantId, Tenant> tenants;
    std::unordered_map<EndpointKey, Endpoint> endpoints;
    Senders senders;
    List<Client> behind; // with frames kept for them, and new room
    Absences absences;

private:
    // A packet on its way.
    struct Parcel {
        const Frame &frame;
        const uint8_t *payload;
        Waiter *waiter;
        Route *from; // if it has just come from a library of this thread
        const References *landing;
        bool is_from_link = false;
    };

    Route *find_local(const Destination &to, uint32_t qpn);
    Route *peer_of(Route &route);
    Carrier *carrier_to(const Destination &to);
    bool pass(Route &from, Route *peer, const Parcel &parcel);
    bool send_metered(Route &from, Route *peer, qos::Meter &meter, const Parcel &parcel);
    bool send_impaired(Endpoint &from, const Destination &to, const Parcel &parcel);
    bool forward(Tenant &from, const Destination &to, const Parcel &parcel);
    bool carry(Carrier &carrier, const Parcel &parcel);
    void settle_held(TenantId tenant, LinkId link, const Frame &frame, const uint8_t *payload, bool allowed);
    bool arrive(Tenant &tenant, LinkId link, const Parcel &parcel);
    void take_from_link(Route &to, const Frame &frame, const uint8_t *payload);
    bool keep(Route &to, const Frame &frame, const uint8_t *payload);
    void pause_peer(Route &route);
    bool deliver(Route *to, LinkId link, const Parcel &parcel);
    bool deliver_request(Route &to, const Parcel &parcel);
    bool deliver_answer(Route &to, const Parcel &parcel);
    bool deliver_datagram(Route &to, const Parcel &parcel);
    bool serve_mapped(Route &to, const Parcel &parcel, uint8_t *bytes);
    // For a packet that is leaving the switch: to the route `to`, or else by a carrier or into the void.
    void witness(const Parcel &parcel, const Route *to) {
        if ((to != nullptr && to->client.endpoint.tap) || (parcel.from != nullptr && parcel.from->client.endpoint.tap))
            [[unlikely]] {
            tap_connected(parcel, to);
        }
    }
    [[gnu::noinline]] void tap_connected(const Parcel &parcel, const Route *to);
    [[gnu::noinline]] void tap_datagram(Tap &tap, const vw_packet &packet, const uint8_t *enveloped);
    void lose(const Frame &frame, LinkId back, LinkId onward);
    void notify(const Destination &to, const Frame &notice);
    void count_busy(Route &from, const Route &to, uint32_t address_handle);
    void write_owed(Route &route);
    void send_due(Route &route);

    Loop &loop_;
    Neighbours &neighbours_;
    std::vector<uint8_t> scratch_;
    uint64_t version_ = 1; // changes whenever a route comes or goes
    List<Route> due_;
    size_t kept_bytes_ = 0;
    std::unordered_map<LinkId, std::unique_ptr<Carrier>> links_;
};

} // namespace verbway
