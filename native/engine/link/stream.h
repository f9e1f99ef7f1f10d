// One connection of a link, as ordered and reliable bytes: TCP, real QPs, or TLS over either. It lives on an engine
// thread, never blocks, and is destroyed with whatever it has not sent.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "engine/base/loop.h"
#include "engine/base/system.h"

namespace verbway::link {

using ConstBytes = std::span<const uint8_t>;

class Stream {
public:
    // Called from the loop, never from within a call to the stream. Neither destroys it.
    class Owner {
    public:
        // In every round in which there are bytes to read, and once the stream has failed.
        virtual void on_readable() = 0;
        // Once after a `write` that took less than it was given.
        virtual void on_writable() = 0;

    protected:
        ~Owner() = default;
    };

    virtual ~Stream() = default;
    // Comes before all other calls.
    virtual void start(Owner &owner) = 0;
    // Copies as much of `head` and then `body` as there is room for, and says how much. With `more` it may hold bytes
    // back until a write without, or `push`.
    virtual size_t write(ConstBytes head, ConstBytes body, bool more) = 0;
    virtual void push() = 0;
    // 0 if there is nothing now. If it fills `into`, it is called again soon, with or without `on_readable`.
    virtual size_t read(std::span<uint8_t> into) = 0;
    // The bytes that it has taken, and that are not yet known to have reached the other host.
    [[nodiscard]] virtual size_t unacknowledged() const = 0;
    // While false, the owner does not read, and hears only of a failure. A link with stripes needs it.
    virtual void set_reading(bool /*is_reading*/) {}
    virtual void set_dscp(uint8_t /*dscp*/) {}

    // Why it is of no further use; empty until then. Any call can set it, and calls after that are harmless.
    [[nodiscard]] const std::string &failure() const { return failure_; }
    [[nodiscard]] bool failed() const { return !failure_.empty(); }

protected:
    void fail(std::string reason) {
        if (!failed()) {
            failure_ = std::move(reason);
        }
    }

private:
    std::string failure_;
};

// Makes a stream, on the link's thread, from the TCP connection that the routers have opened. It may throw a Refusal.
using StreamMaker = std::function<std::unique_ptr<Stream>(Loop &loop, Descriptor socket)>;

} // namespace verbway::link
