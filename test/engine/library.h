// A stand-in for the container's library: the other side of a client's three rings.
#pragma once

#include <cstring>
#include <vector>

#include "engine/base/system.h"

namespace verbway::test {

inline constexpr uint32_t kPd = 1;
inline constexpr uint32_t kKey = 0x1234500;
inline constexpr uint32_t kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                                       IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
// Where its memory appears to be.
inline constexpr uint64_t kBase = 0x10000;

struct Send {
    uint32_t qpn;
    uint8_t opcode;
    uint32_t local = 0; // offsets in the two sides' memory
    uint32_t remote = 0;
    uint32_t length = 0;
    uint64_t wr_id = 0;
    uint64_t operand = 0;
    uint16_t flags = IBV_SEND_SIGNALED;
    uint32_t rkey = kKey;
};

class Library {
public:
    Library(uint8_t *rings, int doorbell, size_t bytes)
        : memory(bytes), shared_(*reinterpret_cast<vw_shared *>(rings)), doorbell_(doorbell) {
        vw_ring_init(&submit_, rings + VW_SUBMIT_OFFSET, VW_SUBMIT_BYTES, &shared_.submit);
        vw_ring_init(&work_, rings + VW_WORK_OFFSET, VW_WORK_BYTES, &shared_.work);
        vw_ring_init(&reply_, rings + VW_REPLY_OFFSET, VW_REPLY_BYTES, &shared_.reply);
    }

    RegionSpec region(bool direct) {
        const std::shared_ptr<uint8_t> bytes(std::shared_ptr<void>(), memory.data());
        return {kKey, kPd, kBase, memory.size(), kBase, kAllAccess, direct ? bytes : nullptr};
    }

    // `body` is all that follows the header.
    void submit(uint16_t type, uint16_t flags, const void *body, size_t bytes) {
        put(submit_, type, flags, body, bytes);
    }
    void reply(uint16_t type, uint16_t flags, const void *body, size_t bytes) { put(reply_, type, flags, body, bytes); }

    template <typename Record> void submit(uint16_t type, uint16_t flags, const Record &record) {
        submit(type, flags, reinterpret_cast<const uint8_t *>(&record) + sizeof(vw_record),
               sizeof(record) - sizeof(vw_record));
    }

    void post(const Send &send) {
        struct {
            vw_send wr;
            vw_sge sge;
        } record{{{}, send.wr_id, send.qpn, send.opcode, 1, 0, 0, send.rkey, {kBase + send.remote}, send.operand, 0},
                 {kBase + send.local, send.length, kKey}};
        submit(VW_SUBMIT_SEND, send.flags, record);
    }

    void post_datagram(uint32_t qpn, uint32_t ah, uint32_t to_qpn, uint32_t length) {
        struct {
            vw_send wr;
            vw_sge sge;
        } record{{{}, 0, qpn, IBV_WR_SEND, 1, 0, 0, 0, {}, 0, 0}, {kBase, length, kKey}};
        record.wr.to.datagram = {ah, to_qpn};
        submit(VW_SUBMIT_SEND, IBV_SEND_SIGNALED, record);
    }

    void post_receive(uint32_t qpn, uint32_t offset, uint32_t length, uint64_t wr_id = 0) {
        const struct {
            vw_recv wr;
            vw_sge sge;
        } record{{{}, wr_id, qpn, 1}, {kBase + offset, length, kKey}};
        submit(VW_SUBMIT_RECV, 0, record);
    }

    void enter_sandbox() { shared_.sandboxed.value = 1; }

    // Serves the work ring, unless the process is stopped.
    void serve() {
        vw_record header;
        if (stopped || !vw_ring_refresh_produced(&work_)) {
            return;
        }
        while (vw_ring_peek(&work_, &header) == VW_PEEK_RECORD && serve_record(vw_ring_at(&work_, work_.position))) {
            vw_ring_consume(&work_, &header);
        }
        vw_ring_release(&work_);
        vw_bell_ring(&shared_.engine_bell, doorbell_, VW_WAKE_CONSUMED);
    }

    uint64_t word(size_t offset) {
        uint64_t value;
        std::memcpy(&value, &memory[offset], sizeof(value));
        return value;
    }
    vw_shared &shared() { return shared_; }

