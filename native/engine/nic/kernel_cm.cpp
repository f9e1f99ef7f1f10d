#include "engine/nic/kernel_cm.h"

#include <fcntl.h>

#include <cstring>
#include <system_error>

#include "engine/nic/provider.h"

namespace verbway::nic {
namespace {

constexpr int kResolvingMs = 3000;
constexpr int kBacklog = 128;

// clang-format off
#define VW_CM_FUNCTIONS(X) \
    X(create_event_channel) X(destroy_event_channel) X(get_cm_event) X(ack_cm_event) X(create_id) X(destroy_id) \
    X(set_option) X(bind_addr) X(listen) X(resolve_addr) X(resolve_route) X(init_qp_attr) X(connect) X(accept) \
    X(reject) X(establish) X(disconnect)
// clang-format on

struct CmLibrary {
    void *library = load_library("librdmacm.so.1");
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define VW_FIND(name)                                                                                                  \
    decltype(&rdma_##name) name = reinterpret_cast<decltype(name)>(find_symbol(library, "rdma_" #name));
    VW_CM_FUNCTIONS(VW_FIND)
#undef VW_FIND
    // NOLINTEND(bugprone-macro-parentheses)
};

const CmLibrary &cm() {
    static const CmLibrary functions;
    return functions;
}

void check_cm(int result, const char *call) {
    if (result != 0) {
        throw std::system_error(errno, std::generic_category(), call);
    }
}

class SocketAddress {
public:
    explicit SocketAddress(const CmAddress &address) {
        if (IN6_IS_ADDR_V4MAPPED(&address.ip)) {
            ipv4_ = {AF_INET, htons(address.port), {address.ip.s6_addr32[3]}, {}};
        } else {
            ipv6_ = {AF_INET6, htons(address.port), 0, address.ip, 0};
        }
    }
    sockaddr *get() { return reinterpret_cast<sockaddr *>(&ipv6_); }

private:
    union {
        sockaddr_in ipv4_;
        sockaddr_in6 ipv6_{};
    };
};

CmAddress peer_of(const rdma_cm_id &id) {
    const rdma_addr &both = id.route.addr;
    CmAddress peer{both.dst_sin6.sin6_addr, ntohs(both.dst_sin6.sin6_port)};
    if (both.dst_addr.sa_family == AF_INET) {
        peer.ip = {};
        peer.ip.s6_addr16[5] = 0xffff;
        peer.ip.s6_addr32[3] = both.dst_sin.sin_addr.s_addr;
    }
    return peer;
}

// None if the connection has ended already.
std::optional<CmPath> path_of(rdma_cm_id *id) {
    const auto ask = [id](ibv_qp_state state, ibv_qp_attr &attributes) {
        int mask = 0;
        attributes.qp_state = state;
        return cm().init_qp_attr(id, &attributes, &mask) == 0;
    };
    CmPath path{};
    ibv_qp_attr first{};
    if (!ask(IBV_QPS_INIT, first) || !ask(IBV_QPS_RTR, path.receiving) || !ask(IBV_QPS_RTS, path.sending)) {
        return std::nullopt;
    }
    path.partition_index = first.pkey_index;
    return path;
}

uint32_t number_of(const rdma_cm_id *id) {
    return id == nullptr ? 0 : static_cast<uint32_t>(reinterpret_cast<uintptr_t>(id->context));
}

} // namespace

KernelCm::KernelCm() {
    rdma_event_channel *channel = cm().create_event_channel();
    check_cm(channel == nullptr ? -1 : 0, "rdma_create_event_channel");
    channel_.reset(channel, cm().destroy_event_channel);
    check_cm(fcntl(channel->fd, F_SETFL, O_NONBLOCK), "fcntl");
}

std::vector<CmEvent> KernelCm::take_events() {
    constexpr size_t kMostAtOnce = 64;
    std::vector<CmEvent> events;
    for (rdma_cm_event *event = nullptr;
         events.size() < kMostAtOnce && cm().get_cm_event(channel_.get(), &event) == 0;) {
        const std::unique_ptr<rdma_cm_event, decltype(cm().ack_cm_event)> acknowledged(event, cm().ack_cm_event);
        rdma_cm_id *id = event->id;
        const bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
        const rdma_conn_param &parameters = event->param.conn;
        const auto *data = static_cast<const uint8_t *>(parameters.private_data);
        events.push_back({event->event,
                          event->status,
                          is_request ? adopt(id) : number_of(id),
                          number_of(event->listen_id),
                          id->verbs != nullptr ? id->verbs->device->name : "",
                          id->port_num,
                          peer_of(*id),
                          parameters,
                          {data, data + (data != nullptr ? parameters.private_data_len : 0)},
                          is_request || event->event == RDMA_CM_EVENT_CONNECT_RESPONSE ? path_of(id) : std::nullopt});
    }
    return events;
}

uint32_t KernelCm::adopt(rdma_cm_id *id) {
    while (++last_id_ == 0 || ids_.contains(last_id_)) {
    }
    id->context = reinterpret_cast<void *>(uintptr_t{last_id_});
    ids_[last_id_].reset(id, [channel = channel_](rdma_cm_id *dying) { cm().destroy_id(dying); });
    return last_id_;
}

uint32_t KernelCm::create(uint8_t traffic_class) {
    rdma_cm_id *id = nullptr;
    check_cm(cm().create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
    // Neither fails on a new id.
    int yes = 1;
    (void)cm().set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &yes, sizeof yes);
    (void)cm().set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, sizeof traffic_class);
    return adopt(id);
}

uint32_t KernelCm::resolve(std::optional<CmAddress> source, CmAddress target, uint8_t traffic_class) {
    const uint32_t id = create(traffic_class);
    SocketAddress from(source.value_or(target));
    if (cm().resolve_addr(find(id), source ? from.get() : nullptr, SocketAddress(target).get(), kResolvingMs) != 0) {
        const int error = errno;
        take(id);
        throw std::system_error(error, std::generic_category(), "rdma_resolve_addr");
    }
    return id;
}

uint32_t KernelCm::listen(CmAddress address, uint8_t traffic_class) {
    const uint32_t id = create(traffic_class);
    if (cm().bind_addr(find(id), SocketAddress(address).get()) != 0 || cm().listen(find(id), kBacklog) != 0) {
        const int error = errno;
        take(id);
        throw std::system_error(error, std::generic_category(), "rdma_listen");
    }
    return id;
}

void KernelCm::resolve_route(uint32_t id) {
    check_cm(cm().resolve_route(find(id), kResolvingMs), "rdma_resolve_route");
}

void KernelCm::connect(uint32_t id, rdma_conn_param parameters) {
    check_cm(cm().connect(find(id), &parameters), "rdma_connect");
}

void KernelCm::accept(uint32_t id, rdma_conn_param parameters) {
    check_cm(cm().accept(find(id), &parameters), "rdma_accept");
}

void KernelCm::reject(uint32_t id, rdma_conn_param parameters) {
    check_cm(cm().reject(find(id), parameters.private_data, parameters.private_data_len), "rdma_reject");
}

void KernelCm::establish(uint32_t id) {
    check_cm(cm().establish(find(id)), "rdma_establish");
}

void KernelCm::disconnect(uint32_t id) {
    check_cm(cm().disconnect(find(id)), "rdma_disconnect");
}

std::shared_ptr<rdma_cm_id> KernelCm::take(uint32_t id) {
    auto node = ids_.extract(id);
    return node ? std::move(node.mapped()) : nullptr;
}

rdma_cm_id *KernelCm::find(uint32_t id) const {
    const auto place = ids_.find(id);
    if (place == ids_.end()) {
        throw std::system_error(ENOENT, std::generic_category(), "there is no such rdma_cm id");
    }
    return place->second.get();
}

} // namespace verbway::nic
