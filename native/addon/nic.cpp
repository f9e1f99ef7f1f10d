// The NIC path. router/engine/nic.ts describes these calls.
#include <system_error>

#include "addon/nic.h"
#include "engine/nic/offload.h"
#include "engine/nic/workers.h"

namespace verbway::addon {

namespace {

// `{ handle, ...figures }`. The object moves into JavaScript's handle, whose release then decides where it dies.
Result made(Handle object, Figures figures = {}) {
    return [object = std::make_shared<Handle>(std::move(object)), figures = std::move(figures)](Napi::Env env) {
        Napi::Object result = object_of(env, figures);
        result["handle"] = Napi::External<Handle>::New(env, new Handle(std::move(*object)),
                                                       [](Napi::Env /*env*/, Handle *dying) { delete dying; });
        return result;
    };
}

Result number(double value) {
    return [value](Napi::Env env) { return Napi::Number::New(env, value); };
}

// Registration has threads of its own, so that no number of large regions holds up a QP's change of state.
nic::Workers &registrars = *new nic::Workers(256);
nic::Workers &device_callers = *new nic::Workers(32);

// Runs `work` on another thread, and lets go of what it captured there too.
Napi::Value on_pool(Binding &binding, const Info &info, std::function<Result()> work,
                    nic::Workers &workers = device_callers) {
    Napi::Value promise;
    workers.post(
        [reply = binding.promise(info.Env(), promise), job = std::make_shared<decltype(work)>(std::move(work))] {
            try {
                Result result = std::exchange(*job, nullptr)();
                reply.resolve(std::move(result));
            } catch (const std::system_error &error) {
                reply.reject(error.code().value(), error.what());
            } catch (const std::bad_alloc &) {
                reply.reject(ENOMEM, "out of memory");
            }
        });
    return promise;
}

// Runs `job` on the thread of the client in the first argument, and lets go of what it captured before the call ends.
Napi::Value on_offload(Binding &binding, const Info &info, std::function<void(nic::Offload &)> job) {
    return for_client(binding, info,
                      [once = std::make_shared<decltype(job)>(std::move(job))](Shard &shard, ClientId id) {
                          std::exchange(*once, nullptr)(shard.offload(id));
                      });
}

Napi::Value port_to_js(Napi::Env env, const nic::PortDescription &port, uint32_t port_number) {
    const ibv_port_attr &link = port.attributes;
    Napi::Object object = object_of(env, {{"number", port_number},
                                          {"state", link.state},
                                          {"activeMtu", link.active_mtu},
                                          {"lid", link.lid},
                                          {"width", link.active_width},
                                          {"speed", link.active_speed},
                                          {"maxMessageBytes", link.max_msg_sz}});
    object["ethernet"] = link.link_layer == IBV_LINK_LAYER_ETHERNET;
    object["needsGrh"] = (link.flags & IBV_QPF_GRH_REQUIRED) != 0;
    object["partitions"] = array_of(env, port.partitions, [env](uint16_t key) { return Napi::Number::New(env, key); });
    object["gids"] = array_of(env, port.gids, [env](const ibv_gid_entry &entry) {
        Napi::Object gid = object_of(env, {{"index", entry.gid_index}, {"type", entry.gid_type}});
        gid["gid"] = Napi::Buffer<uint8_t>::Copy(env, entry.gid.raw, sizeof(entry.gid.raw));
        return gid;
    });
    return object;
}

Result description_to_js(nic::Description description) {
    return [description = std::move(description)](Napi::Env env) {
        const ibv_device_attr &most = description.attributes;
        Napi::Object object =
            object_of(env, {{"vendorId", most.vendor_id},
                            {"partId", most.vendor_part_id},
                            {"maxMrSize", static_cast<double>(most.max_mr_size)},
                            {"maxQp", most.max_qp},
                            {"maxQpWr", most.max_qp_wr},
                            {"maxSge", most.max_sge},
                            {"maxCqe", most.max_cqe},
                            {"maxMr", most.max_mr},
                            {"maxPd", most.max_pd},
                            {"maxSrq", most.max_srq},
                            {"maxSrqWr", most.max_srq_wr},
                            {"maxSrqSge", most.max_srq_sge},
                            {"maxReadAtomic", std::min(most.max_qp_rd_atom, most.max_qp_init_rd_atom)}});
        object["firmware"] = std::string(most.fw_ver, strnlen(most.fw_ver, sizeof(most.fw_ver)));
        object["sysfsPath"] = description.sysfs_path;
        object["hasAtomics"] = most.atomic_cap != IBV_ATOMIC_NONE;
        uint32_t port_number = 0;
        object["ports"] = array_of(env, description.ports, [&](const nic::PortDescription &port) {
            return port_to_js(env, port, ++port_number);
        });
        return object;
    };
}

Napi::Value register_region(Binding &binding, const Info &info) {
    std::vector<nic::FileExtent> extents;
    const auto given = field(info[1], "extents").As<Napi::Array>();
    for (uint32_t index = 0; index < given.Length(); ++index) {
        const Napi::Value item = given.Get(index);
        extents.push_back({to_fd(field(item, "fd")), to_u64(field(item, "offset")), to_u64(field(item, "length"))});
    }
    return on_pool(
        binding, info,
        [pd = real<nic::Pd>(info[0]), extents, address = to_u64(field(info[1], "address")),
         length = to_u64(field(info[1], "length")), iova = to_u64(field(info[1], "iova")),
         access = to_u32(field(info[1], "access"))] {
            const nic::Mr mr = nic::register_extents(pd, extents, address, length, iova, access);
            return made(mr, {{"lkey", mr->lkey}, {"rkey", mr->rkey}});
        },
        registrars);
}

Napi::Value create_real_qp(Binding &binding, const Info &info) {
    const auto get = [&](const char *name) { return to_u32(field(info[0], name)); };
    const ibv_qp_cap capacity{get("maxSendWr"), get("maxRecvWr"), get("maxSendSge"), get("maxRecvSge"),
                              get("maxInlineData")};
    const Napi::Value srq = field(info[0], "srq");
    return on_pool(binding, info,
                   [pd = real<nic::Pd>(field(info[0], "pd")), cq = real<nic::Cq>(field(info[0], "cq")),
                    srq = srq.IsUndefined() ? nullptr : real<nic::Srq>(srq), type = get("type"), capacity] {
                       const nic::Qp qp = nic::create_qp(pd, cq, srq, static_cast<ibv_qp_type>(type), capacity);
                       return made(qp, {{"qpn", qp->qp_num}});
                   });
}

ibv_ah_attr to_address(const Napi::Value &value) {
    ibv_ah_attr address{};
    const auto gid = field(value, "gid").As<Napi::Uint8Array>();
    std::copy_n(gid.Data(), std::min(gid.ByteLength(), sizeof(address.grh.dgid.raw)), address.grh.dgid.raw);
    address.grh.sgid_index = to_u32(field(value, "gidIndex"));
    address.grh.hop_limit = to_u32(field(value, "hopLimit"));
    address.grh.traffic_class = to_u32(field(value, "trafficClass"));
    address.is_global = field(value, "global").ToBoolean() ? 1 : 0;
    address.dlid = to_u32(field(value, "lid"));
    address.sl = u32(value, "serviceLevel");
    address.port_num = to_u32(field(value, "port"));
    return address;
}

Napi::Value modify_real_qp(Binding &binding, const Info &info) {
    ibv_qp_attr to{};
    int mask = 0;
    const auto take = [&]<typename Field>(Field &attribute, const char *name, int bit) {
        if (const auto value = optional_u32(info[1], name)) {
            attribute = static_cast<Field>(*value);
            mask |= bit;
        }
    };
    take(to.qp_state, "state", IBV_QP_STATE);
    take(to.qp_access_flags, "access", IBV_QP_ACCESS_FLAGS);
    take(to.port_num, "port", IBV_QP_PORT);
    take(to.pkey_index, "partitionIndex", IBV_QP_PKEY_INDEX);
    take(to.path_mtu, "pathMtu", IBV_QP_PATH_MTU);
    take(to.dest_qp_num, "destinationQpn", IBV_QP_DEST_QPN);
    take(to.sq_psn, "sendPsn", IBV_QP_SQ_PSN);
    take(to.rq_psn, "receivePsn", IBV_QP_RQ_PSN);
    take(to.timeout, "timeout", IBV_QP_TIMEOUT);
    take(to.retry_cnt, "retryCount", IBV_QP_RETRY_CNT);
    take(to.rnr_retry, "rnrRetry", IBV_QP_RNR_RETRY);
    take(to.min_rnr_timer, "minRnrTimer", IBV_QP_MIN_RNR_TIMER);
    take(to.max_rd_atomic, "maxReadAtomic", IBV_QP_MAX_QP_RD_ATOMIC);
    take(to.max_dest_rd_atomic, "maxDestReadAtomic", IBV_QP_MAX_DEST_RD_ATOMIC);
    if (const Napi::Value address = field(info[1], "address"); address.IsObject()) {
        to.ah_attr = to_address(address);
        mask |= IBV_QP_AV;
    }
    return on_pool(binding, info, [qp = real<nic::Qp>(info[0]), to, mask] {
        nic::modify_qp(qp, to, mask);
        return nullptr;
    });
}

void define_device_calls(Binding &binding, Napi::Object &calls) {
    binding.define(calls, "deviceNames", [](Binding &self, const Info &info) {
        return on_pool(self, info, [] {
            return [names = nic::device_names()](Napi::Env env) {
                return array_of(env, names, [env](const std::string &name) { return Napi::String::New(env, name); });
            };
        });
    });
    binding.define(calls, "open", [](Binding &self, const Info &info) {
        return on_pool(self, info, [name = info[0].As<Napi::String>().Utf8Value()] {
            const nic::Device device = nic::open_device(name);
            return made(device, {{"eventFd", device->async_fd}});
        });
    });
    binding.define(calls, "describe", [](Binding &self, const Info &info) {
        return on_pool(self, info,
                       [device = real<nic::Device>(info[0])] { return description_to_js(nic::describe(device)); });
    });
    binding.define(calls, "takeEvents", [](Binding & /*self*/, const Info &info) {
        return array_of(info.Env(), nic::take_events(real<nic::Device>(info[0])), [&](const nic::DeviceEvent &event) {
            return object_of(info.Env(), {{"type", event.type}, {"subject", event.subject}});
        });
    });
    binding.define(calls, "allocatePd", [](Binding &self, const Info &info) {
        return on_pool(self, info, [device = real<nic::Device>(info[0])] { return made(nic::allocate_pd(device)); });
    });
    binding.define(calls, "register", register_region);
    binding.define(calls, "createCq", [](Binding &self, const Info &info) {
        return on_pool(self, info,
                       [device = real<nic::Device>(info[0]), tag = to_u32(info[1]), entries = to_u32(info[2])] {
                           return made(nic::create_cq(device, tag, static_cast<int>(entries)));
                       });
    });
    binding.define(calls, "createSrq", [](Binding &self, const Info &info) {
        const ibv_srq_attr size{to_u32(field(info[2], "maxWr")), to_u32(field(info[2], "maxSge")), 0};
        return on_pool(self, info, [pd = real<nic::Pd>(info[0]), tag = to_u32(info[1]), size] {
            return made(nic::create_srq(pd, tag, size));
        });
    });
    binding.define(calls, "createQp", create_real_qp);
    binding.define(calls, "modifyQp", modify_real_qp);
    binding.define(calls, "qpState", [](Binding &self, const Info &info) {
        return on_pool(self, info, [qp = real<nic::Qp>(info[0])] { return number(nic::state_of(qp)); });
    });
    binding.define(calls, "release", [](Binding &self, const Info &info) {
        nic::Workers &workers = std::holds_alternative<nic::Mr>(handle_of(info[0])) ? registrars : device_callers;
        return on_pool(
            self, info, [object = std::exchange(handle_of(info[0]), {})] { return nullptr; }, workers);
    });
}

Napi::Value attach_qp(Binding &binding, const Info &info) {
    const auto get = [&](const char *name) { return optional_u32(info[1], name).value_or(0); };
    const nic::ConnectionSpec spec{get("qpn"),
                                   get("type"),
                                   get("pd"),
                                   get("srq"),
                                   get("realSendDepth"),
                                   get("maxRecvWr"),
                                   get("maxSendSge"),
                                   get("maxRecvSge"),
                                   get("maxInlineData"),
                                   get("maxMessageBytes"),
                                   field(info[1], "reorders").ToBoolean(),
                                   field(info[1], "hasAtomics").ToBoolean()};
    return on_offload(binding, info,
                      [spec, qp = real<nic::Qp>(info[2]), cq = real<nic::Cq>(info[3])](nic::Offload &offload) {
                          offload.add_connection(spec, qp, cq);
                      });
}

// A call of the form (client, id, argument?).
template <typename Act> void define_action(Binding &binding, Napi::Object &calls, const char *name, Act act) {
    binding.define(calls, name, [=](Binding &self, const Info &info) {
        const uint32_t id = to_u32(info[1]);
        const uint32_t argument = info[2].IsUndefined() ? 0 : to_u32(info[2]);
        return on_offload(self, info, [=](nic::Offload &offload) { act(offload, id, argument); });
    });
}

void define_engine_calls(Binding &binding, Napi::Object &calls) {
    using nic::Offload;
    binding.define(calls, "attachSrq", [](Binding &self, const Info &info) {
        const nic::SrqSpec spec{u32(info[1], "id"), u32(info[1], "pd"), u32(info[1], "maxWr"), u32(info[1], "maxSge")};
        return on_offload(self, info, [spec, srq = real<nic::Srq>(info[2])](Offload &offload) {
            offload.add_shared_queue(spec, srq);
        });
    });
    binding.define(calls, "attachQp", attach_qp);
    define_action(binding, calls, "detachSrq", [](Offload &all, uint32_t id, auto) { all.remove_shared_queue(id); });
    define_action(binding, calls, "detachQp", [](Offload &all, uint32_t qpn, auto) { all.remove_connection(qpn); });
    define_action(binding, calls, "setQpState",
                  [](Offload &all, uint32_t qpn, uint32_t state) { all.connection(qpn).set_state(state); });
    define_action(binding, calls, "drainQp", [](Offload &all, uint32_t qpn, auto) {
        if (!all.connection(qpn).drain()) {
            throw Refusal(EAGAIN, "the client has no room for its completions");
        }
    });
    define_action(binding, calls, "beginHalt",
                  [](Offload &all, uint32_t qpn, auto) { all.connection(qpn).begin_halt(); });
    define_action(binding, calls, "finishHalt",
                  [](Offload &all, uint32_t qpn, auto) { all.connection(qpn).finish_halt(); });
    define_action(binding, calls, "resetQp",
                  [](Offload &all, uint32_t qpn, uint32_t epoch) { all.connection(qpn).reset(epoch); });
}

} // namespace

Napi::Value on_device_thread(Binding &binding, const Info &info, std::function<Result()> work) {
    return on_pool(binding, info, std::move(work));
}

void define_nic(Binding &binding, Napi::Object &engine) {
    Napi::Object calls = Napi::Object::New(engine.Env());
    define_device_calls(binding, calls);
    define_engine_calls(binding, calls);
    define_own_qp_calls(binding, calls);
    define_kernel_cm(binding, calls);
    engine["nic"] = calls;
}

} // namespace verbway::addon