    std::vector<uint8_t> memory;
    std::vector<vw_completion> completions;
    std::vector<uint32_t> events;
    bool stopped = false;
    uint64_t unmapped_from = UINT64_MAX; // access at this offset and beyond faults

private:
    // The engine must never ask for memory that is not registered.
    uint8_t *at(uint64_t address, uint64_t length) {
        if (address < kBase || length > memory.size() || address - kBase > memory.size() - length) {
            std::abort();
        }
        return address - kBase + length > unmapped_from ? nullptr : memory.data() + (address - kBase);
    }

    bool put(vw_ring &ring, uint16_t type, uint16_t flags, const void *body, size_t bytes) {
        const uint32_t size = vw_record_size(sizeof(vw_record) + bytes);
        auto *record = static_cast<vw_record *>(vw_ring_reserve(&ring, size));
        if (record == nullptr) {
            return false;
        }
        std::copy_n(static_cast<const uint8_t *>(body), bytes, reinterpret_cast<uint8_t *>(record + 1));
        vw_ring_commit(&ring, type, flags, size);
        vw_ring_publish(&ring);
        vw_bell_ring(&shared_.engine_bell, doorbell_, VW_WAKE_PRODUCED);
        return true;
    }

    bool answer(bool accessible, std::vector<uint8_t> &body) {
        body.resize(accessible ? body.size() : kReplyFields);
        return put(reply_, accessible ? VW_REPLY_DATA : VW_REPLY_FAULT, 0, body.data(), body.size());
    }

    bool fetch(const vw_fetch &request) {
        std::vector<uint8_t> body(kReplyFields);
        const auto *spans = reinterpret_cast<const vw_span *>(&request + 1);
        for (const vw_span &span : std::span(spans, request.span_count)) {
            const uint8_t *bytes = at(span.address, span.length);
            if (bytes == nullptr) {
                return answer(false, body);
            }
            body.insert(body.end(), bytes, bytes + span.length);
        }
        return answer(true, body);
    }

    bool store(const vw_store &request) {
        if (uint8_t *bytes = at(request.address, request.length)) {
            std::memcpy(bytes, &request + 1, request.length);
            return true;
        }
        const vw_store_fault fault{{}, work_.position, request.qpn, 0};
        return put(reply_, VW_REPLY_STORE_FAULT, request.header.flags, &fault.position,
                   sizeof(fault) - sizeof(vw_record));
    }

    bool atomic(const vw_atomic &request) {
        std::vector<uint8_t> body(kReplyFields + sizeof(uint64_t));
        auto *target = reinterpret_cast<uint64_t *>(at(request.address, sizeof(uint64_t)));
        if (target != nullptr) {
            std::memcpy(&body[kReplyFields], target, sizeof(*target));
            const uint64_t swapped = *target == request.compare_add ? request.swap : *target;
            *target = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? *target + request.compare_add : swapped;
        }
        return answer(target != nullptr, body);
    }

    // False if the reply ring is full.
    bool serve_record(const vw_record *record) {
        switch (record->type) {
        case VW_WORK_FETCH:
            return fetch(*reinterpret_cast<const vw_fetch *>(record));
        case VW_WORK_STORE:
            return store(*reinterpret_cast<const vw_store *>(record));
        case VW_WORK_ATOMIC:
            return atomic(*reinterpret_cast<const vw_atomic *>(record));
        case VW_WORK_COMPLETION:
            completions.push_back(*reinterpret_cast<const vw_completion *>(record));
            return true;
        case VW_WORK_EVENT:
            events.push_back(reinterpret_cast<const vw_event *>(record)->type);
            return true;
        default:
            std::abort();
        }
    }

    static constexpr size_t kReplyFields = sizeof(vw_reply) - sizeof(vw_record);
    vw_shared &shared_;
    int doorbell_;
    vw_ring submit_{};
    vw_ring work_{};
    vw_ring reply_{};
};

// The change that takes a new QP straight to RTS; the router checks transitions, not the engine.
inline QpChange connection_to(Destination peer, uint32_t peer_qpn) {
    constexpr uint32_t kFirstPsn = 0xfffff0;
    return {IBV_QPS_RTS, kAllAccess, 0, Route{peer}, peer_qpn, kFirstPsn, kFirstPsn, 14, 7, 7, 12};
}

} // namespace verbway::test
