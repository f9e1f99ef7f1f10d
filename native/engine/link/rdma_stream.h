// A link's bytes on a real RC QP. Each end has an outgoing and an incoming ring of equal size, and a piece of the
// stream is one WRITE from the one to the same place in the peer's other. Its immediate gives its length and returns
// room. Pieces start on cells, and there is a receive for each cell, so the QP never waits for one.
#pragma once

#include "engine/link/stream.h"
#include "engine/nic/cq_task.h"

namespace verbway::link {

// The router has connected the QP and posted its receives. Both regions start at address 0, with the outgoing ring.
struct RdmaChannel {
    static constexpr uint32_t kCellBytes = 2048;
    static constexpr uint32_t kCells = 1024;
    static constexpr uint32_t kRingBytes = kCells * kCellBytes;
    static constexpr uint32_t kSends = 256;
    // A piece with no bytes returns a quarter of the ring or more, so four at most are under way.
    static constexpr uint32_t kReceives = kCells + 4;

    nic::Qp qp;
    nic::Cq cq;
    std::shared_ptr<uint8_t> memory;
    uint32_t lkey = 0;
    uint32_t peer_rkey = 0;
    uint32_t max_inline = 0;
};

class RdmaStream final : public Stream, private nic::CqTask {
public:
    RdmaStream(Loop &loop, const RdmaChannel &channel, Descriptor socket);

    void start(Owner &owner) override { owner_ = &owner; }
    size_t write(ConstBytes head, ConstBytes body, bool more) override;
    void push() override;
    size_t read(std::span<uint8_t> into) override;
    void set_reading(bool is_reading) override;
    [[nodiscard]] size_t unacknowledged() const override { return unacknowledged_; }

private:
    // A QP hears nothing of a peer that has gone. So the link's TCP connection stays open, silent, and its end is the
    // stream's; and an idle stream tries the fabric now and then.
    class Lifeline final : private verbway::Task {
    public:
        Lifeline(Loop &loop, RdmaStream &stream, Descriptor socket);
        Lifeline(const Lifeline &) = delete;
        Lifeline &operator=(const Lifeline &) = delete;
        ~Lifeline() override;

    private:
        void on_ready(uint32_t events) override;
        void on_turn() override;

        Loop &loop_;
        RdmaStream &stream_;
        Descriptor socket_;
    };

    bool poll() override;
    void take_piece(uint32_t immediate);
    void post_receives(uint32_t count);
    void post_piece(uint32_t length);
    void post(ibv_send_wr &request);
    void check_pulse();
    void end(std::string reason);
    [[nodiscard]] uint64_t room() const { return peer_freed_ + RdmaChannel::kRingBytes - written_; }

    const RdmaChannel channel_;
    Owner *owner_ = nullptr;

    // Positions count bytes since the start, with the unused ends of cells.
    uint64_t written_ = 0;
    uint64_t posted_ = 0;
    uint64_t peer_freed_ = 0;
    size_t unacknowledged_ = 0;
    uint32_t sends_ = 0; // on the device
    uint32_t silent_pulses_ = 0;
    bool owner_waits_ = false;
    bool is_reading_ = true;

    uint64_t arrived_ = 0;
    uint64_t read_ = 0;
    uint64_t returned_ = 0;
    uint32_t unread_of_piece_ = 0;
    std::array<uint32_t, RdmaChannel::kCells> lengths_{}; // of the pieces that start at each cell

    Lifeline lifeline_;
};

} // namespace verbway::link
