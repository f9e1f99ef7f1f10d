// `mapped` regions, and the arenas behind them.
#include <fcntl.h>

#include "addon/binding.h"

namespace verbway::addon {

namespace {

using Info = Napi::CallbackInfo;

Napi::Value add_arena(Binding &binding, const Info &info) {
    const auto file = std::make_shared<Descriptor>(checked(fcntl(to_fd(info[0]), F_DUPFD_CLOEXEC, 0), "keep an arena"));
    const uint64_t length = to_u64(info[1]);
    const auto arena = std::make_shared<Arena>();
    Napi::Value result;
    const Reply reply = binding.promise(info.Env(), result);
    prepare(
        info.Env(), reply, [=] { *arena = map_arena(file->get(), length); },
        [=, &binding] {
            const uint32_t id = binding.next_id();
            binding.arenas[id] = std::move(*arena);
            reply.resolve([id](Napi::Env env) { return Napi::Number::New(env, id); });
        });
    return result;
}

Napi::Value release_arena(Binding &binding, const Info &info) {
    auto node = binding.arenas.extract(to_u32(info[0]));
    return node.empty() ? info.Env().Undefined() : discard(std::move(node.mapped().bytes))(info.Env());
}

// Neighbours in one arena become one extent.
std::vector<Extent> to_extents(Binding &binding, const Napi::Value &value) {
    std::vector<Extent> extents;
    for (uint32_t index = 0; value.IsArray() && index < value.As<Napi::Array>().Length(); ++index) {
        const Napi::Value item = value.As<Napi::Array>().Get(index);
        const auto arena = binding.arenas.find(to_u32(field(item, "arena")));
        const Extent extent{arena == binding.arenas.end() ? Arena{} : arena->second, to_u64(field(item, "offset")),
                            to_u64(field(item, "length"))};
        if (!extents.empty() && extents.back().arena.bytes == extent.arena.bytes &&
            extents.back().offset + extents.back().length == extent.offset) {
            extents.back().length += extent.length;
        } else {
            extents.push_back(extent);
        }
    }
    return extents;
}

// Adds the region, or with `old_key` replaces one.
Napi::Value install(Binding &binding, const Info &info, const Napi::Value &value, std::optional<uint32_t> old_key) {
    const TenantId tenant = to_u32(field(info[0], "tenant"));
    const ClientId id = to_u32(field(info[0], "id"));
    const auto region = std::make_shared<RegionSpec>(
        RegionSpec{u32(value, "key"), u32(value, "pd"), to_u64(field(value, "length")), to_u64(field(value, "iova")),
                   u32(value, "access"), nullptr, optional_u32(value, "deviceKey")});
    const std::vector<Extent> extents = to_extents(binding, field(value, "extents"));

    const auto apply = [=](Shard &shard, Reply reply) {
        Regions &regions = shard.client(id).regions;
        if (old_key) {
            reply.resolve(discard(regions.replace(*old_key, std::move(*region))));
        } else {
            regions.add(std::move(*region));
            reply.resolve();
        }
    };
    const auto join = [=] { region->bytes = extents.empty() ? nullptr : join_extents(extents, region->length); };
    if (extents.size() <= 1) {
        return binding.start(info.Env(), tenant, [=](Shard &shard, Reply reply) {
            join(); // maps nothing
            apply(shard, reply);
        });
    }
    Napi::Value result;
    const Reply reply = binding.promise(info.Env(), result);
    prepare(info.Env(), reply, join, [=, &binding] { binding.post(tenant, reply, apply); });
    return result;
}

Napi::Value remove_region(Binding &binding, const Info &info) {
    return for_client(binding, info, [key = to_u32(info[1])](Shard &shard, ClientId id) {
        return discard(shard.client(id).regions.remove(key));
    });
}

} // namespace

void define_regions(Binding &binding, Napi::Object &engine) {
    binding.define(engine, "mapArena", add_arena);
    binding.define(engine, "releaseArena", release_arena);
    binding.define(engine, "addRegion",
                   [](Binding &self, const Info &info) { return install(self, info, info[1], std::nullopt); });
    binding.define(engine, "removeRegion", remove_region);
    binding.define(engine, "replaceRegion",
                   [](Binding &self, const Info &info) { return install(self, info, info[2], to_u32(info[1])); });
}

} // namespace verbway::addon
