// Routes, address handles, multicast groups, and word for a client's library.
#include "addon/binding.h"

namespace verbway::addon {

namespace {

using Info = Napi::CallbackInfo;

Gid to_gid(const Napi::Value &value) {
    Gid gid{};
    if (value.IsUndefined()) {
        return gid;
    }
    if (!value.IsTypedArray() || value.As<Napi::TypedArray>().ByteLength() != gid.size()) {
        throw Napi::TypeError::New(value.Env(), "a GID has 16 bytes");
    }
    std::copy_n(value.As<Napi::Uint8Array>().Data(), gid.size(), gid.begin());
    return gid;
}

std::vector<uint32_t> to_numbers(const Napi::Value &value) {
    std::vector<uint32_t> numbers(value.As<Napi::Array>().Length());
    for (uint32_t index = 0; index < numbers.size(); ++index) {
        numbers[index] = to_u32(value.As<Napi::Array>().Get(index));
    }
    return numbers;
}

Destination to_destination(const Napi::Value &value) {
    return {to_u64(field(value, "endpoint")), optional_u32(value, "link").value_or(kThisHost)};
}

Address to_address_of(const Napi::Value &value) {
    Address address{to_destination(value)};
    std::ranges::copy(to_gid(field(value, "sourceGid")), address.envelope.source_gid);
    std::ranges::copy(to_gid(field(value, "destinationGid")), address.envelope.destination_gid);
    address.envelope.flow_label = optional_u32(value, "flowLabel").value_or(0);
    address.envelope.traffic_class = optional_u32(value, "trafficClass").value_or(0);
    address.envelope.hop_limit = optional_u32(value, "hopLimit").value_or(0);
    return address;
}

Napi::Value add_route(Binding &binding, const Info &info) {
    const Napi::Value given = info[1];
    const Napi::Value to = field(given, "to");
    const Napi::Value leg = field(given, "leg");
    const bool is_initiator = u32(given, "type") == IBV_QPT_XRC_SEND;
    const RouteSpec spec{
        u32(given, "qpn"),
        is_initiator ? uint32_t{IBV_QPT_RC} : u32(given, "type"),
        u32(given, "pd"),
        u32(given, "slot"),
        static_cast<uint8_t>(u32(given, "epoch")),
        to.IsUndefined() ? Destination{} : to_destination(to),
        u32(given, "peerQpn"),
        u32(given, "receivePsn"),
        is_initiator        ? VW_XRC_INITIATOR
        : leg.IsUndefined() ? VW_NOT_XRC
                            : VW_XRC_LEG,
        leg.IsUndefined() ? vw_leg{}
                          : vw_leg{u32(leg, "srq"), u32(leg, "targetQpn"), u32(leg, "access"), u32(leg, "minRnrTimer")},
        to.IsUndefined() ? Gid{} : to_gid(field(to, "sourceGid")),
        to.IsUndefined() ? Gid{} : to_gid(field(to, "destinationGid"))};
    return for_client(binding, info,
                      [spec](Shard &shard, ClientId id) { shard.forwarding().add_route(shard.client(id), spec); });
}

Napi::Value remove_route(Binding &binding, const Info &info) {
    return for_client(binding, info, [qpn = to_u32(info[1])](Shard &shard, ClientId id) {
        shard.forwarding().remove_route(shard.client(id), qpn);
    });
}

Napi::Value set_address_handle(Binding &binding, const Info &info) {
    const Client::AddressHandle entry{to_u32(info[2]), to_address_of(info[3])};
    return for_client(binding, info, [handle = to_u32(info[1]), entry](Shard &shard, ClientId id) {
        shard.client(id).address_handles[handle] = entry;
    });
}

Napi::Value remove_address_handle(Binding &binding, const Info &info) {
    return for_client(binding, info, [handle = to_u32(info[1])](Shard &shard, ClientId id) {
        shard.client(id).address_handles.erase(handle);
    });
}

Napi::Value go_direct(Binding &binding, const Info &info) {
    struct End {
        ClientId client;
        uint32_t qpn;
        uint32_t slot;
    };
    const auto to_end = [](const Napi::Value &end) { return End{u32(end, "id"), u32(end, "qpn"), u32(end, "slot")}; };
    return binding.call(
        info.Env(), u32(info[0], "tenant"),
        [from = to_end(info[0]), to = to_end(info[1]), channel = to_u32(info[2]),
         handle = to_u32(info[3])](Shard &shard) {
            Route *sender = shard.client(from.client).find(from.qpn);
            Route *receiver = shard.client(to.client).find(to.qpn);
            if (sender != nullptr && receiver != nullptr) {
                shard.forwarding().go_direct({*sender, from.slot}, {*receiver, to.slot}, channel, handle);
            }
        });
}

Napi::Value post_event(Binding &binding, const Info &info) {
    return for_client(binding, info,
                      [type = to_u32(info[1]), qpn = optional_u32(info[2], "qpn").value_or(0),
                       srq = optional_u32(info[2], "srq").value_or(0)](Shard &shard, ClientId id) {
                          shard.client(id).port.raise(type, qpn, srq);
                      });
}

Napi::Value wake(Binding &binding, const Info &info) {
    return for_client(binding, info, [](Shard &shard, ClientId id) { shard.client(id).port.ring(); });
}

Napi::Value catch_up(Binding &binding, const Info &info) {
    return for_client(binding, info, [](Shard &shard, ClientId id) { shard.client(id); });
}

Napi::Value set_multicast_group(Binding &binding, const Info &info) {
    const TenantId tenant = to_u32(info[0]);
    const Gid gid = to_gid(field(info[1], "gid"));
    const MulticastMembers members{to_numbers(field(info[1], "qpns")), to_numbers(field(info[1], "links"))};
    return binding.call(info.Env(), tenant, [=](Shard &shard) { shard.set_group(tenant, gid, members); });
}

Napi::Value set_group_senders(Binding &binding, const Info &info) {
    std::vector<EndpointKey> senders(info[2].As<Napi::Array>().Length());
    for (uint32_t index = 0; index < senders.size(); ++index) {
        senders[index] = to_u64(info[2].As<Napi::Array>().Get(index));
    }
    std::ranges::sort(senders);
    return binding.call(info.Env(), to_u32(info[0]), [key = to_u64(info[1]), senders](Shard &shard) {
        auto &endpoints = shard.forwarding().endpoints;
        if (auto place = endpoints.find(key); place != endpoints.end()) {
            place->second.group_senders = senders;
        }
    });
}

Napi::Value await_qps(Binding &binding, const Info &info) {
    return binding.call(info.Env(), to_u32(info[0]),
                        [endpoint = to_u64(info[1]), qpns = to_numbers(info[2]),
                         is_awaited = info[3].ToBoolean().Value()](Shard &shard) {
                            for (const uint32_t qpn : qpns) {
                                shard.forwarding().absences.await_qp(endpoint, qpn, is_awaited);
                            }
                        });
}

Napi::Value excuse_link(Binding &binding, const Info &info) {
    return binding.call(info.Env(), to_u32(info[0]),
                        [link = to_u32(info[1]), duration = to_u64(info[2]) * kMillisecond](Shard &shard) {
                            shard.forwarding().absences.excuse_link(link, read_clock(), duration);
                        });
}

// Every thread is told, whichever the link's datagrams arrive on.
Napi::Value set_senders(Binding &binding, const Napi::CallbackInfo &info) {
    const LinkId link = to_u32(info[0]);
    LinkSenders allowed{{}, field(info[1], "multicast").ToBoolean()};
    const auto list = field(info[1], "senders").As<Napi::Array>();
    for (uint32_t index = 0; index < list.Length(); ++index) {
        allowed.senders.push_back({to_u64(field(list[index], "endpoint")), to_gid(field(list[index], "gid"))});
    }
    Napi::Array promises = Napi::Array::New(info.Env());
    for (uint32_t thread = 0; thread < binding.thread_count(); ++thread) {
        promises[thread] =
            binding.call(info.Env(), thread, [=](Shard &shard) { shard.forwarding().senders.set(link, allowed); });
    }
    const Napi::Value promise = info.Env().Global().Get("Promise");
    return field(promise, "all").As<Napi::Function>().Call(promise, {promises});
}

} // namespace

void define_routes(Binding &binding, Napi::Object &engine) {
    binding.define(engine, "addRoute", add_route);
    binding.define(engine, "removeRoute", remove_route);
    binding.define(engine, "setAddressHandle", set_address_handle);
    binding.define(engine, "removeAddressHandle", remove_address_handle);
    binding.define(engine, "goDirect", go_direct);
    binding.define(engine, "awaitQps", await_qps);
    binding.define(engine, "excuseLink", excuse_link);
    binding.define(engine, "wake", wake);
    binding.define(engine, "catchUp", catch_up);
    binding.define(engine, "postEvent", post_event);
    binding.define(engine, "setSenders", set_senders);
    binding.define(engine, "setMulticastGroup", set_multicast_group);
    binding.define(engine, "setGroupSenders", set_group_senders);
}

} // namespace verbway::addon
