// Links to other hosts.
#include <fcntl.h>

#include "addon/binding.h"
#include "engine/link/link.h"
#include "engine/link/tcp_stream.h"
#include "engine/link/tls_stream.h"

namespace verbway::addon {

namespace {

using SharedSession = std::shared_ptr<link::TlsSession>;

link::Link *find_link(Shard &shard, LinkId id) {
    return dynamic_cast<link::Link *>(shard.forwarding().link(id));
}

Napi::Value start_tls(const Napi::CallbackInfo &info) {
    const auto given = info[1].As<Napi::Uint8Array>();
    link::TlsSession::Key key;
    if (given.ByteLength() != key.size()) {
        throw Refusal(EINVAL, "a link's key has 32 bytes");
    }
    std::copy_n(given.Data(), key.size(), key.begin());
    auto session = std::make_shared<link::TlsSession>(to_fd(info[0]), key, info[2].ToBoolean());
    return Napi::External<SharedSession>::New(info.Env(), new SharedSession(std::move(session)),
                                              [](Napi::Env, SharedSession *held) { delete held; });
}

SharedSession &session_of(const Napi::Value &value) {
    SharedSession &session = *value.As<Napi::External<SharedSession>>().Data();
    if (!session) {
        throw Refusal(EINVAL, "the TLS session belongs to a link");
    }
    return session;
}

Napi::Value step_tls(const Napi::CallbackInfo &info) {
    constexpr std::array kNames{"done", "read", "write"};
    return Napi::String::New(info.Env(), kNames.at(static_cast<size_t>(session_of(info[0])->step())));
}

link::StreamMaker maker_of(const Napi::Value &value) {
    if (!value.IsUndefined()) {
        return *value.As<Napi::External<link::StreamMaker>>().Data();
    }
    return [](Loop &loop, Descriptor socket) { return std::make_unique<link::TcpStream>(loop, std::move(socket)); };
}

// Takes over a LinkConnection. What it returns makes the stream, on an engine thread.
auto take_connection(const Napi::Value &connection) {
    const auto socket = std::make_shared<Descriptor>(
        checked(fcntl(to_fd(field(connection, "fd")), F_DUPFD_CLOEXEC, 0), "take over a link's socket"));
    const link::StreamMaker make_stream = maker_of(field(connection, "stream"));
    const Napi::Value tls = field(connection, "tls");
    const SharedSession session = tls.IsUndefined() ? nullptr : std::move(session_of(tls));
    return [=](Loop &loop) -> std::unique_ptr<link::Stream> {
        std::unique_ptr<link::Stream> stream = make_stream(loop, std::move(*socket));
        if (session) {
            stream = std::make_unique<link::TlsStream>(std::move(stream), session);
        }
        return stream;
    };
}

Napi::Value connect_link(Binding &binding, const Napi::CallbackInfo &info) {
    const TenantId tenant = u32(info[0], "tenant");
    const auto dscp = static_cast<uint8_t>(u32(info[1], "dscp"));
    const uint64_t path = to_u64(info[2]);
    return for_client(binding, info, [=, make_stream = take_connection(info[1])](Shard &shard, LinkId id) {
        std::unique_ptr<link::Stream> stream = make_stream(shard);
        if (find_link(shard, id) == nullptr) {
            shard.forwarding().set_link(id, std::make_unique<link::Link>(shard, shard.forwarding(), id, tenant));
        }
        link::Link &found = *find_link(shard, id);
        found.connect(std::move(stream));
        found.pace(shard.network(), path);
        found.set_dscp(dscp);
    });
}

Napi::Value add_stripe(Binding &binding, const Napi::CallbackInfo &info) {
    const auto conduit = std::make_shared<link::Conduit>(field(info[2], "isOutgoing").ToBoolean());
    conduit->dscp = u32(info[1], "dscp");
    binding.start(info.Env(), u32(info[2], "thread"),
                  [=, make_stream = take_connection(info[1])](Shard &shard, Reply reply) {
                      try {
                          link::Pump::start(shard.pumps(), shard, make_stream(shard), conduit);
                      } catch (const std::exception &error) {
                          conduit->fail(error.what());
                      }
                      reply.resolve();
                  });
    return for_client(binding, info, [=, stripe = u32(info[2], "id")](Shard &shard, LinkId id) {
        if (link::Link *found = find_link(shard, id)) {
            found->add_stripe(stripe, conduit);
        } else {
            conduit->abandon();
        }
    });
}

Napi::Value mark_link(Binding &binding, const Napi::CallbackInfo &info) {
    const auto dscp = static_cast<uint8_t>(to_u32(info[1]));
    return for_client(binding, info, [=](Shard &shard, LinkId id) {
        if (link::Link *found = find_link(shard, id)) {
            found->set_dscp(dscp);
        }
    });
}

Napi::Value link_round_trip(Binding &binding, const Napi::CallbackInfo &info) {
    return for_client(binding, info, [](Shard &shard, LinkId id) -> Result {
        const link::Link *found = find_link(shard, id);
        const double seconds = found != nullptr ? static_cast<double>(found->round_trip()) / 1e9 : 0;
        return [=](Napi::Env env) { return Napi::Number::New(env, seconds); };
    });
}

Napi::Value close_link(Binding &binding, const Napi::CallbackInfo &info) {
    return for_client(binding, info, [](Shard &shard, LinkId id) { shard.forwarding().set_link(id, nullptr); });
}

} // namespace

void define_link_security(Napi::Object &exports) {
    define(exports, "startTls", start_tls);
    define(exports, "stepTls", step_tls);
}

void define_links(Binding &binding, Napi::Object &engine) {
    binding.define(engine, "connectLink", connect_link);
    engine["threads"] = binding.thread_count();
    binding.define(engine, "addStripe", add_stripe);
    binding.define(engine, "markLink", mark_link);
    binding.define(engine, "linkRoundTrip", link_round_trip);
    binding.define(engine, "closeLink", close_link);
}

} // namespace verbway::addon
