// The kernel's rdma_cm. router/engine/kernel-cm.ts describes these calls.
#include "engine/nic/kernel_cm.h"

#include "addon/nic.h"

namespace verbway::addon {

namespace {

nic::CmAddress to_cm_address(const Napi::Value &value) {
    nic::CmAddress address{{}, static_cast<uint16_t>(u32(value, "port"))};
    const auto ip = field(value, "ip").As<Napi::Uint8Array>();
    std::copy_n(ip.Data(), std::min(ip.ByteLength(), sizeof(address.ip)), address.ip.s6_addr);
    return address;
}

// Its data is JavaScript's, and good for the call.
rdma_conn_param to_parameters(const Napi::Value &value) {
    const auto small = [&](const char *name) { return static_cast<uint8_t>(u32(value, name)); };
    const auto data = field(value, "privateData").As<Napi::Uint8Array>();
    return {.private_data = data.Data(),
            .private_data_len = static_cast<uint8_t>(data.ByteLength()),
            .responder_resources = small("responderResources"),
            .initiator_depth = small("initiatorDepth"),
            .flow_control = small("flowControl"),
            .retry_count = small("retryCount"),
            .rnr_retry_count = small("rnrRetryCount"),
            .srq = static_cast<uint8_t>(field(value, "srq").ToBoolean() ? 1 : 0),
            .qp_num = u32(value, "qpNum")};
}

Napi::Object path_to_js(Napi::Env env, const nic::CmPath &path) {
    const ibv_ah_attr &vector = path.receiving.ah_attr;
    Napi::Object address = object_of(env, {{"lid", vector.dlid},
                                           {"port", vector.port_num},
                                           {"serviceLevel", vector.sl},
                                           {"gidIndex", vector.grh.sgid_index},
                                           {"hopLimit", vector.grh.hop_limit},
                                           {"trafficClass", vector.grh.traffic_class}});
    address["global"] = vector.is_global != 0;
    address["gid"] = Napi::Buffer<uint8_t>::Copy(env, vector.grh.dgid.raw, sizeof(vector.grh.dgid.raw));
    Napi::Object object = object_of(env, {{"destinationQpn", path.receiving.dest_qp_num},
                                          {"pathMtu", path.receiving.path_mtu},
                                          {"receivePsn", path.receiving.rq_psn},
                                          {"sendPsn", path.sending.sq_psn},
                                          {"partitionIndex", path.partition_index}});
    object["address"] = address;
    return object;
}

Napi::Object cm_event_to_js(Napi::Env env, const nic::CmEvent &event) {
    // The kernel has turned the two depths round for the receiver.
    Napi::Object parameters = object_of(env, {{"qpNum", event.parameters.qp_num},
                                              {"responderResources", event.parameters.initiator_depth},
                                              {"initiatorDepth", event.parameters.responder_resources},
                                              {"flowControl", event.parameters.flow_control},
                                              {"retryCount", event.parameters.retry_count},
                                              {"rnrRetryCount", event.parameters.rnr_retry_count}});
    parameters["srq"] = event.parameters.srq != 0;
    parameters["privateData"] = Napi::Buffer<uint8_t>::Copy(env, event.private_data.data(), event.private_data.size());
    Napi::Object peer = object_of(env, {{"port", event.peer.port}});
    peer["ip"] = Napi::Buffer<uint8_t>::Copy(env, event.peer.ip.s6_addr, sizeof(event.peer.ip));
    Napi::Object object = object_of(env, {{"type", event.type},
                                          {"status", event.status},
                                          {"id", event.id},
                                          {"listener", event.listener},
                                          {"port", event.port}});
    object["device"] = event.device;
    object["parameters"] = parameters;
    object["peer"] = peer;
    if (event.path) {
        object["path"] = path_to_js(env, *event.path);
    }
    return object;
}

Napi::Value open_kernel_cm(Binding &binding, const Info &opening) {
    using nic::KernelCm;
    const auto cm = std::make_shared<KernelCm>();
    Napi::Object calls = object_of(opening.Env(), {{"fd", cm->fd()}});
    define(calls, "takeEvents", [cm](const Info &info) {
        return array_of(info.Env(), cm->take_events(),
                        [&](const auto &event) { return cm_event_to_js(info.Env(), event); });
    });
    define(calls, "resolve", [cm](const Info &info) {
        const auto source = info[0].IsUndefined() ? std::nullopt : std::optional(to_cm_address(info[0]));
        return Napi::Number::New(info.Env(), cm->resolve(source, to_cm_address(info[1]), to_u32(info[2])));
    });
    define(calls, "listen", [cm](const Info &info) {
        return Napi::Number::New(info.Env(), cm->listen(to_cm_address(info[0]), to_u32(info[1])));
    });
    for (const auto &entry : {std::pair{"resolveRoute", &KernelCm::resolve_route},
                              {"establish", &KernelCm::establish},
                              {"disconnect", &KernelCm::disconnect}}) {
        define(calls, entry.first, [cm, step = entry.second](const Info &info) {
            (*cm.*step)(to_u32(info[0]));
            return info.Env().Undefined();
        });
    }
    for (const auto &entry :
         {std::pair{"connect", &KernelCm::connect}, {"accept", &KernelCm::accept}, {"reject", &KernelCm::reject}}) {
        define(calls, entry.first, [cm, step = entry.second](const Info &info) {
            (*cm.*step)(to_u32(info[0]), to_parameters(info[1]));
            return info.Env().Undefined();
        });
    }
    binding.define(calls, "destroy", [cm](Binding &self, const Info &info) {
        return on_device_thread(self, info, [id = cm->take(to_u32(info[0]))] { return nullptr; });
    });
    return calls;
}

} // namespace

void define_kernel_cm(Binding &binding, Napi::Object &calls) {
    binding.define(calls, "openKernelCm", open_kernel_cm);
}

} // namespace verbway::addon
