// A busy link's further connections, each of which carries whole chunks one way and is run by another engine thread.
// A chunk's header stays on the link's own connection and names the stripe, so the link keeps its order.
#pragma once

#include <list>

#include "engine/link/conduit.h"

namespace verbway::link {

using StripeId = uint32_t; // 1 to 2^31 - 1

class Stripes final : private Task {
public:
    static constexpr size_t kMostEachWay = 16;

    // `on_news` is called when a chunk that was awaited may have come, and when there is a failure.
    Stripes(Loop &loop, std::function<void()> on_news) : loop_(loop), on_news_(std::move(on_news)) {}
    Stripes(const Stripes &) = delete;
    Stripes &operator=(const Stripes &) = delete;
    ~Stripes() override { clear(); }

    // Throws a Refusal at the limit.
    void add(StripeId id, std::shared_ptr<Conduit> conduit);
    void clear();
    void set_dscp(uint8_t dscp);

    // Counts a chunk that is to be sent. True once when they come fast enough to be worth stripes.
    bool count_chunk();
    // Copies a chunk to a stripe. 0 if none has room.
    StripeId send(const uint8_t *chunk);
    // The next chunk of that stripe, or null until `on_news`.
    const uint8_t *peek(StripeId id);
    void pop(StripeId id);
    // What was sent on a stripe that has failed may never arrive, and then the link must start afresh.
    [[nodiscard]] const char *failure() const;
    // Closes the outgoing ones if they have long been unused. Call it only with nothing in flight.
    void retire_if_idle();

private:
    struct Stripe {
        Stripe(Loop &owner, StripeId name, std::shared_ptr<Conduit> shared)
            : loop(owner), id(name), conduit(std::move(shared)) {}
        Stripe(const Stripe &) = delete;
        Stripe &operator=(const Stripe &) = delete;
        ~Stripe();

        Loop &loop;
        StripeId id;
        std::shared_ptr<Conduit> conduit;
    };

    void on_ready(uint32_t events) override;
    void on_turn() override { on_news_(); }
    Conduit *incoming(StripeId id);

    Loop &loop_;
    std::function<void()> on_news_;
    std::list<Stripe> outgoing_; // the next to be used comes first
    std::list<Stripe> incoming_;
    Nanoseconds counting_since_ = 0;
    Nanoseconds used_at_ = 0;
    uint32_t chunks_ = 0;
    bool has_asked_ = false;
};

} // namespace verbway::link
