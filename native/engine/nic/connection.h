// An RC or UC queue pair on the host's device. Its queues, its state and their flushing are the library's transport's;
// this passes its requests to the real QP and the completions back. The router makes the real QP's state changes, off
// this thread, and says when they begin and end.
#pragma once

#include "engine/nic/answer_order.h"
#include "engine/nic/poller.h"
#include "engine/nic/send_window.h"
#include "engine/nic/shared_queue.h"
#include "engine/routes/route.h"

namespace verbway::nic {

struct ConnectionSpec {
    uint32_t qpn = 0;
    uint32_t type = IBV_QPT_RC;
    uint32_t pd = 0;
    uint32_t srq = 0;
    uint32_t real_send_depth = 0;
    uint32_t max_recv_wr = 0;
    uint32_t max_send_sge = 0;
    uint32_t max_recv_sge = 0;
    uint32_t max_inline = 0;
    uint32_t max_message_bytes = 0;
    bool reorders = false; // see AnswerOrder
    bool has_atomics = true;
};

// Requests of one QP that go to the device in one call.
struct Batch {
    static constexpr uint32_t kRequests = 32;
    std::array<ibv_send_wr, kRequests> requests;
    std::array<References, kRequests> references;
    uint32_t count = 0;
};

class Connection final : public CompletionSink {
public:
    Connection(Loop &loop, const qos::Scheduler &scheduler, DeviceShare &share, Client &client,
               const ConnectionSpec &spec, Qp real, Poller &poller, SharedQueue *shared, uint32_t &incarnations);
    Connection(const Connection &) = delete;
    Connection &operator=(const Connection &) = delete;
    ~Connection();

    // The router has moved the real QP to INIT, RTR or RTS.
    void set_state(uint32_t state) { state_ = state; }
    // The router is about to move the real QP to ERR; then has; and then has reset it.
    void begin_halt() { wire_ = wire_ == Wire::kLive ? Wire::kHalting : wire_; }
    void finish_halt();
    void reset(uint8_t epoch);
    // Passes on all that the device has completed. False if the port has no room for it.
    bool drain();
    // Asks the router to halt the real QP, once.
    void report(const char *reason);

    [[nodiscard]] uint8_t epoch() const { return epoch_; }
    // False if the device must not see it.
    bool add_request(Batch &batch, const vw_packet &packet, const uint8_t *payload, qos::Usage &usage);
    void submit(Batch &batch);
    bool post_receive(const vw_packet &packet, const uint8_t *payload);

    Poller &poller;

private:
    enum class Wire : uint8_t { kLive, kHalting, kHalted };

    struct Rejection {
        uint32_t psn;
        ibv_wc_status status;
    };

    void on_completion(const ibv_wc &completion) override;
    void on_drained() override;
    void on_sent(const ibv_wc &completion, uint32_t psn);
    void on_received(const ibv_wc &completion, uint64_t wr_id);
    void report_error(const ibv_wc &completion);
    bool refuse(const char *reason);
    bool reject(uint32_t psn, ibv_wc_status status);
    void fail_request(uint32_t psn, ibv_wc_status status, uint32_t vendor_error = 0);
    [[nodiscard]] vw_packet packet(uint8_t type) const;

    Loop &loop_;
    const qos::Scheduler &scheduler_;
    Client &client_;
    const ConnectionSpec spec_;
    const Qp real_;
    SharedQueue *const shared_;
    uint32_t &incarnations_;
    uint32_t incarnation_;
    uint8_t epoch_ = 0;
    Wire wire_ = Wire::kLive;
    bool reported_ = false;
    uint32_t state_ = IBV_QPS_RESET;
    SendWindow sends_;
    std::optional<Rejection> rejection_; // to report once the requests before it have completed
    AnswerOrder order_;
    std::deque<uint64_t> receives_; // their ids
};

} // namespace verbway::nic
