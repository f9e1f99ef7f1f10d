// The kernel's rdma_cm, through the host's librdmacm, for peers that have no Verbway. Its ids have no QP: the router
// moves a tenant's own. No call waits for the network. Failures are thrown as std::system_error.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace verbway::nic {

// IPv4 is mapped, as in a GID.
struct CmAddress {
    in6_addr ip;
    uint16_t port;
};

// What the handshake says of a QP.
struct CmPath {
    ibv_qp_attr receiving;
    ibv_qp_attr sending;
    uint16_t partition_index;
};

struct CmEvent {
    rdma_cm_event_type type;
    int status;
    uint32_t id;
    uint32_t listener; // of a request, which brings a new `id`
    std::string device;
    uint8_t port;
    CmAddress peer;
    rdma_conn_param parameters; // without its data
    std::vector<uint8_t> private_data;
    std::optional<CmPath> path; // of a request or a response
};

class KernelCm {
public:
    KernelCm();
    [[nodiscard]] int fd() const { return channel_->fd; }
    std::vector<CmEvent> take_events();

    // These two make an id.
    uint32_t resolve(std::optional<CmAddress> source, CmAddress target, uint8_t traffic_class);
    uint32_t listen(CmAddress address, uint8_t traffic_class);

    void resolve_route(uint32_t id);
    void connect(uint32_t id, rdma_conn_param parameters);
    void accept(uint32_t id, rdma_conn_param parameters);
    void reject(uint32_t id, rdma_conn_param parameters);
    void establish(uint32_t id);
    void disconnect(uint32_t id);
    // Dropping the result destroys the id, which can block.
    std::shared_ptr<rdma_cm_id> take(uint32_t id);

private:
    uint32_t create(uint8_t traffic_class);
    uint32_t adopt(rdma_cm_id *id);
    [[nodiscard]] rdma_cm_id *find(uint32_t id) const;

    std::shared_ptr<rdma_event_channel> channel_;
    std::unordered_map<uint32_t, std::shared_ptr<rdma_cm_id>> ids_;
    uint32_t last_id_ = 0;
};

} // namespace verbway::nic
