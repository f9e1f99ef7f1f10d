// How packets travel between engines: over a link to another host, or to another thread of this one.
#pragma once

#include "engine/base/gate.h"

namespace verbway::qos {
class Meter;
}

namespace verbway {

// Sent between hosts as it is, little-endian. The receiving switch checks every field, so a link need only make sure
// that `payload_bytes` is at most VW_CHUNK_BYTES and that they are there.
struct Frame {
    vw_packet packet;
    EndpointKey source;
    EndpointKey destination;
};
static_assert(sizeof(Frame) == 64);

// Carries frames in order. It loses some only when its connection breaks, and then says so.
class Carrier : public Exit {
public:
    using Exit::Exit;
    [[nodiscard]] virtual bool connected() const = 0;
    // Copies the frame and its payload. Never blocks and never calls back. The switch's own notices need not
    // have been admitted.
    virtual void send(const Frame &frame, const uint8_t *payload) = 0;
    // What admits such a packet.
    virtual Exit &exit_for(const vw_packet & /*packet*/) { return *this; }
    // For a READ that has been sent.
    virtual void await_response(Gate::Claim & /*claim*/, const vw_packet & /*read*/) {}

protected:
    // Senders that have waited long enough may fill its queue to this.
    static constexpr uint64_t kFullBytes = 4U << 20;

    // Acknowledgements and refusals have room of their own beyond that.
    static Room room_behind(uint64_t queued, uint64_t crowded_bytes, const vw_packet &packet) {
        constexpr uint64_t kHeadroom = 1U << 20;
        if (packet.type == VW_ACK || packet.type == VW_NAK) {
            return queued < kFullBytes + kHeadroom ? Room::kFree : Room::kFull;
        }
        return queued < crowded_bytes ? Room::kFree : queued < kFullBytes ? Room::kCrowded : Room::kFull;
    }
};

// Where a link hands its frames.
class FrameSink {
public:
    // For a QP of the local `tenant` only.
    virtual void receive(TenantId tenant, LinkId link, const Frame &frame, const uint8_t *payload) = 0;
    // Null unless the tenant has an ingress cap.
    virtual qos::Meter *meter_of(TenantId /*tenant*/) { return nullptr; }
    // The link has lost its connection, or has a new one.
    virtual void link_changed(LinkId link, bool connected) = 0;

protected:
    ~FrameSink() = default;
};

} // namespace verbway
