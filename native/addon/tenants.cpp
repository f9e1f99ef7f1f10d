// Tenants, endpoints, clients and their counters.
#include "addon/binding.h"
#include "engine/ports/wiring.h"

namespace verbway::addon {

namespace {

using Info = Napi::CallbackInfo;

double number_or(const Napi::Value &object, const char *name, double otherwise) {
    const Napi::Value value = field(object, name);
    return value.IsUndefined() ? otherwise : value.As<Napi::Number>().DoubleValue();
}

// Rounded up, since 0 would lift the limit.
uint64_t amount(const Napi::Value &object, const char *name, double scale = 1) {
    const double value = number_or(object, name, 0) * scale;
    return value > 0 ? static_cast<uint64_t>(std::clamp(value, 1.0, 1e18)) : 0;
}

qos::Limits to_limits(const Napi::Value &object) {
    return {amount(object, "bytesPerSecond"), amount(object, "messagesPerSecond")};
}

Napi::Value set_tenant(Binding &binding, const Info &info) {
    const TenantId tenant = to_u32(info[0]);
    const qos::Policy policy{to_limits(info[1]), optional_u32(info[1], "weight").value_or(1),
                             field(info[1], "latencyPriority").ToBoolean(), amount(info[1], "leastBytesPerSecond"),
                             amount(info[1], "ingressBytesPerSecond")};
    return binding.call(info.Env(), tenant, [=](Shard &shard) { shard.set_tenant(tenant, policy); });
}

Napi::Value remove_tenant(Binding &binding, const Info &info) {
    const TenantId tenant = to_u32(info[0]);
    return binding.call(info.Env(), tenant, [=](Shard &shard) { shard.remove_tenant(tenant); });
}

Napi::Value set_endpoint(Binding &binding, const Info &info) {
    const TenantId tenant = to_u32(info[0]);
    const EndpointKey key = to_u64(info[1]);
    const EndpointSettings settings{to_limits(info[2]), amount(info[2], "delayMicroseconds", kMicrosecond),
                                    number_or(info[2], "datagramLoss", 0), field(info[2], "portDown").ToBoolean()};
    return binding.call(info.Env(), tenant, [=](Shard &shard) { shard.set_endpoint(tenant, key, settings); });
}

Napi::Value remove_endpoint(Binding &binding, const Info &info) {
    const EndpointKey key = to_u64(info[1]);
    return binding.call(info.Env(), to_u32(info[0]), [=](Shard &shard) { shard.remove_endpoint(key); });
}

Napi::Object lend_board(Napi::Env env, Binding &binding, ClientId id, std::shared_ptr<uint8_t> memory) {
    const auto buffer = Napi::ArrayBuffer::New(env, memory.get() + offsetof(vw_port, board), sizeof(vw_board));
    binding.boards.emplace(id, Binding::LentBoard{std::move(memory), Napi::Persistent(buffer)});
    Napi::Object board = Napi::Object::New(env);
    board["generation"] = Napi::Uint32Array::New(env, 1, buffer, offsetof(vw_board, generation));
    board["channelChanges"] = Napi::Uint32Array::New(env, 1, buffer, offsetof(vw_board, channel_changes));
    board["channels"] = Napi::Uint32Array::New(env, VW_MAX_CHANNELS, buffer, offsetof(vw_board, channels));
    board["spare"] = Napi::BigInt64Array::New(env, 2, buffer, offsetof(vw_board, spare));
    board["qps"] = Napi::Uint8Array::New(env, VW_MAX_QP_SLOTS, buffer, offsetof(vw_board, qps));
    return board;
}

Napi::Value open_client(Binding &binding, const Info &info) {
    const TenantId tenant = to_u32(info[0]);
    const EndpointKey key = to_u64(info[1]);
    const bool mapped = info[2].ToBoolean();
    const ClientId id = binding.next_id();
    Napi::Value result;
    const Reply reply = binding.promise(info.Env(), result);
    const auto wiring = std::make_shared<PortWiring>();

    const auto open = [=, &binding](Shard &shard, Reply opened) {
        const std::shared_ptr<uint8_t> memory = wiring->engine.bytes;
        shard.open_client(tenant, key, id, mapped, std::move(wiring->engine));
        opened.resolve([=, &binding](Napi::Env env) {
            Napi::Object client = Napi::Object::New(env);
            client["tenant"] = tenant;
            client["id"] = id;
            client["board"] = lend_board(env, binding, id, memory);
            client["memoryFd"] = wiring->memory_for_library.release();
            client["doorbellFd"] = wiring->doorbell_for_library.release();
            return client;
        });
    };
    prepare(
        info.Env(), reply, [=] { *wiring = make_port_wiring(); }, [=, &binding] { binding.post(tenant, reply, open); });
    return result;
}

Napi::Value close_client(Binding &binding, const Info &info) {
    if (auto lent = binding.boards.extract(u32(info[0], "id")); !lent.empty()) {
        lent.mapped().buffer.Value().Detach();
    }
    return for_client(binding, info, [](Shard &shard, ClientId id) { return discard(shard.close_client(id)); });
}

double seconds(Nanoseconds time) {
    return static_cast<double>(time) / 1e9;
}

Napi::Object to_js(Napi::Env env, const ThreadCounters::OfEndpoint &endpoint) {
    const vw_counters &counters = endpoint.counters;
    Napi::Object object = Napi::Object::New(env);
    object["tenant"] = endpoint.tenant;
    object["endpoint"] = Napi::BigInt::New(env, endpoint.endpoint);
    object["bytesPosted"] = static_cast<double>(counters.bytes_posted);
    object["operationsPosted"] = static_cast<double>(counters.operations_posted);
    object["bytesReceived"] = static_cast<double>(counters.bytes_received);
    object["datagramsDropped"] = static_cast<double>(counters.datagrams_dropped);
    object["retransmissions"] = static_cast<double>(counters.retransmissions);
    object["throttledSeconds"] = seconds(endpoint.throttled);
    Napi::Array errors = Napi::Array::New(env, VW_STATUS_COUNT);
    for (uint32_t status = 0; status < VW_STATUS_COUNT; ++status) {
        errors[status] = static_cast<double>(counters.errors[status]);
    }
    object["errors"] = errors;
    return object;
}

Napi::Object to_js(Napi::Env env, const ThreadCounters::OfTenant &tenant) {
    Napi::Object object = Napi::Object::New(env);
    object["tenant"] = tenant.tenant;
    object["throttledSeconds"] = seconds(tenant.throttled);
    return object;
}

template <typename Item> Napi::Array to_js(Napi::Env env, const std::vector<Item> &items) {
    Napi::Array array = Napi::Array::New(env, items.size());
    for (uint32_t index = 0; index < items.size(); ++index) {
        array[index] = to_js(env, items[index]);
    }
    return array;
}

Napi::Value counters(Binding &binding, const Info &info) {
    Napi::Array promises = Napi::Array::New(info.Env());
    for (uint32_t index = 0; index < binding.thread_count(); ++index) {
        promises[index] = binding.start(info.Env(), index, [](Shard &shard, Reply reply) {
            reply.resolve([all = shard.counters(), cpu = read_clock(CLOCK_THREAD_CPUTIME_ID)](Napi::Env env) {
                Napi::Object object = Napi::Object::New(env);
                object["busySeconds"] = seconds(all.busy);
                object["cpuSeconds"] = seconds(cpu);
                object["clients"] = static_cast<double>(all.clients);
                object["qps"] = static_cast<double>(all.qps);
                object["endpoints"] = to_js(env, all.endpoints);
                object["tenants"] = to_js(env, all.tenants);
                return object;
            });
        });
    }
    const Napi::Value promise = info.Env().Global().Get("Promise");
    return field(promise, "all").As<Napi::Function>().Call(promise, {promises});
}

} // namespace

void define_tenants(Binding &binding, Napi::Object &engine) {
    binding.define(engine, "setTenant", set_tenant);
    binding.define(engine, "removeTenant", remove_tenant);
    binding.define(engine, "setEndpoint", set_endpoint);
    binding.define(engine, "removeEndpoint", remove_endpoint);
    binding.define(engine, "openClient", open_client);
    binding.define(engine, "closeClient", close_client);
    binding.define(engine, "counters", counters);
}

} // namespace verbway::addon
