// One tenant's link to one tenant on another host. The router makes the TCP connection, and
// another whenever it breaks. What a break loses, the queue pairs send again.
#pragma once

#include <optional>

#include "engine/base/carrier.h"
#include "engine/link/backlog.h"
#include "engine/link/frame_reader.h"

namespace verbway::link {

class TcpLink final : public Carrier, public Task, private Waiter {
public:
    TcpLink(Loop &loop, FrameSink &sink, LinkId id, TenantId tenant)
        : Carrier(loop), sink_(sink), id_(id), tenant_(tenant) {}
    TcpLink(const TcpLink &) = delete;
    TcpLink &operator=(const TcpLink &) = delete;
    ~TcpLink() override;

    // Takes over a connected socket, in place of any earlier one. The side that dialled stays
    // silent until it is greeted, because until then the other router is reading its ticket.
    void connect(int fd, bool dialled, uint8_t dscp);
    void set_dscp(uint8_t dscp) const;

    [[nodiscard]] bool connected() const override { return fd_ >= 0; }
    void send(const Frame &frame, const uint8_t *payload) override;
    void on_ready(uint32_t events) override;
    void on_turn() override;

private:
    [[nodiscard]] bool writable() const { return !silent_ && !socket_full_ && error_ == 0; }
    Room room(const vw_packet &packet) override;
    bool is_ample() override;
    void on_room() override { request_turn(); }
    void accept(size_t bytes);
    void send_directly(const Frame &frame, const uint8_t *payload);
    size_t written(ssize_t result, size_t wanted);
    void flush();
    void read();
    void request_turn();
    void update_interest();
    void fail(std::string reason);
    void disconnect();

    FrameSink &sink_;
    const LinkId id_;
    const TenantId tenant_;
    int fd_ = -1;
    int error_ = 0; // from within `send`, which must not call back into the engine
    std::optional<FrameReader> reader_;
    Backlog backlog_;
    Nanoseconds greeting_due_ = 0;
    Nanoseconds requested_at_ = 0;
    Nanoseconds hold_until_ = 0;
    uint64_t sent_bytes_ = 0; // since Exit was last told
    uint32_t interest_ = 0;
    bool silent_ = false;
    bool socket_full_ = false;
    bool corked_ = false;
    bool turn_requested_ = false;
};

} // namespace verbway::link
