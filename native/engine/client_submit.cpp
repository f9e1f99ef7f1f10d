// The submit ring. A record is copied out once and then checked. Nothing here transmits, or frees
// an earlier request, because a responder calls it in the middle of a delivery.
#include <cstring>

#include "engine/client.h"
#include "engine/nic/offload.h"
#include "engine/queue_pair.h"
#include "engine/shard.h"

namespace verbway {

namespace {

bool well_formed(const SendRequest &request) {
    const vw_send &wr = request.wr;
    const size_t bind_bytes = wr.opcode == IBV_WR_BIND_MW ? sizeof(vw_bind) : 0;
    if (wr.sge_count > VW_MAX_SGE || wr.payload_bytes > VW_MAX_INLINE_BYTES ||
        wr.header.size != vw_record_size(sizeof(wr) + wr.sge_count * sizeof(vw_sge) + bind_bytes + wr.payload_bytes)) {
        return false;
    }
    if (request.has(IBV_SEND_INLINE)) {
        return wr.sge_count == 0;
    }
    return wr.payload_bytes == (request.has(VW_SEND_EAGER) ? total_length(request.sges()) : 0);
}

} // namespace

bool Client::take_submissions(uint32_t most) {
    if (!vw_ring_refresh_produced(&submit_)) {
        fail("its submit ring cursor is impossible");
    }
    const uint64_t start = submit_.position;
    vw_record header;
    for (; most != 0 && failure_ == nullptr; --most) {
        const vw_peek found = vw_ring_peek(&submit_, &header);
        if (found != VW_PEEK_RECORD) {
            if (found == VW_PEEK_CORRUPT) {
                fail("a record on its submit ring has an impossible size");
            }
            break;
        }
        take_submission(header, reinterpret_cast<const uint8_t *>(vw_ring_at(&submit_, submit_.position)));
        vw_ring_consume(&submit_, &header);
    }
    if (submit_.position == start) {
        return false;
    }
    vw_ring_release(&submit_);
    return true;
}

void Client::take_submission(const vw_record &header, const uint8_t *record) {
    if (header.type == VW_SUBMIT_SEND) {
        count_send();
        take_send(header, record);
    } else if (header.type == VW_SUBMIT_RECV || header.type == VW_SUBMIT_SRQ_RECV) {
        take_receive(header, record);
    } else if (header.type == VW_SUBMIT_FAIL_QP && header.size == sizeof(vw_fail_qp)) {
        vw_fail_qp request;
        std::memcpy(&request, record, sizeof(request));
        if (QueuePair *overrun = find_qp(request.qpn)) {
            overrun->fail_later("its completion queue overran");
        } else if (nic::Connection *on_device = offload_ ? offload_->find(request.qpn) : nullptr) {
            on_device->fail(IBV_WC_LOC_QP_OP_ERR, "its completion queue overran", IBV_EVENT_QP_FATAL);
        }
    } else {
        fail("a record on its submit ring has an unknown type");
    }
}

void Client::take_send(const vw_record &header, const uint8_t *record) {
    if (header.size < sizeof(vw_send) || header.size > kLargestSendRecord) {
        fail("a send request has an impossible size");
        return;
    }
    uint32_t qpn;
    std::memcpy(&qpn, record + offsetof(vw_send, qpn), sizeof(qpn));
    QueuePair *sender = find_qp(qpn);
    nic::Connection *on_device = sender == nullptr && offload_ ? offload_->find(qpn) : nullptr;
    if (sender == nullptr && on_device == nullptr) {
        return; // a thread posted while another destroyed it
    }
    const size_t route_bytes = sender != nullptr && sender->datagram() ? sizeof(Route) : 0;
    const uint16_t bytes = RequestPool::round_up(offsetof(SendRequest, wr) + header.size + route_bytes);
    auto *request = static_cast<SendRequest *>(allocate(bytes));
    if (request == nullptr) {
        return;
    }
    std::memcpy(reinterpret_cast<uint8_t *>(request) + offsetof(SendRequest, wr), record, header.size);
    request->wr.header = header;
    request->allocated = bytes;
    request->status = IBV_WC_SUCCESS;
    if (!well_formed(*request)) {
        free_request(request);
        fail("a send request is malformed");
        return;
    }
    if (on_device != nullptr) {
        on_device->post(request);
        return;
    }
    if (sender->datagram()) {
        // Copied now, since the application may destroy the handle once it has posted.
        auto handle = address_handles_.find(request->wr.to.datagram.ah);
        const bool usable = handle != address_handles_.end() && handle->second.pd == sender->spec.pd;
        new (&request->route()) Route(usable ? handle->second.route : Route{});
        request->status = usable ? IBV_WC_SUCCESS : IBV_WC_LOC_QP_OP_ERR;
    }
    sender->requester.post(request);
}

void Client::take_receive(const vw_record &header, const uint8_t *record) {
    vw_recv wr{};
    if (header.size >= sizeof(wr)) {
        std::memcpy(&wr, record, sizeof(wr));
    }
    const size_t sge_bytes = wr.sge_count * sizeof(vw_sge);
    if (wr.sge_count > VW_MAX_SGE || header.size != sizeof(wr) + sge_bytes) {
        fail("a receive request is malformed");
        return;
    }
    const uint16_t bytes = RequestPool::round_up(sizeof(ReceiveRequest) + sge_bytes);
    auto *request = static_cast<ReceiveRequest *>(allocate(bytes));
    if (request == nullptr) {
        return;
    }
    *request = {nullptr, wr.wr_id, wr.sge_count, bytes};
    std::memcpy(request + 1, record + sizeof(wr), sge_bytes);

    if (header.type == VW_SUBMIT_RECV) {
        if (QueuePair *receiver = find_qp(wr.queue)) {
            receiver->responder.post(request);
            return;
        }
    } else if (auto place = srqs_.find(wr.queue); place != srqs_.end()) {
        if (place->second.requests.size() < place->second.spec.max_wr) {
            place->second.requests.push(request);
            return;
        }
        fail("it posted more receives than its shared receive queue holds");
    }
    if (offload_) {
        offload_->post(*request, wr.queue, header.type == VW_SUBMIT_SRQ_RECV);
    }
    free_request(request);
}

QueuePair *Client::find_qp(uint32_t qpn) {
    if (recent_qp_ == nullptr || recent_qp_->spec.qpn != qpn) {
        auto place = qps_.find(qpn);
        recent_qp_ = place == qps_.end() ? nullptr : place->second.get();
    }
    return recent_qp_;
}

void *Client::allocate(size_t bytes) {
    size_t &held = endpoint.tenant.held_bytes;
    void *block = held < limits::kTenantFatalBytes ? shard.pool().take(bytes) : nullptr;
    if (block == nullptr) {
        fail("there is no memory left for its tenant's work requests");
        return nullptr;
    }
    held += bytes;
    return block;
}

void Client::release(void *block, size_t bytes) {
    endpoint.tenant.held_bytes -= bytes;
    shard.pool().give(block, bytes);
}

} // namespace verbway
