// What the switch knows of a process and of each of its queue pairs. It is the same size whatever they have posted.
#pragma once

#include <optional>

#include "abi/xrc.h"
#include "engine/ports/port.h"
#include "engine/routes/arrivals.h"
#include "engine/routes/endpoint.h"
#include "engine/routes/regions.h"

namespace verbway {

// What the router has approved for an address vector.
struct Address {
    Destination to; // endpoint 0 leads nowhere, unless the envelope names a group
    vw_envelope envelope{};
};

struct RouteSpec {
    uint32_t qpn = 0;
    uint32_t type = IBV_QPT_RC;
    uint32_t pd = 0;
    uint32_t slot = 0; // on the board
    uint8_t epoch = 0;
    Destination to; // these three: for RC and UC
    uint32_t peer_qpn = 0;
    uint32_t receive_psn = 0;
    vw_xrc_role xrc = VW_NOT_XRC; // with the type RC
    vw_leg leg{};
    Gid own_gid{}; // these two: for a capture
    Gid peer_gid{};
};

struct Client;

// A route's packets that an exit has refused, and for which their requester is owed word.
struct Hold final : Waiter {
    Hold(Route &owner, List<Route> &due_routes) : route(owner), due(due_routes) {}
    void on_room() override;

    // Whether a packet comes after one that was refused, so that passing it on would be waste.
    bool drops(const vw_packet &packet) {
        if (!vw_is_request(packet.type)) {
            return answers && packet.type != VW_NAK;
        }
        if (requests && vw_psn_before(packet.psn, psn)) {
            psn = packet.psn;
        }
        stale = stale && (requests || (packet.flags & VW_RESTART) == 0);
        return stale;
    }
    // With no exit, whoever refuses must call `on_room`.
    void refuse(const vw_packet &packet, Exit *exit);

    Route &route;
    List<Route> &due;
    uint32_t psn = 0; // of the first refused request
    bool requests = false;
    bool answers = false;
    bool stale = false; // requests are from before their sender went back
    bool is_due = false;
    bool has_turn = false; // its next request goes before those that have not waited
};

// Answers for a route's own library that found its ring full. A later one of a kind says all that an earlier one did.
struct Owed final : Waiter {
    Owed(Route &owner, List<Route> &due_routes) : route(owner), due(due_routes) {}
    void on_room() override;

    enum Kind : uint8_t { kAck, kRefusal, kStatus, kCredit, kResend, kLost, kKinds }; // in the order of writing
    struct Answer {
        uint32_t psn;
        uint32_t immediate;
        uint8_t code;
    };
    Route &route;
    List<Route> &due;
    uint8_t kinds = 0;           // a bit for each
    uint32_t distance_bytes = 0; // for the acknowledgement
    std::array<Answer, kKinds> answers{};
};

// Where the switch stands in a QP's requests, when it serves them in `mapped` memory.
struct Serving {
    struct AtomicResult {
        uint64_t value;
        uint32_t psn;
        bool valid;
    };
    uint32_t next_psn;        // all before it have been carried out, here or in the library
    uint32_t forwarded_until; // and the library has been given none from this on
    bool established = false;
    bool ack_due = false;
    std::array<AtomicResult, 16> results{};
};

struct Route {
    Route(Client &owner, const RouteSpec &given, List<Route> &due_routes)
        : client(owner), spec(given), inbound(*this, due_routes), outbound(*this, due_routes), owed(*this, due_routes) {
    }

    [[nodiscard]] bool is_datagram() const { return spec.type == IBV_QPT_UD; }
    void set_paused(bool by_peer) {
        if (std::exchange(is_paused, by_peer) && !by_peer && outbound.requests && !outbound.waiting.linked()) {
            outbound.on_room();
        }
    }

    Client &client;
    RouteSpec spec;
    Route *peer = nullptr;     // on this thread,
    uint64_t peer_version = 0; // as of this change of the routes

    // An answer passes only against a request that this route has been given.
    uint32_t answers_allowed = 0;
    uint32_t response_bytes_allowed = 0;
    uint32_t next_new_psn = 0;
    uint32_t requests = 0; // that it has sent, up to the number that makes it busy
    bool has_sent = false;
    bool has_lost = false; // since its peer was last said to be ready
    bool has_failed = false;
    bool has_overanswered = false;
    bool is_unannounced = spec.xrc == VW_XRC_LEG;
    bool is_paused = false; // its peer's process is behind, on another host

    Hold inbound;  // refused by its own port
    Hold outbound; // refused by the link to its peer
    Owed owed;
    ListNode<Route> due{this};
    ListNode<Route> pausing{this}; // see Arrivals
    Gate::Claim responses;
    std::unique_ptr<Serving> serving;

    struct DatagramPeer {
        uint32_t address_handle;
        uint32_t until_busy;
    };
    std::unordered_map<uint32_t, DatagramPeer> datagram_peers; // on this host, by QP number; or XRC legs
};

struct Client {
    // Its datagrams can go to ever new QPs, and each report costs the router's main thread.
    static constexpr uint64_t kBusyReportsPerSecond = 1000;

    Client(Loop &loop, List<Port> &active, List<Client> &behind, Endpoint &device, ClientId client, bool is_mapped,
           PortMemory memory)
        : endpoint(device), id(client), mapped(is_mapped), port(loop, active, device.share, client, std::move(memory)),
          arrivals(*this, behind) {
        busy_reports.set_rate(kBusyReportsPerSecond, 0);
    }

    Route *find(uint32_t qpn) {
        if (recent == nullptr || recent->spec.qpn != qpn) {
            auto place = routes.find(qpn);
            recent = place == routes.end() ? nullptr : &place->second;
        }
        return recent;
    }
    // What its library says of a QP: see VW_STATUS_STATE.
    [[nodiscard]] uint8_t status_of(const Route &route) const {
        return __atomic_load_n(&port.shared.board.qps[route.spec.slot], __ATOMIC_ACQUIRE);
    }

    struct AddressHandle {
        uint32_t pd;
        Address address;
    };
    Endpoint &endpoint;
    const ClientId id;
    const bool mapped;
    Port port;
    Arrivals arrivals;
    Regions regions;
    std::unordered_map<uint32_t, AddressHandle> address_handles;
    std::unordered_map<uint32_t, Route> routes;
    Route *recent = nullptr;
    qos::TokenBucket busy_reports;
    vw_counters reported{}; // by its library, as far as the endpoint's include them
};

inline void Hold::on_room() {
    is_due = has_turn = true;
    due.push_back(route.due);
}

inline void Hold::refuse(const vw_packet &packet, Exit *exit) {
    if (vw_is_request(packet.type)) {
        psn = packet.psn;
        requests = stale = true;
    } else {
        answers = true;
    }
    if (exit != nullptr && !waiting.linked()) {
        exit->call_when_free(*this);
    }
}

inline void Owed::on_room() {
    due.push_back(route.due);
}

} // namespace verbway
