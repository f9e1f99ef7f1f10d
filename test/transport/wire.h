// Two nodes whose packets the test carries. Like the switch, it keeps their order, and tells the requester of a loss.
#pragma once

#include <algorithm>
#include <functional>
#include <utility>

#include "node.h"

namespace verbway::test {

struct Packet {
    vw_packet header;
    std::vector<uint8_t> payload;
};

class WiredNode final : public Node {
public:
    using Node::Node;

    uint8_t *reserve(const vw_packet &packet) override {
        if (out.size() >= room) {
            return nullptr;
        }
        const size_t lead = packet.type == VW_DATAGRAM ? sizeof(vw_envelope) : 0;
        out.push_back({packet, {}});
        out.back().payload.reserve(lead + packet.payload_bytes + 1); // never null
        out.back().payload.resize(lead + packet.payload_bytes);
        return out.back().payload.data() + lead;
    }

    bool send(const vw_packet &packet, uint8_t * /*payload*/) override {
        if (packet.type == VW_VOID) {
            out.pop_back();
        }
        return packet.type != VW_DATAGRAM;
    }

    std::deque<Packet> out;
    size_t room = SIZE_MAX; // in packets
};

// Hands a QP what only a switch says.
inline void tell(Qp &qp, vw_nak code, uint32_t psn = 0, uint32_t immediate = 0) {
    vw_packet nak = vw_qp_packet(&qp, VW_NAK, psn);
    nak.code = code;
    nak.immediate = immediate;
    vw_requester_take(&qp, &nak, nullptr);
}

struct Wire {
    explicit Wire(ibv_qp_type type = IBV_QPT_RC, size_t bytes = size_t{8} * kChunk)
        : here(now, bytes, 1), there(now, bytes, 2), a(here.add_qp(1, type)), b(there.add_qp(2, type)) {
        a.connect(b.qpn);
        b.connect(a.qpn);
    }

    // Lets a node work, and carries what it has sent.
    void carry(WiredNode &from, size_t most = SIZE_MAX) {
        WiredNode &to = &from == &here ? there : here;
        for (from.work(); most != 0 && !from.out.empty(); from.out.pop_front(), --most) {
            const Packet &packet = from.out.front();
            seen.push_back(packet.header);
            if (!loses || !loses(packet.header)) {
                to.take(packet.header, packet.payload.data());
            } else if (reports_loss) {
                tell((vw_is_request(packet.header.type) ? from : to).qps.front(), VW_NAK_LOST);
            }
        }
    }

    // Until nothing moves, with the clock standing still.
    void settle() {
        for (size_t before = SIZE_MAX; before != seen.size();) {
            before = seen.size();
            carry(here);
            carry(there);
        }
    }

    void run_for(uint64_t time) {
        const uint64_t end = now + time;
        for (settle(); now < end; settle()) {
            now = std::min({end, a.timer_at, b.timer_at});
        }
    }

    void lose_once(uint8_t type, uint32_t psn) {
        loses = [type, psn, done = false](const vw_packet &packet) mutable {
            const bool hit = !done && packet.type == type && packet.psn == psn;
            done = done || hit;
            return hit;
        };
    }

    // The sequence numbers of those that were carried or lost.
    [[nodiscard]] std::vector<uint32_t> psns(uint8_t type) const {
        std::vector<uint32_t> found;
        for (const vw_packet &packet : seen) {
            if (packet.type == type) {
                found.push_back(packet.psn);
            }
        }
        return found;
    }

    uint64_t now = 1000 * kMs;
    WiredNode here;
    WiredNode there;
    Qp &a;
    Qp &b;
    std::function<bool(const vw_packet &)> loses;
    bool reports_loss = true;
    std::vector<vw_packet> seen;
};

} // namespace verbway::test
