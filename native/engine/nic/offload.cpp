#include "engine/nic/offload.h"

#include "engine/shard.h"

namespace verbway::nic {

void Offload::add_shared_queue(const SrqSpec &spec, const Srq &real) {
    if (!shared_queues_.try_emplace(spec.id, real, spec, ++incarnations_).second) {
        throw Refusal(EEXIST, "the shared receive queue's id is in use");
    }
}

void Offload::remove_shared_queue(uint32_t id) {
    auto place = shared_queues_.find(id);
    if (place == shared_queues_.end() || place->second.users != 0) {
        throw Refusal(EBUSY, "the shared receive queue is unknown or in use");
    }
    shared_queues_.erase(place);
}

void Offload::add_connection(const ConnectionSpec &spec, const Qp &real, const Cq &cq) {
    auto shared = shared_queues_.find(spec.qp.srq);
    if (connections_.contains(spec.qp.qpn) || (spec.qp.srq != 0 && shared == shared_queues_.end())) {
        throw Refusal(EINVAL, "the queue pair's number is in use, or its shared receive queue is unknown");
    }
    Poller &poller = pollers_.try_emplace(cq.get(), client_.shard, cq).first->second;
    connections_.try_emplace(spec.qp.qpn, client_, spec, real, poller, spec.qp.srq == 0 ? nullptr : &shared->second,
                             incarnations_);
}

void Offload::remove_connection(uint32_t qpn) {
    connection(qpn).poller.drain();
    connections_.erase(qpn);
    std::erase_if(pollers_, [](const auto &entry) { return entry.second.connections.empty(); });
}

Connection *Offload::find(uint32_t qpn) {
    auto place = connections_.find(qpn);
    return place == connections_.end() ? nullptr : &place->second;
}

Connection &Offload::connection(uint32_t qpn) {
    Connection *found = find(qpn);
    if (found == nullptr) {
        throw Refusal(ENOENT, "there is no such queue pair on the device");
    }
    return *found;
}

void Offload::post(const ReceiveRequest &request, uint32_t queue, bool shared) {
    if (!shared) {
        if (Connection *receiver = find(queue)) {
            receiver->post(request);
        }
    } else if (auto place = shared_queues_.find(queue);
               place != shared_queues_.end() && !place->second.post(request, client_.keys)) {
        client_.fail("it posted a receive that its shared receive queue cannot hold");
    }
}

} // namespace verbway::nic
