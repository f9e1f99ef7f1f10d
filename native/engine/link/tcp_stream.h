// A link's bytes on a connected socket.
#pragma once

#include "engine/link/stream.h"

namespace verbway::link {

class TcpStream final : public Stream, private Task {
public:
    TcpStream(Loop &loop, Descriptor socket);
    TcpStream(const TcpStream &) = delete;
    TcpStream &operator=(const TcpStream &) = delete;
    ~TcpStream() override;

    void start(Owner &owner) override;
    size_t write(ConstBytes head, ConstBytes body, bool more) override;
    void push() override;
    size_t read(std::span<uint8_t> into) override;
    [[nodiscard]] size_t unacknowledged() const override;
    void set_reading(bool is_reading) override;
    void set_dscp(uint8_t dscp) override;

private:
    void on_ready(uint32_t events) override;
    void watch(bool for_room);
    void check(ssize_t result);
    void set_option(int level, int name, int value) const;

    Loop &loop_;
    Descriptor socket_;
    Owner *owner_ = nullptr;
    bool is_reading_ = true;
    bool awaits_room_ = false;
    bool corked_ = false;
};

} // namespace verbway::link
