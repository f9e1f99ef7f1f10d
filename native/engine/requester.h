// The sending half of a queue pair: it starts requests, resends them, and completes them in order.
//
// Sequence numbers, oldest first:  acked_ <= sent_ <= started_ <= posted_.
// Packets from sent_ to started_ wait for the library to fetch their payload. Going back to resend
// lowers sent_ and started_, but not highest_sent_.
//
// On one thread a packet is delivered by a call, and an answer may come back within that call. So
// all state is up to date before a send, and no request is touched after it.
#pragma once

#include "engine/client.h"

namespace verbway {

inline bool psn_before(uint32_t left, uint32_t right) {
    return static_cast<int32_t>(left - right) < 0;
}

class Requester final : private Timer, private Sender {
public:
    Requester(QueuePair &qp, Client &client);

    // Takes ownership.
    void post(SendRequest *request);
    void wake();
    qos::Outcome serve(const qos::Grant &grant, qos::Usage &usage) override;
    // `bytes` is null after a fault.
    void on_fetched(SendRequest &request, uint32_t psn, const uint8_t *bytes);
    void on_answer(const Packet &packet, const uint8_t *payload);
    // The library could not store the response at this position of its work ring.
    void on_store_fault(uint64_t position);
    // Packets may have been lost.
    void resend();

    void start_at(uint32_t psn);
    void drain(bool notify);
    void flush();
    void reset();
    [[nodiscard]] bool busy() const { return queue_.front() != nullptr && queue_.front()->started; }
    [[nodiscard]] uint32_t next_psn() const { return posted_; }

private:
    // Starting requests (requester.cpp).
    void classify(SendRequest &request) const;
    qos::Outcome step(SendRequest &request, qos::Usage &usage);
    bool has_room(SendRequest &request, bool fetches);
    [[nodiscard]] bool window_open(const SendRequest &request) const;
    void run_local(SendRequest &request);
    void transmit(SendRequest &request, uint32_t psn, const uint8_t *bytes);
    void transmit_datagram(SendRequest &request, const uint8_t *bytes);
    static uint32_t chunk_offset(const SendRequest &request, uint32_t psn) {
        return (psn - request.first_psn) * limits::kChunkBytes;
    }
    static uint32_t chunk_length(const SendRequest &request, uint32_t psn) {
        return std::min(limits::kChunkBytes, request.length - chunk_offset(request, psn));
    }

    // Answers, timeouts and completions (requester_answers.cpp).
    bool acknowledge(uint32_t psn);
    void on_response(const Packet &packet, const uint8_t *payload);
    void on_nak(const Packet &packet);
    void on_timer() override;
    void on_progress();
    void restart_retry_timer();
    void pause(uint32_t psn, Nanoseconds duration);
    void go_back(uint32_t psn);
    void recover_loss();
    void complete(const SendRequest &request, ibv_wc_status status);
    void retire(ibv_wc_status status);
    void fail_first(ibv_wc_status status, const char *reason);
    void stop();

    QueuePair &qp_;
    Client &client_;
    qos::Flow flow_;
    RequestQueue<SendRequest> queue_;
    SendRequest *next_ = nullptr; // the request that holds packet started_
    uint64_t posted_bytes_ = 0;
    uint64_t responses_retired_until_ = 0; // on the work ring; later stores are the first request's
    uint32_t retired_ = 0;

    uint32_t acked_ = 0;
    uint32_t sent_ = 0;
    uint32_t highest_sent_ = 0;
    uint32_t started_ = 0;
    uint32_t posted_ = 0;

    Nanoseconds retry_at_ = kNever;
    Nanoseconds paused_until_ = 0; // 0 when not paused
    uint8_t retries_ = 0;
    uint8_t rnr_retries_ = 0;
    bool recovering_ = false; // went back for a loss, and has had no progress since
    bool notify_drained_ = false;
};

} // namespace verbway
