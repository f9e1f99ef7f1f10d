// The queues of one client that are on the host's device. The router keeps a pointer of its own to each real object,
// so none is destroyed on an engine thread.
#pragma once

#include "engine/nic/connection.h"

namespace verbway::nic {

class Offload {
public:
    explicit Offload(Client &client) : client_(client) {}

    void add_shared_queue(const SrqSpec &spec, const Srq &real);
    void remove_shared_queue(uint32_t id);
    void add_connection(const ConnectionSpec &spec, const Qp &real, const Cq &cq);
    void remove_connection(uint32_t qpn);
    Connection &connection(uint32_t qpn);

    // Null if the QP is not on the device.
    Connection *find(uint32_t qpn);
    // Does nothing for a queue that is not on the device.
    void post(const ReceiveRequest &request, uint32_t queue, bool shared);

private:
    Client &client_;
    uint32_t incarnations_ = 0;
    std::unordered_map<const ibv_cq *, Poller> pollers_;
    std::unordered_map<uint32_t, SharedQueue> shared_queues_;
    std::unordered_map<uint32_t, Connection> connections_; // last, since they use the others
};

} // namespace verbway::nic
