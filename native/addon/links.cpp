// Links to other hosts.
#include <fcntl.h>

#include "addon/binding.h"
#include "engine/link/tcp_link.h"

namespace verbway::addon {

namespace {

link::TcpLink *find_link(Shard &shard, LinkId id) {
    return dynamic_cast<link::TcpLink *>(shard.forwarding().link(id));
}

Napi::Value connect_link(Binding &binding, const Napi::CallbackInfo &info) {
    const TenantId tenant = to_u32(info[0]);
    const LinkId id = to_u32(info[1]);
    const auto socket =
        std::make_shared<Descriptor>(checked(fcntl(to_fd(info[2]), F_DUPFD_CLOEXEC, 0), "take over a link's socket"));
    const bool dialled = info[3].ToBoolean();
    const auto dscp = static_cast<uint8_t>(to_u32(info[4]));
    return binding.call(info.Env(), tenant, [=](Shard &shard) {
        if (find_link(shard, id) == nullptr) {
            shard.forwarding().set_link(id, std::make_unique<link::TcpLink>(shard, shard.forwarding(), id, tenant));
        }
        find_link(shard, id)->connect(socket->release(), dialled, dscp);
    });
}

Napi::Value mark_link(Binding &binding, const Napi::CallbackInfo &info) {
    const LinkId id = to_u32(info[1]);
    const auto dscp = static_cast<uint8_t>(to_u32(info[2]));
    return binding.call(info.Env(), to_u32(info[0]), [=](Shard &shard) {
        if (const link::TcpLink *found = find_link(shard, id)) {
            found->set_dscp(dscp);
        }
    });
}

Napi::Value close_link(Binding &binding, const Napi::CallbackInfo &info) {
    const LinkId id = to_u32(info[1]);
    return binding.call(info.Env(), to_u32(info[0]), [=](Shard &shard) { shard.forwarding().set_link(id, nullptr); });
}

} // namespace

void define_links(Binding &binding, Napi::Object &engine) {
    binding.define(engine, "connectLink", connect_link);
    binding.define(engine, "markLink", mark_link);
    binding.define(engine, "closeLink", close_link);
}

} // namespace verbway::addon
