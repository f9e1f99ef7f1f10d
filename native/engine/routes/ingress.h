// The one check of each packet that a library writes: it must fit a route that the router gave, and it is stamped with
// that route's ends and charged.
#pragma once

#include "engine/routes/switch.h"

namespace verbway {

class Ingress final : public PacketSink {
public:
    Ingress(Loop &loop, Switch &forwarding, Client &client) : loop_(loop), switch_(forwarding), client_(client) {
        client.port.attach(*this);
    }

    Taken take(vw_lane lane, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter) override;
    void finish(vw_lane lane) override;

    PacketSink *device = nullptr; // takes the packets of QPs that have no route

private:
    Taken take_request(Route &route, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter);
    Taken take_answer(Route &route, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter);
    Taken take_datagram(Route &route, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter);
    void charge(Route &route, uint32_t psn, bool is_counted, const qos::Usage &cost, qos::Usage &usage);

    Loop &loop_;
    Switch &switch_;
    Client &client_;
};

// The text for a vw_failure that a library reports.
const char *describe_failure(uint8_t code);

} // namespace verbway
