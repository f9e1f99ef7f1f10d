// What the router says about objects. It mirrors router/engine/objects.ts.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include <infiniband/verbs.h>

#include "engine/packet.h"
#include "engine/qos/scheduler.h"

namespace verbway {

using ClientId = uint32_t;
using Gid = std::array<uint8_t, 16>;

// Control calls throw this, or std::bad_alloc. The data path throws nothing.
class Refusal : public std::runtime_error {
public:
    Refusal(int code, const std::string &message) : std::runtime_error(message), code_(code) {}
    [[nodiscard]] int code() const { return code_; }

private:
    int code_;
};

struct EndpointSettings {
    qos::Limits limits;
    Nanoseconds delay = 0;
    double datagram_loss = 0;
    bool port_down = false;
};

struct RegionSpec {
    uint32_t key = 0;
    uint32_t pd = 0;
    uint64_t address = 0;
    uint64_t length = 0;
    uint64_t iova = 0;
    uint32_t access = 0;
    std::shared_ptr<uint8_t> direct; // the first byte in this process, for a mapped region
};

struct Destination {
    EndpointKey endpoint = 0;
    LinkId link = kThisHost;
};

struct Route {
    Destination to;
    Gid source_gid{};
    Gid destination_gid{};
    uint32_t flow_label = 0;
    uint8_t traffic_class = 0;
    uint8_t hop_limit = 0;
};

struct QpSpec {
    uint32_t qpn = 0;
    uint32_t type = IBV_QPT_RC;
    uint32_t pd = 0;
    uint32_t srq = 0;
    uint32_t max_send_wr = 0;
    uint32_t max_recv_wr = 0;
};

struct QpChange {
    std::optional<uint32_t> state;
    std::optional<uint32_t> access;
    std::optional<uint32_t> qkey;
    std::optional<Route> route;
    std::optional<uint32_t> destination_qpn;
    std::optional<uint32_t> send_psn;
    std::optional<uint32_t> receive_psn;
    std::optional<uint32_t> timeout;
    std::optional<uint32_t> retry_count;
    std::optional<uint32_t> rnr_retry;
    std::optional<uint32_t> min_rnr_timer;
    bool notify_drained = false;
};

struct QpStatus {
    uint32_t state;
    bool draining;
    uint32_t send_psn;
    uint32_t receive_psn;
    uint64_t bytes_sent;
    uint64_t bytes_received;
};

struct SrqSpec {
    uint32_t id = 0;
    uint32_t pd = 0;
    uint32_t max_wr = 0;
    uint32_t max_sge = 0;
};

struct MulticastMembers {
    std::vector<uint32_t> qpns;
    std::vector<LinkId> links;
};

struct Counters {
    uint64_t bytes_posted = 0;
    uint64_t operations_posted = 0;
    uint64_t bytes_received = 0;
    uint64_t datagrams_dropped = 0;
    uint64_t retransmissions = 0;
    std::array<uint64_t, IBV_WC_GENERAL_ERR + 1> errors{};
};

struct ThreadCounters {
    struct OfEndpoint {
        TenantId tenant;
        EndpointKey endpoint;
        Counters counters;
        Nanoseconds throttled;
    };
    struct OfTenant {
        TenantId tenant;
        Nanoseconds throttled;
    };
    Nanoseconds busy = 0;
    size_t clients = 0;
    size_t qps = 0;
    std::vector<OfEndpoint> endpoints;
    std::vector<OfTenant> tenants;
};

} // namespace verbway
