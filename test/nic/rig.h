// One QP of the engine's NIC path, between a library and a provider that the test plays.
#pragma once

#include <sys/mman.h>

#include "engine/nic/offload.h"

namespace verbway::nic {

inline constexpr uint32_t kQpn = 17;
inline constexpr uint32_t kKey = 0x1100;
inline constexpr uint32_t kSrq = 5;
inline constexpr uint32_t kDepth = 8;
inline constexpr uint64_t kBase = 0x10000000;
inline constexpr uint32_t kRegionBytes = 8 << 20;

class Rig final : public Loop {
public:
    explicit Rig(bool reorders = false, uint32_t srq = 0,
                 std::shared_ptr<qos::Network> network = std::make_shared<qos::Network>(), TenantId tenant_id = 1)
        : network_(std::move(network)), tenant(*this, tenant_id, scheduler) {
        current_ = this;
        context_.ops.post_send = post_send;
        context_.ops.post_recv = post_receive<ibv_qp>;
        context_.ops.post_srq_recv = post_receive<ibv_srq>;
        context_.ops.poll_cq = poll_cq;
        qp_.context = cq_.context = srq_.context = &context_;
        cq_.channel = &channel_;
        client.port.attach(offload);
        client.regions.add({kKey, 1, kRegionBytes, kBase, IBV_ACCESS_LOCAL_WRITE, nullptr, kKey});
        vw_ring_init(&inbound_, memory_.get() + VW_INBOUND_OFFSET, VW_INBOUND_BYTES, &client.port.shared.inbound);
        offload.add_shared_queue({kSrq, 1, 1, 1}, Srq(memory_, &srq_));
        offload.add_connection({kQpn, IBV_QPT_RC, 1, srq, kDepth, kDepth, 1, 1, 64, kRegionBytes, reorders},
                               Qp(memory_, &qp_), Cq(memory_, &cq_));
        connection().set_state(IBV_QPS_RTS);
    }

    Connection &connection() { return offload.connection(kQpn); }

    // The library's side.
    void send(uint8_t code = VW_DEVICE_SIGNALED, vw_sge sge = {kBase, 8, kKey}, uint8_t epoch = 0) {
        vw_packet packet{};
        packet.type = VW_SEND;
        packet.flags = VW_BY_REFERENCE;
        packet.code = code;
        packet.epoch = epoch;
        packet.psn = psn_++;
        packet.message_bytes = sge.length;
        take(VW_LANE_REQUESTS, packet, sge);
    }
    // False if the engine holds it back.
    bool offer_write(uint32_t bytes, Waiter &waiter) {
        current_ = this;
        vw_packet packet{};
        packet.type = VW_WRITE;
        packet.flags = VW_BY_REFERENCE;
        packet.psn = psn_;
        packet.message_bytes = bytes;
        const bool is_taken = take(VW_LANE_REQUESTS, packet, {kBase, bytes, kKey}, &waiter) == Taken::kDone;
        psn_ += is_taken ? 1 : 0;
        submit();
        return is_taken;
    }
    void receive(uint64_t id, uint32_t srq = 0) {
        vw_packet packet{};
        packet.type = VW_POST_RECEIVE;
        packet.address = id;
        packet.key = srq;
        take(VW_LANE_ANSWERS, packet, {kBase, 8, kKey});
    }
    void submit() { offload.finish(VW_LANE_REQUESTS); }
    std::vector<vw_packet> read() {
        std::vector<vw_packet> packets;
        for (vw_packet packet; vw_ring_peek(&inbound_, &packet) == VW_PEEK_PACKET;
             vw_ring_consume(&inbound_, &packet)) {
            packets.push_back(packet);
        }
        vw_ring_release(&inbound_);
        return packets;
    }

    // The device's side.
    void complete(uint64_t wr_id, ibv_wc_status status = IBV_WC_SUCCESS) {
        current_ = this;
        ibv_wc &completion = completions_.emplace_back();
        completion.wr_id = wr_id;
        completion.status = status;
        completion.qp_num = kQpn;
        connection().poller.drain();
    }

    void wait(Nanoseconds time) { timers_.run(now_ += time); }

    [[nodiscard]] Nanoseconds now() const override { return now_; }
    bool watch(int /*fd*/, uint32_t /*events*/, Task & /*task*/) override { return true; }
    void unwatch(int /*fd*/) override {}
    void defer(Task & /*task*/) override {}
    void defer_until(Task & /*task*/, Nanoseconds /*when*/) override {}
    void forget(Task & /*task*/) override {}
    Timers &timers() override { return timers_; }
    void report(Event /*event*/) override { ++reports; }

private:
    static std::shared_ptr<uint8_t> pages(size_t bytes) {
        void *start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        return {static_cast<uint8_t *>(start), [bytes](uint8_t *dying) { munmap(dying, bytes); }};
    }
    Taken take(vw_lane lane, vw_packet packet, vw_sge sge, Waiter *waiter = nullptr) {
        qos::Usage usage;
        packet.source_qpn = kQpn;
        packet.payload_bytes = sizeof(sge);
        return offload.take(lane, packet, reinterpret_cast<const uint8_t *>(&sge), usage, waiter);
    }
    static int post_send(ibv_qp * /*qp*/, ibv_send_wr *wr, ibv_send_wr ** /*refused*/) {
        for (; wr != nullptr; wr = wr->next) {
            current_->sends.push_back(*wr);
        }
        return 0;
    }
    template <typename Queue> static int post_receive(Queue * /*queue*/, ibv_recv_wr *wr, ibv_recv_wr ** /*refused*/) {
        current_->receives.push_back(wr->wr_id);
        return 0;
    }
    static int poll_cq(ibv_cq * /*cq*/, int /*most*/, ibv_wc *into) {
        std::ranges::copy(current_->completions_, into);
        return static_cast<int>(std::exchange(current_->completions_, {}).size());
    }

    static inline Rig *current_ = nullptr;
    Nanoseconds now_ = 1;
    Timers timers_;
    List<Port> active_;
    List<Client> behind_;
    std::shared_ptr<uint8_t> memory_ = pages(VW_PORT_BYTES);
    vw_ring inbound_{};
    uint32_t psn_ = 0;
    ibv_context context_{};
    ibv_comp_channel channel_{};
    ibv_cq cq_{};
    ibv_qp qp_{};
    ibv_srq srq_{};
    std::vector<ibv_wc> completions_;
    std::shared_ptr<qos::Network> network_;

public:
    qos::Scheduler scheduler;
    Tenant tenant;
    Endpoint endpoint{*this, tenant, 1, nullptr};
    Client client{*this, active_, behind_, endpoint, 1, true, {memory_, {}}};
    Offload offload{*this, scheduler, *network_, client};
    std::vector<ibv_send_wr> sends; // what the provider was handed
    std::vector<uint64_t> receives;
    unsigned reports = 0;
};

} // namespace verbway::nic
