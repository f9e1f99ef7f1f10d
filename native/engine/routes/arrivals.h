// Frames from other hosts that wait for room in one process's ring. They have crossed the network, so they are kept
// rather than refused, and their link goes on. Their senders are told to pause.
#pragma once

#include <deque>
#include <vector>

#include "engine/base/carrier.h"

namespace verbway {

struct Client;
struct Route;

struct Arrivals final : Waiter {
    // From this much, the QPs that send more are paused; they go on at half of it.
    static constexpr size_t kCrowdedBytes = size_t{2} << 20;

    struct Kept {
        Frame frame;
        std::vector<uint8_t> payload;
        LinkId link;
        uint8_t epoch; // of its route
    };

    Arrivals(Client &owner, List<Client> &due_clients) : node(&owner), due(due_clients) {}
    void on_room() override { due.push_back(node); }

    ListNode<Client> node;
    List<Client> &due;
    std::deque<Kept> frames;
    size_t bytes = 0;
    List<Route> paused; // whose peers have been told to pause
    bool has_paused_all = false;
};

} // namespace verbway
