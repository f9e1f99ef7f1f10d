// What the engine shows of its traffic: counters and captures.
#include "addon/binding.h"

namespace verbway::addon {

namespace {

// The columns of router/engine/counters.ts.
constexpr size_t kFigures = 7 + VW_STATUS_COUNT;

double seconds(Nanoseconds time) {
    return static_cast<double>(time) / 1e9;
}

// As typed arrays, since thousands of objects would hold the event loop.
Napi::Object counters_to_js(Napi::Env env, const ThreadCounters &all) {
    auto keys = Napi::BigUint64Array::New(env, all.endpoints.size());
    auto figures = Napi::Float64Array::New(env, all.endpoints.size() * kFigures);
    double *next = figures.Data();
    uint64_t *next_key = keys.Data();
    for (const auto &[tenant, key, counters, throttled] : all.endpoints) {
        *next_key++ = key;
        *next++ = tenant;
        *next++ = seconds(throttled);
        for (const uint64_t count : {counters.bytes_posted, counters.operations_posted, counters.bytes_received,
                                     counters.datagrams_dropped, counters.retransmissions}) {
            *next++ = static_cast<double>(count);
        }
        for (const uint64_t count : counters.errors) {
            *next++ = static_cast<double>(count);
        }
    }
    auto throttling = Napi::Float64Array::New(env, 2 * all.tenants.size());
    next = throttling.Data();
    for (const auto &[tenant, throttled] : all.tenants) {
        *next++ = tenant;
        *next++ = seconds(throttled);
    }
    Napi::Object object = Napi::Object::New(env);
    object["keys"] = keys;
    object["figures"] = figures;
    object["throttling"] = throttling;
    return object;
}

Napi::Value counters(Binding &binding, const Napi::CallbackInfo &info) {
    Napi::Array promises = Napi::Array::New(info.Env());
    for (uint32_t index = 0; index < binding.thread_count(); ++index) {
        promises[index] = binding.start(info.Env(), index, [](Shard &shard, Reply reply) {
            reply.resolve([all = shard.counters(), cpu = read_clock(CLOCK_THREAD_CPUTIME_ID)](Napi::Env env) {
                Napi::Object object = counters_to_js(env, all);
                object["busySeconds"] = seconds(all.busy);
                object["cpuSeconds"] = seconds(cpu);
                return object;
            });
        });
    }
    const Napi::Value promise = info.Env().Global().Get("Promise");
    return field(promise, "all").As<Napi::Function>().Call(promise, {promises});
}

Endpoint &existing_endpoint(Shard &shard, EndpointKey key) {
    auto place = shard.forwarding().endpoints.find(key);
    if (place == shard.forwarding().endpoints.end()) {
        throw Refusal(ENOENT, "the endpoint has gone");
    }
    return place->second;
}

Napi::Value start_tap(Binding &binding, const Napi::CallbackInfo &info) {
    return binding.call(info.Env(), to_u32(info[0]),
                        [key = to_u64(info[1]), keeps_payload = info[2].ToBoolean().Value()](Shard &shard) {
                            existing_endpoint(shard, key).tap = std::make_unique<Tap>(keeps_payload);
                        });
}

Napi::Value collect_tap(Binding &binding, const Napi::CallbackInfo &info) {
    return binding.start(info.Env(), to_u32(info[0]),
                         [key = to_u64(info[1]), ends = info[2].ToBoolean().Value()](Shard &shard, Reply reply) {
                             std::unique_ptr<Tap> &tap = existing_endpoint(shard, key).tap;
                             const auto haul = std::make_shared<Tap::Haul>(tap ? tap->collect() : Tap::Haul{});
                             if (ends) {
                                 tap.reset();
                             }
                             reply.resolve([haul](Napi::Env env) {
                                 Napi::Object object = Napi::Object::New(env);
                                 object["bytes"] =
                                     Napi::Buffer<uint8_t>::Copy(env, haul->bytes.data(), haul->bytes.size());
                                 object["dropped"] = static_cast<double>(haul->dropped);
                                 return object;
                             });
                         });
}

} // namespace

Result describe_counters(ThreadCounters counters) {
    return [all = std::move(counters)](Napi::Env env) { return counters_to_js(env, all); };
}

void define_watching(Binding &binding, Napi::Object &engine) {
    binding.define(engine, "counters", counters);
    binding.define(engine, "startTap", start_tap);
    binding.define(engine, "collectTap", collect_tap);
}

} // namespace verbway::addon
