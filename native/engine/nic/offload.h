// The queues of one client that are on the host's device. The router keeps a pointer of its own to each real object,
// so none is destroyed on an engine thread.
#pragma once

#include "engine/nic/connection.h"

namespace verbway::nic {

class Offload final : public PacketSink {
public:
    Offload(Loop &loop, const qos::Scheduler &scheduler, qos::Network &network, Client &client)
        : loop_(loop), scheduler_(scheduler), client_(client), share_(loop, network, client.endpoint.tenant.id) {}

    void add_shared_queue(const SrqSpec &spec, const Srq &real);
    void remove_shared_queue(uint32_t id);
    void add_connection(const ConnectionSpec &spec, const Qp &real, const Cq &cq);
    void remove_connection(uint32_t qpn);
    Connection &connection(uint32_t qpn);

    Taken take(vw_lane lane, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter) override;
    void finish(vw_lane lane) override;

private:
    bool post_shared(const vw_packet &packet, const uint8_t *payload);

    Loop &loop_;
    const qos::Scheduler &scheduler_;
    Client &client_;
    DeviceShare share_;
    uint32_t incarnations_ = 0;
    Batch batch_;
    Connection *batched_ = nullptr; // whose it is
    std::unordered_map<const ibv_cq *, Poller> pollers_;
    std::unordered_map<uint32_t, SharedQueue> shared_queues_;
    std::unordered_map<uint32_t, Connection> connections_; // last, since they use the others
};

} // namespace verbway::nic
