// What the two ends of one connection tell each other about its use. Each grants the other a window for requests and
// another for datagrams, and keeps its own READs' responses within the same amount. It does no I/O.
#pragma once

#include <optional>

#include "engine/link/frame.h"
#include "engine/link/path_window.h"

namespace verbway::link {

class Credit {
public:
    // What a frame from the peer has changed.
    struct News {
        std::array<uint64_t, kCountedKinds> arrived; // bytes of ours
        bool ends_round_trip;
    };

    void note_received(const vw_packet &packet) {
        if (vw_is_request(packet.type)) {
            received_[counted_kind(packet)] += frame_bytes(packet.payload_bytes);
        }
    }
    void note_read(size_t bytes) { read_bytes_ += bytes; }
    News take(Nanoseconds now, const CreditFrame &frame);
    // One is sent early if it has company, which saves a segment. `is_asked_for` makes one due in any case.
    std::optional<CreditFrame> frame_due(Nanoseconds now, bool has_company, bool is_asked_for);
    // When another round trip may begin; kNever during one.
    [[nodiscard]] Nanoseconds next_round_trip() const;
    // Whether the peer has answered a ping that followed all that was sent.
    [[nodiscard]] bool is_confirmed() const { return !awaits_pong_ && !has_sent_since_ping_; }
    void note_sent() { has_sent_since_ping_ = true; }

    PathWindow inbound;
    bool is_withheld = false; // what arrives meanwhile frees none of the peer's window
    uint32_t peer_window = PathWindow::kFirstBytes;
    uint32_t peer_distance_bytes = 0;

private:
    std::array<uint64_t, kCountedKinds> received_{};
    std::array<uint64_t, kCountedKinds> reported_{};
    std::array<uint64_t, kCountedKinds> peer_received_{};
    uint64_t read_bytes_ = 0;
    uint64_t reported_read_bytes_ = 0;
    uint32_t granted_ = PathWindow::kFirstBytes;
    Nanoseconds pinged_at_ = 0;
    uint64_t round_trips_ = 0;
    bool awaits_pong_ = false;
    bool has_sent_since_ping_ = false;
    bool owes_pong_ = false;
};

} // namespace verbway::link
