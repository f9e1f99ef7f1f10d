// Tenants, endpoints and clients.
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
    return binding.start(info.Env(), to_u32(info[0]), [key = to_u64(info[1])](Shard &shard, Reply reply) {
        Result last = describe_counters(shard.last_counters(key));
        shard.remove_endpoint(key);
        reply.resolve(std::move(last));
    });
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

} // namespace

void define_tenants(Binding &binding, Napi::Object &engine) {
    binding.define(engine, "setTenant", set_tenant);
    binding.define(engine, "removeTenant", remove_tenant);
    binding.define(engine, "setEndpoint", set_endpoint);
    binding.define(engine, "removeEndpoint", remove_endpoint);
    binding.define(engine, "openClient", open_client);
    binding.define(engine, "closeClient", close_client);
}

} // namespace verbway::addon
