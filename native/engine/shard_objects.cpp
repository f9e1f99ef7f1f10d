// The tenants, endpoints and clients of one engine thread.
#include "engine/shard.h"

namespace verbway {

namespace {

// A library can report any figures of its own, but no total goes down.
void absorb_counters(Client &client) {
    constexpr uint64_t kMostGrowth = uint64_t{1} << 48;
    const auto absorb = [](const uint64_t &shared, uint64_t &reported, uint64_t &total) {
        const uint64_t now = __atomic_load_n(&shared, __ATOMIC_RELAXED);
        const uint64_t growth = now - std::exchange(reported, now);
        total += growth < kMostGrowth ? growth : 0;
    };
    const vw_counters &shared = client.port.shared.counters;
    vw_counters &totals = client.endpoint.counters;
    for (const auto counter :
         {&vw_counters::bytes_posted, &vw_counters::operations_posted, &vw_counters::retransmissions,
          &vw_counters::bytes_received, &vw_counters::datagrams_dropped}) {
        absorb(shared.*counter, client.reported.*counter, totals.*counter);
    }
    for (uint32_t status = 1; status < VW_STATUS_COUNT; ++status) {
        absorb(shared.errors[status], client.reported.errors[status], totals.errors[status]);
    }
}

ThreadCounters::OfTenant counters_of(const Tenant &tenant) {
    return {tenant.id, static_cast<Nanoseconds>(tenant.share.throttled_ns())};
}

ThreadCounters::OfEndpoint counters_of(const Endpoint &endpoint) {
    return {endpoint.tenant.id, endpoint.key, endpoint.counters,
            static_cast<Nanoseconds>(endpoint.share.throttled_ns())};
}

} // namespace

Tenant &Shard::tenant(TenantId id) {
    Tenant &found = switch_.tenants.try_emplace(id, *this, id, scheduler_).first->second;
    found.removed = false;
    return found;
}

void Shard::set_tenant(TenantId id, const qos::Policy &policy) {
    tenant(id).share.set_policy(policy, static_cast<qos::Nanos>(now_));
    tenant(id).intake.set_rate(policy.ingress_bytes_per_second);
    network().set_policy(id, policy, static_cast<qos::Nanos>(now_));
}

void Shard::remove_tenant(TenantId id) {
    auto place = switch_.tenants.find(id);
    if (place == switch_.tenants.end()) {
        return;
    }
    place->second.removed = true;
    if (place->second.endpoints == 0) {
        switch_.tenants.erase(place);
        network().remove_tenant(id);
    }
}

Endpoint &Shard::endpoint(TenantId tenant_id, EndpointKey key) {
    Tenant &owner = tenant(tenant_id);
    auto [place, added] = switch_.endpoints.try_emplace(
        key, *this, owner, key, [this, &owner](const Destination &to, const Frame &frame, const uint8_t *payload) {
            switch_.release_delayed(owner, to, frame, payload);
        });
    if (added) {
        ++owner.endpoints;
        surroundings_.announce(key, true);
    } else if (&place->second.tenant != &owner) {
        throw Refusal(EEXIST, "the endpoint belongs to another tenant");
    }
    place->second.removed = false;
    return place->second;
}

void Shard::set_endpoint(TenantId tenant_id, EndpointKey key, const EndpointSettings &settings) {
    Endpoint &changed = endpoint(tenant_id, key);
    changed.settings = settings;
    changed.share.set_limits(settings.limits, static_cast<qos::Nanos>(now_));
}

void Shard::remove_endpoint(EndpointKey key) {
    if (auto place = switch_.endpoints.find(key); place != switch_.endpoints.end()) {
        place->second.removed = true;
        collect(place->second);
    }
}

void Shard::collect(Endpoint &unused) {
    if (!unused.removed || unused.clients != 0) {
        return;
    }
    Tenant &owner = unused.tenant;
    const EndpointKey key = unused.key;
    surroundings_.announce(key, false);
    switch_.endpoints.erase(key);
    if (--owner.endpoints == 0 && owner.removed) {
        remove_tenant(owner.id);
    }
}

void Shard::open_client(TenantId tenant_id, EndpointKey key, ClientId id, bool mapped, PortMemory memory) {
    Endpoint &device = endpoint(tenant_id, key);
    if (processes_.contains(id)) {
        throw Refusal(EEXIST, "the client id is in use");
    }
    processes_.emplace(id, std::make_unique<Process>(*this, switch_, active_, device, id, mapped, std::move(memory)));
    ++device.clients;
}

// A command follows what the program did before it: its posts, as far as its cap allows, and the acknowledgements of
// what it has seen arrive.
void Shard::catch_up(Port &port) {
    port.activate();
    port.flush_answers();
    port.serve();
    run_flows();
}

Process &Shard::caught_up(ClientId id) {
    auto place = processes_.find(id);
    if (place == processes_.end()) {
        throw Refusal(ENOENT, "the client is closed");
    }
    Port &port = place->second->client.port;
    catch_up(port);
    if (port.failure() != nullptr) {
        throw Refusal(EIO, std::string("the client is no longer served: ") + port.failure());
    }
    return *place->second;
}

nic::Offload &Shard::offload(ClientId id) {
    Process &process = caught_up(id);
    if (!process.offload) {
        process.offload = std::make_unique<nic::Offload>(*this, scheduler_, network(), process.client);
        process.ingress.device = process.offload.get();
    }
    return *process.offload;
}

std::unique_ptr<Process> Shard::close_client(ClientId id) {
    auto node = processes_.extract(id);
    if (node.empty()) {
        return nullptr;
    }
    Client &closing = node.mapped()->client;
    catch_up(closing.port);
    node.mapped()->offload.reset();
    while (!closing.routes.empty()) {
        switch_.acknowledge_last_write(closing.routes.begin()->second);
        switch_.remove_route(closing, closing.routes.begin()->first);
    }
    switch_.pass_on_kept(closing, true);
    closing.port.shut_down();
    absorb_counters(closing);
    --closing.endpoint.clients;
    collect(closing.endpoint);
    return std::move(node.mapped());
}

void Shard::set_group(TenantId tenant_id, const Gid &gid, MulticastMembers members) {
    if (!members.qpns.empty() || !members.links.empty()) {
        tenant(tenant_id).groups[gid] = std::move(members);
    } else if (auto place = switch_.tenants.find(tenant_id); place != switch_.tenants.end()) {
        place->second.groups.erase(gid);
    }
}

ThreadCounters Shard::counters() {
    ThreadCounters all;
    all.busy = busy_;
    for (auto &[id, process] : processes_) {
        absorb_counters(process->client);
    }
    for (const auto &[id, each] : switch_.tenants) {
        if (each.share.throttled_ns() != 0) {
            all.tenants.push_back(counters_of(each));
        }
    }
    // Thousands of endpoints that have never been used cost the router nothing to hear of.
    constexpr vw_counters kNone{};
    for (const auto &[key, each] : switch_.endpoints) {
        if (std::memcmp(&each.counters, &kNone, sizeof kNone) != 0) {
            all.endpoints.push_back(counters_of(each));
        }
    }
    return all;
}

ThreadCounters Shard::last_counters(EndpointKey key) const {
    ThreadCounters last;
    if (auto place = switch_.endpoints.find(key); place != switch_.endpoints.end()) {
        last.endpoints.push_back(counters_of(place->second));
        last.tenants.push_back(counters_of(place->second.tenant));
    }
    return last;
}

} // namespace verbway
