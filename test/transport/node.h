// One process's transport, with the least that can host it: plain memory, a clock that the test moves, and a way out
// for packets. A half gets a step only after it has asked for one, so a missing wake-up shows as a hang.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <deque>
#include <vector>

extern "C" {
#include "transport/answers.h"
#include "transport/datagram.h"
#include "transport/kept.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/states.h"
}

namespace verbway::test {

inline constexpr uint32_t kPd = 1;
inline constexpr uint32_t kKey = 0x1100;      // of all of a node's memory,
inline constexpr uint64_t kBase = 0x10000000; // which has this address
inline constexpr uint32_t kQkey = 0x1234;
inline constexpr uint32_t kChunk = VW_CHUNK_BYTES;
inline constexpr uint32_t kRemoteAccess = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t kAllAccess = kRemoteAccess | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
inline constexpr uint64_t kMs = 1'000'000;

struct Work {
    uint8_t opcode;
    uint32_t length = 0;
    uint32_t local = 0; // these two: offsets in a node's memory
    uint32_t remote = 0;
    uint32_t key = kKey;
    uint32_t immediate = 0;
    uint8_t flags = IBV_SEND_SIGNALED;
    uint32_t local_key = kKey;
    vw_operands operands{};
    vw_bind bind{};
    uint32_t address_handle = 0; // these two: for a datagram
    uint32_t remote_qpn = 0;
};

class Node;

// Requests have the ids 0, 1, 2... in each queue.
struct Qp : vw_qp {
    static constexpr uint32_t kDepth = 1024;

    Qp(Node &owner, uint32_t number, ibv_qp_type kind);
    // To RTS, with endless RNR retries.
    void connect(uint32_t peer_qpn, uint32_t psn = 0);
    void move_to(ibv_qp_state to);
    void post(const Work &work);
    void post_receive(uint32_t offset, uint32_t length, uint32_t key = kKey);
    [[nodiscard]] uint32_t outstanding() const { return requester.queue.posted - requester.queue.head; }

    Node &node;
    std::vector<vw_completion> sent;
    std::vector<vw_completion> received;
    std::vector<ibv_event_type> events;
    vw_failure failure = VW_NO_FAILURE;
    uint64_t timer_at = UINT64_MAX;
    bool requester_awake = false;
    bool responder_awake = false;

private:
    std::vector<uint8_t> send_entries_;
    std::vector<uint8_t> receive_entries_;
};

class Node {
public:
    // Its memory is one region, filled with a pattern that `seed` chooses.
    Node(const uint64_t &clock, size_t bytes, uint64_t seed);
    Node(const Node &) = delete;
    Node &operator=(const Node &) = delete;
    virtual ~Node();

    Qp &add_qp(uint32_t qpn, ibv_qp_type type = IBV_QPT_RC) { return qps.emplace_back(*this, qpn, type); }
    vw_key &add_region(uint32_t key, uint32_t offset, size_t length, uint32_t access, uint32_t pd = kPd);
    vw_key &add_window(uint32_t key, ibv_mw_type type);
    [[nodiscard]] uint64_t word_at(size_t offset) const;

    // A datagram's payload starts with its envelope.
    void take(const vw_packet &packet, const uint8_t *payload);
    // Runs the timers that are due, and sends what there is room for.
    void work();

    // As vw_host_reserve and vw_host_send.
    virtual uint8_t *reserve(const vw_packet &packet) = 0;
    virtual bool send(const vw_packet &packet, uint8_t *payload) = 0;

    const uint64_t &now;
    std::vector<uint8_t> memory;
    vw_counters counters{};
    std::array<uint64_t, VW_LAST_WRITES> last_writes{};
    vw_transport transport{};
    std::deque<vw_key> keys;
    std::deque<Qp> qps;
};

bool same_bytes(const Node &left, size_t left_offset, const Node &right, size_t right_offset, size_t length);
// Whether there are `count`, all successful and in the order of posting.
bool all_succeeded(const std::vector<vw_completion> &completions, size_t count);

} // namespace verbway::test
