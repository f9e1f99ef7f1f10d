// The addon's entry point. router/engine/addon.ts describes what it exports.
#include "addon/binding.h"

namespace verbway::addon {

namespace {

Napi::Value create_engine(const Napi::CallbackInfo &info) {
    EngineOptions options;
    options.threads = optional_u32(info[0], "threads").value_or(1);
    if (const Napi::Value cpus = field(info[0], "busyPollCpus"); cpus.IsArray()) {
        for (uint32_t index = 0; index < cpus.As<Napi::Array>().Length(); ++index) {
            options.busy_poll_cpus.push_back(static_cast<int>(to_u32(cpus.As<Napi::Array>().Get(index))));
        }
    }
    const std::shared_ptr<Binding> binding = Binding::create(options, info[1].As<Napi::Function>());
    Napi::Object engine = Napi::Object::New(info.Env());
    define_tenants(*binding, engine);
    define_watching(*binding, engine);
    define_regions(*binding, engine);
    define_routes(*binding, engine);
    define_links(*binding, engine);
    define_nic(*binding, engine);
    binding->define(engine, "stop", [](Binding &self, const Napi::CallbackInfo &call) {
        self.stop();
        return call.Env().Undefined();
    });
    return engine;
}

Napi::Object initialize(Napi::Env /*env*/, Napi::Object exports) {
    exports["sharedBytesPerClient"] = VW_PORT_BYTES;
    exports["sharedBytesPerChannel"] = VW_CHANNEL_BYTES;
    define(exports, "createEngine", create_engine);
    define_descriptors(exports);
    define_link_security(exports);
    return exports;
}

} // namespace

NODE_API_MODULE(verbway, initialize)

} // namespace verbway::addon
