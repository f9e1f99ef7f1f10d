// A process on the switch: the real transport, on the library's side of a port.
#pragma once

#include <sys/socket.h>

#include "../transport/node.h"
#include "engine/ports/wiring.h"
#include "engine/shard.h"

namespace verbway::test {

class Library final : public Node {
public:
    // The id is also its endpoint's key.
    Library(const uint64_t &clock, TenantId owner, ClientId client, size_t bytes)
        : Node(clock, bytes, client), tenant(owner), id(client), wiring_(make_port_wiring()),
          bytes_(wiring_.engine.bytes), shared(*reinterpret_cast<vw_port *>(bytes_.get())) {
        for (int lane = 0; lane < VW_LANES; ++lane) {
            vw_ring_init(&lanes[lane], bytes_.get() + VW_LANE_OFFSET(lane), VW_LANE_BYTES(lane), &shared.lanes[lane]);
        }
        vw_ring_init(&inbound, bytes_.get() + VW_INBOUND_OFFSET, VW_INBOUND_BYTES, &shared.inbound);
        transport.last_writes = shared.last_writes;
    }

    void open(Shard &shard, bool mapped = false) {
        shard.open_client(tenant, id, id, mapped, std::move(wiring_.engine));
    }

    // Makes a QP, and its route.
    Qp &connect(Shard &shard, uint32_t qpn, ibv_qp_type type, const Destination &to = {}, uint32_t peer_qpn = 0) {
        Qp &qp = add_qp(qpn, type);
        qp.connect(peer_qpn);
        shared.board.qps[qpn] = IBV_QPS_RTS | kRemoteAccess << VW_STATUS_ACCESS_SHIFT;
        shard.forwarding().add_route(shard.client(id), {qpn, type, kPd, qpn, 0, to, peer_qpn});
        return qp;
    }

    uint8_t *reserve(const vw_packet &packet) override {
        vw_ring &ring = lanes[packet.type == VW_DATAGRAM   ? VW_LANE_DATAGRAMS
                              : vw_is_request(packet.type) ? VW_LANE_REQUESTS
                                                           : VW_LANE_ANSWERS];
        return vw_ring_has_room(&ring, &packet) ? vw_ring_reserve(&ring, packet.payload_bytes) : nullptr;
    }

    bool send(const vw_packet &packet, uint8_t *payload) override {
        vw_ring_show(payload, &packet);
        wake_engine(VW_WAKE_PACKET);
        return true;
    }

    // Writes a packet that the transport has not made. False if there is no room.
    bool forge(const vw_packet &packet) {
        uint8_t *payload = reserve(packet);
        return payload != nullptr && send(packet, payload);
    }

    // Takes packets from the switch, and gives them to `use`.
    template <typename Use> void drain(Use use, size_t most = SIZE_MAX) {
        for (vw_packet packet; most != 0 && vw_ring_peek(&inbound, &packet) == VW_PEEK_PACKET; --most) {
            use(packet, vw_ring_payload(&inbound, &packet));
            vw_ring_consume(&inbound, &packet);
        }
        if (vw_ring_release(&inbound)) {
            wake_engine(VW_WAKE_ROOM);
        }
    }

    void serve(size_t most_packets = SIZE_MAX) {
        drain([this](const vw_packet &packet, const uint8_t *payload) { take(packet, payload); }, most_packets);
        work();
    }

    const TenantId tenant;
    const ClientId id;
    bool stopped = false;

private:
    void wake_engine(uint32_t reason) {
        vw_full_fence();
        if (vw_bell_claim(&shared.engine_bell, reason)) {
            ::send(wiring_.doorbell_for_library.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        }
    }

    PortWiring wiring_;
    std::shared_ptr<uint8_t> bytes_;

public:
    vw_port &shared;
    std::array<vw_ring, VW_LANES> lanes{};
    vw_ring inbound{};
};

} // namespace verbway::test
