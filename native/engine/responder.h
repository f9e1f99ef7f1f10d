// The receiving half of a queue pair. It accepts requests in order, and answers each only once the
// bytes are in application memory: packets from served_ to expected_ wait for the library.
#pragma once

#include "engine/client.h"

namespace verbway {

class Responder {
public:
    Responder(QueuePair &qp, Client &client) : qp_(qp), client_(client) {}

    // Takes ownership.
    void post(ReceiveRequest *request);
    void on_request(const Packet &packet, const uint8_t *payload);
    void on_datagram(const Packet &packet, const uint8_t *payload);

    // What the library did.
    void on_served(uint32_t psn);
    void on_fetched(const Expected &expected, const uint8_t *bytes);
    void on_store_fault();
    // At the end of a round, so that one acknowledgement covers a batch.
    void send_deferred();
    // Before the QP stops: its library will still deliver what was accepted.
    void acknowledge_accepted();

    void start_at(uint32_t psn) { served_ = expected_ = psn; }
    void flush();
    void reset();
    [[nodiscard]] uint32_t next_psn() const { return expected_; }

private:
    // Why a request was not carried out. It fits two registers: read back from the stack, it would
    // wait for the stores to the work ring before it.
    struct Verdict {
        Verdict(Nak code = {}, const char *why = nullptr, ibv_wc_status status = IBV_WC_SUCCESS)
            : nak(code), receive_status(status), reason(why) {}
        Nak nak;                      // none when accepted
        ibv_wc_status receive_status; // for the receive request, if it is at fault
        const char *reason;
        explicit operator bool() const { return nak != Nak{}; }
    };
    struct AtomicResult {
        uint32_t psn;
        bool valid;
        uint64_t value;
    };

    // Carrying out requests (responder_requests.cpp).
    Verdict execute(const Packet &packet, const uint8_t *payload);
    [[nodiscard]] bool continues_message(const Packet &packet) const;
    Verdict take_send(const Packet &packet, const uint8_t *payload);
    Verdict take_write(const Packet &packet, const uint8_t *payload);
    Verdict take_read(const Packet &packet, Expected::Use use);
    Verdict take_atomic(const Packet &packet, const uint8_t *payload);
    Verdict find_target(const Packet &packet, uint32_t access, uint32_t length, Piece &piece);
    Verdict scatter(const uint8_t *bytes, uint32_t offset, uint32_t length, uint32_t message_bytes, bool &staged);
    bool claim_receive();
    void complete_receive(const Packet &packet, uint32_t length);
    void answer(const Expected &expected, const uint8_t *bytes);

    // Sequencing and refusals (responder.cpp).
    void on_duplicate(const Packet &packet);
    bool repeat_atomic(uint32_t psn);
    void on_unreliable(const Packet &packet, const uint8_t *payload);
    void accept(uint32_t psn, bool staged);
    void count_received(uint32_t bytes);
    void send_nak(Nak nak, uint32_t psn);
    void refuse(Verdict verdict);
    void end_receive(ibv_wc_status status);
    void stop();

    QueuePair &qp_;
    Client &client_;
    RequestQueue<ReceiveRequest> queue_;
    ReceiveRequest *receive_ = nullptr; // claimed by the message in progress

    uint32_t served_ = 0;
    uint32_t expected_ = 0;
    uint32_t pending_ = 0;        // marks and fetches that the library has not served
    uint32_t message_offset_ = 0; // of the next chunk; 0 between messages
    PacketType message_type_{};

    Verdict refusal_; // for packet expected_, to send when the earlier ones are served
    Nak reported_{};  // sent for packet expected_; later packets are dropped in silence
    bool ack_due_ = false;
    bool resume_due_ = false; // a receive came after an RNR NAK
    bool established_ = false;
    std::array<AtomicResult, VW_MAX_READS_IN_FLIGHT> atomic_results_{};
};

} // namespace verbway
