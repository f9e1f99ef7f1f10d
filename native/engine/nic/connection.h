// An RC or UC queue pair whose requests go to a real one. The router makes the real QP's state changes, off this
// thread, and says when they begin and end.
//
// Flushing is done here, once the router has halted the real QP: devices differ in what they flush, and a QP that is
// halted because its peer has gone must look healthy until it next sends, as it would on a fabric.
#pragma once

#include "engine/client.h"
#include "engine/nic/poller.h"
#include "engine/nic/shared_queue.h"

namespace verbway::nic {

struct ConnectionSpec {
    QpSpec qp;
    uint32_t real_send_depth = 0;
    uint32_t max_send_sge = 0;
    uint32_t max_recv_sge = 0;
    uint32_t max_inline = 0;
    uint32_t max_message_bytes = 0;
};

class Connection final : private Sender {
public:
    Connection(Client &client, const ConnectionSpec &spec, Qp real, Poller &poller, SharedQueue *shared,
               uint32_t &incarnations);
    Connection(const Connection &) = delete;
    Connection &operator=(const Connection &) = delete;
    ~Connection();

    // States, receives and flushing (connection.cpp).
    // A move to RESET needs a halted real QP.
    void set_state(uint32_t state, bool notify_drained);
    // The router is about to move the real QP to ERR; and then has.
    void begin_halt() { wire_ = wire_ == Wire::kLive ? Wire::kHalting : wire_; }
    void finish_halt();
    // Moves to ERR and asks the router to halt the real QP. `reason` is a literal.
    void fail(ibv_wc_status status, const char *reason, std::optional<uint32_t> event = std::nullopt);
    [[nodiscard]] QpStatus status() const;
    void post(const ReceiveRequest &request);
    void on_completion(const ibv_wc &completion);

    // Takes ownership (connection_sends.cpp).
    void post(SendRequest *request);

    Poller &poller;

private:
    enum class Wire : uint8_t { kLive, kHalting, kHalted };
    // One request on the device: a whole operation, or a part of a long WRITE or READ.
    struct Piece {
        uint32_t bytes;
        bool last;
    };
    struct Batch;

    void enter_error();
    void flush();
    void discard();
    void on_received(const ibv_wc &completion, uint64_t wr_id);
    void flush_receive(uint64_t wr_id);

    qos::Outcome serve(const qos::Grant &grant, qos::Usage &usage) override;
    [[nodiscard]] uint8_t check(SendRequest &request) const;
    [[nodiscard]] bool can_start() const;
    void add_piece(Batch &batch, uint32_t allowance);
    void submit(Batch &batch, qos::Usage &usage);
    void on_sent(const ibv_wc &completion, uint32_t sequence);
    void finish_piece();
    void retire(ibv_wc_status status);
    void lose_sends();
    void after_progress();

    Client &client_;
    const ConnectionSpec spec_;
    const Qp real_;
    SharedQueue *const shared_;
    uint32_t &incarnations_;
    uint32_t incarnation_;
    uint32_t state_ = IBV_QPS_RESET;
    Wire wire_ = Wire::kLive;
    bool notify_drained_ = false;

    qos::Flow flow_;
    RequestQueue<SendRequest> sends_;
    SendRequest *next_ = nullptr; // the first with bytes that the device has not been given
    uint32_t next_offset_ = 0;
    uint32_t retired_ = 0;
    Fifo<Piece> pieces_;
    uint32_t first_piece_ = 0; // the sequence number of pieces_.front()
    uint64_t bytes_in_flight_ = 0;

    Fifo<uint64_t> receives_;
    uint64_t bytes_sent_ = 0;
    uint64_t bytes_received_ = 0;
};

} // namespace verbway::nic
