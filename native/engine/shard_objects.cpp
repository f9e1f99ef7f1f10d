// The tenants, endpoints and clients of one engine thread.
#include "engine/shard.h"

namespace verbway {

Tenant &Shard::tenant(TenantId id) {
    Tenant &found = tenants_.try_emplace(id, id, scheduler_).first->second;
    found.removed = false;
    return found;
}

void Shard::set_tenant(TenantId id, const qos::Policy &policy) {
    tenant(id).share.set_policy(policy, static_cast<qos::Nanos>(now_));
}

void Shard::remove_tenant(TenantId id) {
    auto place = tenants_.find(id);
    if (place == tenants_.end()) {
        return;
    }
    place->second.removed = true;
    if (place->second.endpoints == 0) {
        tenants_.erase(place);
    }
}

Endpoint &Shard::endpoint(TenantId tenant_id, EndpointKey key) {
    Tenant &owner = tenant(tenant_id);
    auto [place, added] = endpoints_.try_emplace(key, *this, owner, key);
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
    endpoint(tenant_id, key).configure(settings);
}

void Shard::remove_endpoint(EndpointKey key) {
    if (auto place = endpoints_.find(key); place != endpoints_.end()) {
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
    endpoints_.erase(key);
    if (--owner.endpoints == 0 && owner.removed) {
        remove_tenant(owner.id);
    }
}

void Shard::open_client(TenantId tenant_id, EndpointKey key, ClientId id, ClientMemory memory) {
    Endpoint &device = endpoint(tenant_id, key);
    if (clients_.contains(id)) {
        throw Refusal(EEXIST, "the client id is in use");
    }
    clients_.emplace(id, std::make_unique<Client>(*this, device, id, std::move(memory)));
    ++device.clients;
}

// A command follows what the application did before it: its posts, and the completions that it
// saw, whose acknowledgements must go out before their queue pair does.
void Shard::catch_up(Client &subject) {
    subject.activate();
    subject.serve();
    subject.take_submissions();
    run_flows();
    run_deferred_qps();
}

Client &Shard::client(ClientId id) {
    auto place = clients_.find(id);
    if (place == clients_.end()) {
        throw Refusal(ENOENT, "the client is closed");
    }
    Client &found = *place->second;
    catch_up(found);
    if (found.failure() != nullptr) {
        throw Refusal(EIO, std::string("the client is no longer served: ") + found.failure());
    }
    return found;
}

std::unique_ptr<Client> Shard::close_client(ClientId id) {
    auto node = clients_.extract(id);
    if (node.empty()) {
        return nullptr;
    }
    Client &closing = *node.mapped();
    catch_up(closing);
    closing.pass_begun_work();
    run_deferred_qps();
    closing.shut_down();
    --closing.endpoint.clients;
    collect(closing.endpoint);
    return std::move(node.mapped());
}

void Shard::set_group(TenantId tenant_id, const Gid &gid, MulticastMembers members) {
    if (!members.qpns.empty() || !members.links.empty()) {
        tenant(tenant_id).groups[gid] = std::move(members);
    } else if (auto place = tenants_.find(tenant_id); place != tenants_.end()) {
        place->second.groups.erase(gid);
    }
}

ThreadCounters Shard::counters() const {
    ThreadCounters all;
    all.busy = busy_;
    all.clients = clients_.size();
    for (const auto &[id, each] : tenants_) {
        all.qps += each.qps.size();
        all.tenants.push_back({id, static_cast<Nanoseconds>(each.share.throttled_ns())});
    }
    for (const auto &[key, each] : endpoints_) {
        all.endpoints.push_back(
            {each.tenant.id, key, each.counters, static_cast<Nanoseconds>(each.share.throttled_ns())});
    }
    return all;
}

} // namespace verbway
