// What the files of the addon share: the call from JavaScript into an engine thread and back.
#pragma once

#include <napi.h>

#include "engine/engine.h"
#include "engine/routes/arena.h"

namespace verbway::addon {

// Runs on the JavaScript thread, and makes the value that a promise resolves to.
using Result = std::function<Napi::Value(Napi::Env)>;

class Binding;

// The promise of one call. Settle it exactly once, from any thread.
class Reply {
public:
    void resolve(Result result = nullptr) const;
    void reject(int code, std::string message) const;

private:
    friend class Binding;
    Reply(Binding &binding, Napi::Promise::Deferred deferred) : binding_(&binding), deferred_(deferred) {}
    Binding *binding_;
    Napi::Promise::Deferred deferred_;
};

// One engine, as JavaScript holds it.
class Binding : public std::enable_shared_from_this<Binding> {
public:
    using Method = std::function<Napi::Value(Binding &, const Napi::CallbackInfo &)>;

    static std::shared_ptr<Binding> create(const EngineOptions &options, const Napi::Function &on_event);
    // Adds a method to the engine's JavaScript object. A Refusal becomes a NativeError.
    void define(Napi::Object &target, const char *name, Method method);

    // Runs `job` on the tenant's thread. It settles the reply, then or later, unless it throws.
    Napi::Value start(Napi::Env env, TenantId tenant, std::function<void(Shard &, Reply)> job);
    // The promise resolves to undefined once `job` returns.
    Napi::Value call(Napi::Env env, TenantId tenant, std::function<void(Shard &)> job);
    // The same in two steps, for a call that does something elsewhere first.
    Reply promise(Napi::Env env, Napi::Value &result);
    void post(TenantId tenant, Reply reply, std::function<void(Shard &, Reply)> job);

    [[nodiscard]] uint32_t thread_count() const { return engine_ ? engine_->thread_count() : 1; }
    uint32_t next_id() { return ++last_id_; }
    void stop();

    // A client's board, which JavaScript reads and writes in place until the client closes.
    struct LentBoard {
        std::shared_ptr<uint8_t> memory;
        Napi::Reference<Napi::ArrayBuffer> buffer;
    };
    std::unordered_map<uint32_t, Arena> arenas;
    std::unordered_map<ClientId, LentBoard> boards;

private:
    friend class Reply;
    void on_js_thread(std::function<void(Napi::Env, Napi::Function)> action);
    void settled(Napi::Env env);

    Napi::ThreadSafeFunction queue_;
    bool queue_open_ = true;
    bool stopped_ = false;
    size_t pending_ = 0;
    uint32_t last_id_ = 0;
    std::unique_ptr<Engine> engine_;
};

Napi::Error native_error(Napi::Env env, int code, const std::string &message);
// Adds a function to `target`. A Refusal becomes a NativeError.
void define(Napi::Object &target, const char *name, std::function<Napi::Value(const Napi::CallbackInfo &)> body);
// Runs `work` on Node's thread pool, then `next` on the JavaScript thread. If `work` throws, it
// rejects the reply instead.
void prepare(Napi::Env env, Reply reply, std::function<void()> work, std::function<void()> next);
// A result of undefined that also frees `garbage` on the thread pool, where unmapping stalls nobody.
Result discard(std::shared_ptr<void> garbage);

// A number or a bigint. A wrong type is a TypeError.
uint64_t to_u64(const Napi::Value &value);
inline uint32_t to_u32(const Napi::Value &value) {
    return static_cast<uint32_t>(to_u64(value));
}
inline int to_fd(const Napi::Value &value) {
    return value.As<Napi::Number>().Int32Value();
}
std::optional<uint32_t> optional_u32(const Napi::Value &object, const char *name);
inline Napi::Value field(const Napi::Value &object, const char *name) {
    return object.As<Napi::Object>().Get(name);
}

inline uint32_t u32(const Napi::Value &object, const char *name) {
    return to_u32(field(object, name));
}

// Runs `job` on the thread of the client in the first argument. The job may return a Result.
template <typename ClientJob> Napi::Value for_client(Binding &binding, const Napi::CallbackInfo &info, ClientJob job) {
    const ClientId id = u32(info[0], "id");
    return binding.start(info.Env(), u32(info[0], "tenant"), [=](Shard &shard, Reply reply) {
        if constexpr (std::is_void_v<decltype(job(shard, id))>) {
            job(shard, id);
            reply.resolve();
        } else {
            reply.resolve(job(shard, id));
        }
    });
}

Result describe_counters(ThreadCounters counters);

// Each file adds its part of router/engine/addon.ts.
void define_descriptors(Napi::Object &exports);
void define_link_security(Napi::Object &exports);
void define_tenants(Binding &binding, Napi::Object &engine);
void define_watching(Binding &binding, Napi::Object &engine);
void define_regions(Binding &binding, Napi::Object &engine);
void define_links(Binding &binding, Napi::Object &engine);
void define_routes(Binding &binding, Napi::Object &engine);
void define_nic(Binding &binding, Napi::Object &engine);

} // namespace verbway::addon
