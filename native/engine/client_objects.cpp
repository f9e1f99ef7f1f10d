// Creating and destroying a client's objects.
#include "engine/client.h"
#include "engine/nic/offload.h"
#include "engine/queue_pair.h"
#include "engine/shard.h"

namespace verbway {

void Client::set_address_handle(uint32_t handle, uint32_t pd, const Route &route) {
    address_handles_[handle] = {pd, route};
}

void Client::remove_address_handle(uint32_t handle) {
    address_handles_.erase(handle);
}

SharedReceiveQueue &Client::srq(uint32_t srq_id) {
    auto place = srqs_.find(srq_id);
    if (place == srqs_.end()) {
        throw Refusal(ENOENT, "there is no such shared receive queue");
    }
    return place->second;
}

void Client::create_srq(const SrqSpec &spec) {
    auto [place, added] = srqs_.try_emplace(spec.id);
    if (!added) {
        throw Refusal(EEXIST, "the shared receive queue's id is in use");
    }
    place->second.spec = spec;
}

uint32_t Client::modify_srq(uint32_t srq_id, std::optional<uint32_t> max_wr, std::optional<uint32_t> limit) {
    SharedReceiveQueue &queue = srq(srq_id);
    const uint32_t size = max_wr.value_or(queue.spec.max_wr);
    if (size < queue.requests.size()) {
        throw Refusal(EINVAL, "the shared receive queue holds more requests than its new size");
    }
    if (limit.value_or(queue.limit) > size) {
        throw Refusal(EINVAL, "the limit is above the shared receive queue's size");
    }
    queue.spec.max_wr = size;
    queue.limit = limit.value_or(queue.limit);
    return queue.limit;
}

void Client::destroy_srq(uint32_t srq_id) {
    SharedReceiveQueue &queue = srq(srq_id);
    if (queue.users != 0) {
        throw Refusal(EBUSY, "a queue pair still uses the shared receive queue");
    }
    while (ReceiveRequest *request = queue.requests.pop()) {
        free_request(request);
    }
    srqs_.erase(srq_id);
}

void Client::create_qp(const QpSpec &spec) {
    if (spec.type != IBV_QPT_RC && spec.type != IBV_QPT_UC && spec.type != IBV_QPT_UD) {
        throw Refusal(EOPNOTSUPP, "only RC, UC and UD queue pairs are supported");
    }
    if (endpoint.tenant.qps.contains(spec.qpn)) {
        throw Refusal(EEXIST, "the queue pair number is in use");
    }
    qps_[spec.qpn] = std::make_unique<QueuePair>(*this, spec, spec.srq == 0 ? nullptr : &srq(spec.srq));
}

nic::Offload &Client::offload() {
    if (!offload_) {
        offload_ = std::make_unique<nic::Offload>(*this);
        watch_receives(); // the device cannot ask for them
    }
    return *offload_;
}

QueuePair &Client::qp(uint32_t qpn) {
    QueuePair *found = find_qp(qpn);
    if (found == nullptr) {
        throw Refusal(ENOENT, "there is no such queue pair");
    }
    return *found;
}

void Client::destroy_qp(uint32_t qpn) {
    qp(qpn).reset();
    recent_qp_ = nullptr;
    qps_.erase(qpn);
}

} // namespace verbway
