// How links, and other parts with descriptors of their own, plug into an engine thread.
// Everything here is called on that thread only.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/list.h"
#include "engine/packet.h"
#include "engine/timers.h"

namespace verbway {

// Carries packets in order to one other engine. It may lose some, when a connection breaks or a
// hard limit is reached: queue pairs resend, drop duplicates and run atomics once.
class Channel {
public:
    virtual ~Channel() = default;
    // Copies the packet and its payload. Never blocks and never calls back into the engine.
    virtual void send(const Packet &packet, const uint8_t *payload) = 0;
    // While true, queue pairs start no new requests here, and their retry timers run only if they
    // have packets unanswered. Responses, and chunks that were already asked of the client, still
    // come. So that a dead host ends in retry-exceeded, a channel that has no connection must not
    // stay congested. The engine asks again after every round.
    [[nodiscard]] virtual bool congested() const = 0;
};

// Something that needs the thread's time.
class Task {
public:
    virtual ~Task() = default;
    // Its descriptor has these epoll events.
    virtual void on_ready(uint32_t /*events*/) {}
    // At the end of a round in which it called Loop::defer (the time to flush), or its time came.
    virtual void on_turn() {}

private:
    friend class Shard;
    struct Alarm final : Timer {
        explicit Alarm(Task &owner) : task(owner) {}
        void on_timer() override { task.on_turn(); }
        Task &task;
    };
    Alarm alarm_{*this};
    ListNode<Task> turn_{this};
};

struct Event {
    enum class Kind : uint8_t { kQpError, kClientFailed, kLinkDown };
    Kind kind;
    uint32_t subject; // client or link
    uint32_t qpn;
    uint32_t status;
    std::string reason;
};

// What an engine thread offers its channels and tasks.
class Loop {
public:
    virtual ~Loop() = default;
    // The time at the start of this round.
    [[nodiscard]] virtual Nanoseconds now() const = 0;
    // Adds or changes level-triggered epoll interest. False, with errno, on failure.
    virtual bool watch(int fd, uint32_t events, Task &task) = 0;
    virtual void unwatch(int fd) = 0;
    // One on_turn at the end of this round; from within on_turn, of the next, with no sleep between.
    virtual void defer(Task &task) = 0;
    // One on_turn at or after `when`. Replaces the task's earlier time.
    virtual void defer_until(Task &task, Nanoseconds when) = 0;
    // Drops its turns and undelivered events. Call it before the task is destroyed.
    virtual void forget(Task &task) = 0;

    // Hands over a packet from another host, for a queue pair of the local `tenant` only.
    // The payload is used before this returns. It may call Channel::send.
    virtual void receive(TenantId tenant, const Packet &packet, const uint8_t *payload) = 0;
    // Makes `Route.link == id` use this channel; null removes it. Not from within the channel.
    virtual void set_link(LinkId id, std::unique_ptr<Channel> channel) = 0;
    [[nodiscard]] virtual Channel *link(LinkId id) = 0;
    // Packets may have been lost on this link: its queue pairs resend now, not at their timeout.
    virtual void resend(LinkId id) = 0;
    // Tells the router.
    virtual void report(Event event) = 0;
};

} // namespace verbway
