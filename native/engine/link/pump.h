// Runs a stripe's connection, encryption included, on a thread other than its link's.
#pragma once

#include <list>

#include "engine/link/conduit.h"

namespace verbway::link {

class Pump final : private Task, private Stream::Owner {
public:
    // Adds one to a thread's list. It removes itself when its connection or its link is done.
    static void start(std::list<Pump> &pumps, Loop &loop, std::unique_ptr<Stream> stream,
                      std::shared_ptr<Conduit> conduit);

    Pump(Loop &loop, std::unique_ptr<Stream> stream, std::shared_ptr<Conduit> conduit)
        : loop_(loop), stream_(std::move(stream)), conduit_(std::move(conduit)) {}
    ~Pump() override;

private:
    void on_ready(uint32_t events) override;
    void on_turn() override;
    void on_readable() override;
    void on_writable() override;
    void send();
    void receive();

    Loop &loop_;
    std::unique_ptr<Stream> stream_;
    std::shared_ptr<Conduit> conduit_;
    std::list<Pump> *pumps_ = nullptr;
    int dscp_ = -1;
    bool is_full_ = false;
    bool has_unread_ = true;
};

} // namespace verbway::link
