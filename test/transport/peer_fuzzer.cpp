// A hostile peer's packets, against a QP that has requests and receives posted. The peer may change and read only what
// it was given, and each request ends once.
#include <algorithm>
#include <cstring>

#include "fuzzing.h"
#include "wire.h"

namespace verbway::test {
namespace {

// The node's memory. Each zone lies between two gaps.
enum Zone : uint32_t { kWritable, kWindow, kReceives, kLanding, kReadable, kOtherPd, kOtherQp, kZones };
constexpr uint32_t kZoneBytes = kChunk + 8;
constexpr uint32_t kGapBytes = 64;
constexpr uint8_t kSecret = 0xee;
constexpr uint8_t kPublic = 0x52;

constexpr uint32_t start_of(uint32_t zone) {
    return kGapBytes + zone * (kZoneBytes + kGapBytes);
}

constexpr uint32_t key_of(uint32_t zone) {
    return 0x2000 + (zone << 8);
}

bool holds_only(const uint8_t *bytes, size_t length, uint8_t value) {
    return length == 0 || (bytes[0] == value && std::memcmp(bytes, bytes + 1, length - 1) == 0);
}

void bind_window(Node &node, Zone zone, uint32_t qpn) {
    node.add_window(key_of(zone), IBV_MW_TYPE_2);
    const vw_bind bind{kBase + start_of(zone), kZoneBytes, kKey, key_of(zone), IBV_ACCESS_REMOTE_WRITE, IBV_MW_TYPE_2};
    require(vw_keys_bind(&node.transport.keys, key_of(zone), &bind, {kPd, qpn, 0}), "a window is bound");
}

void lay_out(Node &node, uint32_t qpn) {
    std::memset(node.memory.data(), kSecret, node.memory.size());
    std::memset(&node.memory[start_of(kReadable)], kPublic, kZoneBytes);
    node.keys.front().access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
    node.add_region(key_of(kWritable), start_of(kWritable), kZoneBytes, kAllAccess & ~IBV_ACCESS_REMOTE_READ);
    node.add_region(key_of(kReadable), start_of(kReadable), kZoneBytes, IBV_ACCESS_REMOTE_READ);
    node.add_region(key_of(kOtherPd), start_of(kOtherPd), kZoneBytes, kAllAccess, kPd + 1);
    bind_window(node, kWindow, qpn);
    bind_window(node, kOtherQp, qpn + 1);
}

void post_any(FuzzedDataProvider &input, Qp &qp) {
    const uint32_t length = input.PickValueInArray({8U, 0U, 100U, kZoneBytes});
    qp.post_receive(start_of(kReceives) + kZoneBytes - length, length);
    const uint8_t opcode =
        qp.type != IBV_QPT_RC
            ? IBV_WR_SEND
            : input.PickValueInArray({IBV_WR_RDMA_READ, IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD});
    qp.post({opcode, length, start_of(vw_opcode_reads(opcode) ? kLanding : kReadable) + kZoneBytes - length});
}

void take_any(FuzzedDataProvider &input, Qp &qp) {
    vw_packet packet = any_packet(input);
    const auto zone = input.ConsumeIntegralInRange<uint32_t>(0, kZones - 1);
    const uint64_t start = kBase + start_of(zone);
    packet.flags &= ~(VW_BY_REFERENCE | VW_SERVED);
    packet.destination_qpn = qp.qpn;
    packet.psn = vw_is_request(packet.type)
                     ? near(input, {qp.responder.expected, qp.responder.expected, qp.responder.expected - 1})
                     : near(input, {qp.requester.acked, qp.requester.acked, qp.requester.highest_sent});
    packet.key = near(input, {key_of(zone), key_of(zone), key_of(zone), kKey, kQkey});
    packet.address = near(input, {start, start + kZoneBytes - packet.message_bytes});
    packet.immediate = near(input, {key_of(zone)});
    // A host passes on only what suits the QP's type, and only datagrams that are whole.
    const bool is_datagram = packet.type == VW_DATAGRAM;
    if (is_datagram == (qp.type == IBV_QPT_UD) && (!is_datagram || packet.payload_bytes == packet.message_bytes)) {
        const std::vector<uint8_t> payload(packet.payload_bytes + (is_datagram ? sizeof(vw_envelope) : 0), 0x11);
        qp.node.take(packet, payload.data());
    }
}

void check_output(WiredNode &node) {
    for (const Packet &packet : std::exchange(node.out, {})) {
        // Eight bytes may be what an atomic found.
        if (packet.header.type == VW_RESPONSE && packet.payload.size() != sizeof(uint64_t)) {
            require(holds_only(packet.payload.data(), packet.payload.size(), kPublic),
                    "a READ returns only its region");
        }
    }
}

void check_ended(const std::vector<vw_completion> &completions, uint32_t posted) {
    require(completions.size() == posted, "each request ends once");
    for (uint32_t id = 0; id < posted; ++id) {
        require(completions[id].wr_id == id, "requests end in order");
    }
}

void play(FuzzedDataProvider input) {
    uint64_t now = kMs;
    WiredNode node(now, start_of(kZones), 0);
    const ibv_qp_type type = input.PickValueInArray({IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD});
    lay_out(node, 1);
    // Most bad packets end the connection, so it is made again.
    while (input.remaining_bytes() != 0) {
        Qp &qp = node.add_qp(1, type);
        qp.connect(2);
        while (input.remaining_bytes() != 0 && qp.requester.queue.posted < Qp::kDepth) {
            const bool had_failed = qp.state == IBV_QPS_ERR;
            const auto choice = input.ConsumeIntegralInRange(0, 15);
            if (choice < 10) {
                take_any(input, qp);
            } else if (choice < 13) {
                post_any(input, qp);
            } else if (choice == 13) {
                now += input.ConsumeIntegral<uint8_t>() * kMs;
            } else if (choice == 14) {
                node.room = input.ConsumeIntegralInRange(0, 3);
            } else if (!had_failed) {
                qp.move_to(qp.state == IBV_QPS_RTS ? IBV_QPS_SQD : IBV_QPS_RTS);
            }
            node.work();
            check_output(node);
            if (had_failed) {
                break;
            }
        }
        qp.move_to(IBV_QPS_ERR);
        check_ended(qp.sent, qp.requester.queue.posted);
        check_ended(qp.received, qp.own_receives.queue.posted);
        node.qps.clear();
    }
    for (uint32_t zone = 0; zone <= kZones; ++zone) {
        const uint8_t *start = node.memory.data() + start_of(zone);
        require(holds_only(start - kGapBytes, kGapBytes, kSecret), "nothing changes between regions");
        require(zone < kReadable || zone == kZones ||
                    holds_only(start, kZoneBytes, zone == kReadable ? kPublic : kSecret),
                "a region that the peer may not write is unchanged");
    }
    require(vw_keys_at(&node.transport.keys, key_of(kOtherQp))->length != 0, "another QP's window stays bound");
}

} // namespace
} // namespace verbway::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    verbway::test::play(FuzzedDataProvider(data, size));
    return 0;
}
