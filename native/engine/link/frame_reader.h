// Cuts a byte stream from another host into packets, in place. It does no I/O.
#pragma once

#include <cstring>
#include <memory>
#include <span>

#include "engine/link/frame.h"

namespace verbway::link {

class FrameReader {
public:
    // Small enough to stay in the CPU's cache between the read and the delivery.
    static constexpr size_t kWindowBytes = 3 * kMaxFrameBytes;

    [[nodiscard]] bool greeted() const { return greeted_; }
    [[nodiscard]] bool paused() const { return paused_; }

    // Where the next bytes go; never empty unless it is paused. Past the window it only completes the frame in hand,
    // so a payload is never moved.
    std::span<uint8_t> space() {
        const size_t end = std::max(kWindowBytes, start_ + awaited_ + sizeof(Frame));
        return {buffer_.get() + end_, end - end_};
    }

    // Takes `bytes` that were put in `space()`, and calls `deliver(frame, payload)` for each whole
    // frame. If that returns false the reader is paused, and the next call, with no bytes, offers the frame again.
    // Returns null, or what is wrong with the stream, which is then of no further use.
    template <typename Deliver> const char *accept(size_t bytes, Deliver &&deliver) {
        end_ += bytes;
        if (!greeted_) {
            if (end_ < kGreeting.size()) {
                return nullptr;
            }
            if (std::memcmp(buffer_.get(), kGreeting.data(), kGreeting.size()) != 0) {
                return "the peer does not speak this version of the link protocol";
            }
            greeted_ = true;
            start_ = kGreeting.size();
        }
        while (end_ - start_ >= sizeof(Frame)) {
            Frame frame;
            std::memcpy(&frame, buffer_.get() + start_, sizeof frame);
            const vw_packet &packet = frame.packet;
            if (packet.payload_bytes > VW_CHUNK_BYTES && stripe_of(packet) == 0) {
                return "the peer sent a frame that is too long";
            }
            if (!is_frame_type(packet.type)) {
                return "the peer sent a frame of an unknown type";
            }
            const size_t length = frame_bytes(stripe_of(packet) != 0 ? 0 : packet.payload_bytes);
            if (end_ - start_ < length) {
                awaited_ = length;
                if (start_ >= kWindowBytes) {
                    rewind();
                }
                return nullptr;
            }
            paused_ = !deliver(frame, buffer_.get() + start_ + sizeof frame);
            if (paused_) {
                return nullptr;
            }
            start_ += length;
        }
        awaited_ = 0;
        rewind();
        return nullptr;
    }

private:
    // At most a header is left when this is called.
    void rewind() {
        std::memmove(buffer_.get(), buffer_.get() + start_, end_ - start_);
        end_ -= start_;
        start_ = 0;
    }

    static constexpr size_t kBufferBytes = kWindowBytes + kMaxFrameBytes + sizeof(Frame);

    std::unique_ptr<uint8_t[]> buffer_ = std::make_unique_for_overwrite<uint8_t[]>(kBufferBytes);
    size_t start_ = 0;   // of the first frame not yet delivered
    size_t end_ = 0;     // of the bytes received
    size_t awaited_ = 0; // that frame's length, once its header is here
    bool greeted_ = false;
    bool paused_ = false;
};

} // namespace verbway::link
