#include "addon/binding.h"

#include <uv.h>

namespace verbway::addon {

namespace {

Napi::Object to_js(Napi::Env env, const Event &event) {
    Napi::Object object = Napi::Object::New(env);
    object["reason"] = event.reason;
    object[event.kind == Event::Kind::kLinkDown || event.kind == Event::Kind::kLinkBusy ? "link" : "client"] =
        event.subject;
    constexpr std::array kNames{"qpError", "clientFailed", "linkDown", "busy", "linkBusy"};
    object["kind"] = kNames.at(static_cast<size_t>(event.kind));
    object["qpn"] = event.qpn;
    object["peerQpn"] = event.peer_qpn;
    object["addressHandle"] = event.address_handle;
    return object;
}

// Deletes itself. `next` runs if `work` returned true.
class Background final : public Napi::AsyncWorker {
public:
    Background(Napi::Env env, std::function<bool()> work, std::function<void()> next)
        : AsyncWorker(env), work_(std::move(work)), next_(std::move(next)) {}

private:
    void Execute() override { go_on_ = work_(); }
    void OnOK() override {
        if (go_on_) {
            next_();
        }
    }
    std::function<bool()> work_;
    std::function<void()> next_;
    bool go_on_ = false;
};

template <typename Work> bool attempt(Reply reply, const Work &work) {
    try {
        work();
        return true;
    } catch (const Refusal &refusal) {
        reply.reject(refusal.code(), refusal.what());
    } catch (const std::bad_alloc &) {
        reply.reject(ENOMEM, "out of memory");
    }
    return false;
}

// Further word of busy queue pairs is dropped, since a client can cause it faster than the router listens. Those stay
// on the switch.
constexpr size_t kMostQueuedEvents = 1U << 14;

} // namespace

Napi::Error native_error(Napi::Env env, int code, const std::string &message) {
    char name[32];
    Napi::Error error = Napi::Error::New(env, message);
    error.Set("code", uv_err_name_r(-code, name, sizeof(name)));
    error.Set("errno", static_cast<double>(code));
    return error;
}

void define(Napi::Object &target, const char *name, std::function<Napi::Value(const Napi::CallbackInfo &)> body) {
    const auto guarded = [body = std::move(body)](const Napi::CallbackInfo &info) {
        try {
            return body(info);
        } catch (const Refusal &refusal) {
            throw native_error(info.Env(), refusal.code(), refusal.what());
        } catch (const std::bad_alloc &) {
            throw native_error(info.Env(), ENOMEM, "the router is out of memory");
        } catch (const std::system_error &error) {
            throw native_error(info.Env(), error.code().value(), error.what());
        }
    };
    target[name] = Napi::Function::New(target.Env(), guarded, name);
}

void prepare(Napi::Env env, Reply reply, std::function<void()> work, std::function<void()> next) {
    (new Background(
         env, [reply, work = std::move(work)] { return attempt(reply, work); }, std::move(next)))
        ->Queue();
}

Result discard(std::shared_ptr<void> garbage) {
    if (!garbage) {
        return nullptr;
    }
    // Boxed, so that copies of these functions do not keep it alive.
    return [box = std::make_shared<std::shared_ptr<void>>(std::move(garbage))](Napi::Env env) {
        const auto release = [box] {
            box->reset();
            return false;
        };
        (new Background(env, release, nullptr))->Queue();
        return env.Undefined();
    };
}

uint64_t to_u64(const Napi::Value &value) {
    if (value.IsBigInt()) {
        bool lossless = false;
        return value.As<Napi::BigInt>().Uint64Value(&lossless);
    }
    if (!value.IsNumber()) {
        throw Napi::TypeError::New(value.Env(), "the engine expected a number");
    }
    return static_cast<uint64_t>(value.As<Napi::Number>().Int64Value());
}

std::optional<uint32_t> optional_u32(const Napi::Value &object, const char *name) {
    const Napi::Value value = field(object, name);
    return value.IsUndefined() ? std::nullopt : std::optional(to_u32(value));
}

void Reply::resolve(Result result) const {
    binding_->on_js_thread([reply = *this, result = std::move(result)](Napi::Env env, Napi::Function) {
        reply.binding_->settled(env);
        reply.deferred_.Resolve(result ? result(env) : env.Undefined());
    });
}

void Reply::reject(int code, std::string message) const {
    binding_->on_js_thread([reply = *this, code, message = std::move(message)](Napi::Env env, Napi::Function) {
        reply.binding_->settled(env);
        reply.deferred_.Reject(native_error(env, code, message).Value());
    });
}

std::shared_ptr<Binding> Binding::create(const EngineOptions &options, const Napi::Function &on_event) {
    Napi::Env env = on_event.Env();
    auto binding = std::make_shared<Binding>();
    // The queue keeps the binding alive, until Node closes it on the way out.
    binding->queue_ = Napi::ThreadSafeFunction::New(env, on_event, "verbway engine", 0, 1, [binding](Napi::Env) {
        binding->queue_open_ = false;
        binding->stop();
    });
    binding->queue_.Unref(env);
    // Hooks run in reverse order, so the threads end before the queue does.
    env.AddCleanupHook([binding] {
        binding->stop();
        binding->boards.clear();
    });

    auto queued = std::make_shared<std::atomic<size_t>>(0);
    binding->engine_ = std::make_unique<Engine>(options, [self = binding.get(), queued](Event event) {
        if (event.kind == Event::Kind::kBusy && *queued > kMostQueuedEvents) {
            return;
        }
        ++*queued;
        self->on_js_thread([queued, event = std::move(event)](Napi::Env js, Napi::Function listener) {
            --*queued;
            listener.Call({to_js(js, event)});
        });
    });
    return binding;
}

void Binding::define(Napi::Object &target, const char *name, Method method) {
    addon::define(target, name,
                  [self = shared_from_this(), method = std::move(method)](const Napi::CallbackInfo &info) {
                      return method(*self, info);
                  });
}

void Binding::on_js_thread(std::function<void(Napi::Env, Napi::Function)> action) {
    if (queue_open_) {
        queue_.NonBlockingCall(std::move(action));
    }
}

// Like a pending read, a pending call keeps the process running.
Reply Binding::promise(Napi::Env env, Napi::Value &result) {
    const auto deferred = Napi::Promise::Deferred::New(env);
    result = deferred.Promise();
    if (pending_++ == 0) {
        queue_.Ref(env);
    }
    return {*this, deferred};
}

void Binding::settled(Napi::Env env) {
    if (--pending_ == 0) {
        queue_.Unref(env);
    }
}

void Binding::post(TenantId tenant, Reply reply, std::function<void(Shard &, Reply)> job) {
    if (stopped_) {
        reply.reject(ESHUTDOWN, "the engine has stopped");
        return;
    }
    engine_->thread_of(tenant).post(
        [reply, job = std::move(job)](Shard &shard) { attempt(reply, [&] { job(shard, reply); }); });
}

Napi::Value Binding::start(Napi::Env env, TenantId tenant, std::function<void(Shard &, Reply)> job) {
    Napi::Value result;
    post(tenant, promise(env, result), std::move(job));
    return result;
}

Napi::Value Binding::call(Napi::Env env, TenantId tenant, std::function<void(Shard &)> job) {
    return start(env, tenant, [job = std::move(job)](Shard &shard, Reply reply) {
        job(shard);
        reply.resolve();
    });
}

// Destroying the shards closes the doorbells, and settles the calls that wait for a library.
void Binding::stop() {
    stopped_ = true;
    engine_.reset();
}

} // namespace verbway::addon
