// A client's verbs objects, and multicast groups.
#include "addon/binding.h"

namespace verbway::addon {

namespace {

using Info = Napi::CallbackInfo;

uint32_t u32(const Napi::Value &object, const char *name) {
    return to_u32(field(object, name));
}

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

Route to_route(const Napi::Value &value) {
    return {{to_u64(field(value, "endpoint")), optional_u32(value, "link").value_or(kThisHost)},
            to_gid(field(value, "sourceGid")),
            to_gid(field(value, "destinationGid")),
            optional_u32(value, "flowLabel").value_or(0),
            static_cast<uint8_t>(optional_u32(value, "trafficClass").value_or(0)),
            static_cast<uint8_t>(optional_u32(value, "hopLimit").value_or(0))};
}

QpChange to_change(const Napi::Value &value) {
    const Napi::Value route = field(value, "route");
    return {optional_u32(value, "state"),          optional_u32(value, "access"),
            optional_u32(value, "qkey"),           route.IsUndefined() ? std::nullopt : std::optional(to_route(route)),
            optional_u32(value, "destinationQpn"), optional_u32(value, "sendPsn"),
            optional_u32(value, "receivePsn"),     optional_u32(value, "timeout"),
            optional_u32(value, "retryCount"),     optional_u32(value, "rnrRetry"),
            optional_u32(value, "minRnrTimer"),    field(value, "notifyDrained").ToBoolean()};
}

enum class Resolve : uint8_t { kAtOnce, kWhenSettled };

// Runs `job` on the client named by the first argument. The job may return a Result.
template <typename ClientJob> Napi::Value on_client(Binding &binding, const Info &info, Resolve when, ClientJob job) {
    const ClientId id = u32(info[0], "id");
    return binding.start(info.Env(), u32(info[0], "tenant"), [=](Shard &shard, Reply reply) {
        Client &client = shard.client(id);
        Result result;
        if constexpr (std::is_void_v<decltype(job(client))>) {
            job(client);
        } else {
            result = job(client);
        }
        if (when == Resolve::kAtOnce) {
            reply.resolve(std::move(result));
        } else {
            client.settle([reply, result = std::move(result)] { reply.resolve(result); });
        }
    });
}

Napi::Value add_window(Binding &binding, const Info &info) {
    return on_client(binding, info, Resolve::kAtOnce,
                     [key = u32(info[1], "key"), pd = u32(info[1], "pd"), type = u32(info[1], "type")](Client &client) {
                         client.keys.add_window(key, pd, type);
                     });
}

Napi::Value remove_key(Binding &binding, const Info &info) {
    return on_client(binding, info, Resolve::kWhenSettled,
                     [key = to_u32(info[1])](Client &client) { return discard(client.keys.remove(key)); });
}

Napi::Value set_address_handle(Binding &binding, const Info &info) {
    return on_client(binding, info, Resolve::kAtOnce,
                     [id = to_u32(info[1]), pd = to_u32(info[2]), route = to_route(info[3])](Client &client) {
                         client.set_address_handle(id, pd, route);
                     });
}

Napi::Value remove_address_handle(Binding &binding, const Info &info) {
    return on_client(binding, info, Resolve::kAtOnce,
                     [id = to_u32(info[1])](Client &client) { client.remove_address_handle(id); });
}

Napi::Value create_srq(Binding &binding, const Info &info) {
    const SrqSpec spec{u32(info[1], "id"), u32(info[1], "pd"), u32(info[1], "maxWr"), u32(info[1], "maxSge")};
    return on_client(binding, info, Resolve::kAtOnce, [=](Client &client) { client.create_srq(spec); });
}

Napi::Value modify_srq(Binding &binding, const Info &info) {
    const uint32_t id = to_u32(info[1]);
    const std::optional<uint32_t> max_wr = optional_u32(info[2], "maxWr");
    const std::optional<uint32_t> limit = optional_u32(info[2], "limit");
    return on_client(binding, info, Resolve::kAtOnce, [=](Client &client) -> Result {
        return [armed = client.modify_srq(id, max_wr, limit)](Napi::Env env) { return Napi::Number::New(env, armed); };
    });
}

Napi::Value destroy_srq(Binding &binding, const Info &info) {
    return on_client(binding, info, Resolve::kWhenSettled,
                     [id = to_u32(info[1])](Client &client) { client.destroy_srq(id); });
}

Napi::Value create_qp(Binding &binding, const Info &info) {
    const Napi::Value qp = info[1];
    const QpSpec spec{u32(qp, "qpn"),       u32(qp, "type"),     u32(qp, "pd"), optional_u32(qp, "srq").value_or(0),
                      u32(qp, "maxSendWr"), u32(qp, "maxRecvWr")};
    return on_client(binding, info, Resolve::kAtOnce, [=](Client &client) { client.create_qp(spec); });
}

Napi::Value modify_qp(Binding &binding, const Info &info) {
    const QpChange change = to_change(info[2]);
    const bool stops = change.state == IBV_QPS_RESET || change.state == IBV_QPS_ERR;
    return on_client(binding, info, stops ? Resolve::kWhenSettled : Resolve::kAtOnce,
                     [qpn = to_u32(info[1]), change](Client &client) { client.qp(qpn).modify(change); });
}

Napi::Value query_qp(Binding &binding, const Info &info) {
    return on_client(binding, info, Resolve::kAtOnce, [qpn = to_u32(info[1])](Client &client) -> Result {
        return [status = client.qp(qpn).status()](Napi::Env env) {
            Napi::Object object = Napi::Object::New(env);
            object["state"] = status.state;
            object["draining"] = status.draining;
            object["sendPsn"] = status.send_psn;
            object["receivePsn"] = status.receive_psn;
            object["bytesSent"] = static_cast<double>(status.bytes_sent);
            object["bytesReceived"] = static_cast<double>(status.bytes_received);
            return object;
        };
    });
}

Napi::Value fail_qp(Binding &binding, const Info &info) {
    return on_client(binding, info, Resolve::kAtOnce,
                     [qpn = to_u32(info[1])](Client &client) { client.qp(qpn).enter_error(IBV_EVENT_QP_FATAL); });
}

Napi::Value destroy_qp(Binding &binding, const Info &info) {
    return on_client(binding, info, Resolve::kWhenSettled,
                     [qpn = to_u32(info[1])](Client &client) { client.destroy_qp(qpn); });
}

Napi::Value post_event(Binding &binding, const Info &info) {
    return on_client(
        binding, info, Resolve::kAtOnce,
        [type = to_u32(info[1]), object = to_u32(info[2])](Client &client) { client.raise(type, object); });
}

Napi::Value set_multicast_group(Binding &binding, const Info &info) {
    const TenantId tenant = to_u32(info[0]);
    const Gid gid = to_gid(field(info[1], "gid"));
    const MulticastMembers members{to_numbers(field(info[1], "qpns")), to_numbers(field(info[1], "links"))};
    return binding.call(info.Env(), tenant, [=](Shard &shard) { shard.set_group(tenant, gid, members); });
}

} // namespace

void define_objects(Binding &binding, Napi::Object &engine) {
    binding.define(engine, "addWindow", add_window);
    binding.define(engine, "removeKey", remove_key);
    binding.define(engine, "setAddressHandle", set_address_handle);
    binding.define(engine, "removeAddressHandle", remove_address_handle);
    binding.define(engine, "createSrq", create_srq);
    binding.define(engine, "modifySrq", modify_srq);
    binding.define(engine, "destroySrq", destroy_srq);
    binding.define(engine, "createQp", create_qp);
    binding.define(engine, "modifyQp", modify_qp);
    binding.define(engine, "queryQp", query_qp);
    binding.define(engine, "failQp", fail_qp);
    binding.define(engine, "destroyQp", destroy_qp);
    binding.define(engine, "postEvent", post_event);
    binding.define(engine, "setMulticastGroup", set_multicast_group);
}

} // namespace verbway::addon
