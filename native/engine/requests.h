// The engine's private copies of work requests, and the queues that hold them.
#pragma once

#include <array>
#include <cstdlib>
#include <span>

#include "engine/objects.h"

namespace verbway {

// Older system headers lack IBV_WR_ATOMIC_WRITE and IBV_WC_ATOMIC_WRITE.
inline constexpr uint8_t kAtomicWriteOpcode = 15;
inline constexpr uint8_t kAtomicWriteCompletion = 9;

inline uint8_t completion_opcode(uint8_t opcode) {
    switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
        return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return IBV_WC_FETCH_ADD;
    case kAtomicWriteOpcode:
        return kAtomicWriteCompletion;
    case IBV_WR_BIND_MW:
        return IBV_WC_BIND_MW;
    case IBV_WR_LOCAL_INV:
        return IBV_WC_LOCAL_INV;
    default:
        return IBV_WC_SEND;
    }
}

// Recycles request memory last in, first out, so that an idle queue holds none and a busy one
// stays in cache.
class RequestPool {
public:
    static constexpr size_t kStep = 64;
    static constexpr size_t kLargest = 2048;

    RequestPool() = default;
    RequestPool(const RequestPool &) = delete;
    RequestPool &operator=(const RequestPool &) = delete;
    ~RequestPool() {
        for (Free *block : free_) {
            while (block != nullptr) {
                std::free(std::exchange(block, block->next));
            }
        }
    }

    static uint16_t round_up(size_t bytes) { return static_cast<uint16_t>((bytes + kStep - 1) & ~(kStep - 1)); }

    // `bytes` comes from round_up. Null when out of memory.
    void *take(size_t bytes) {
        Free *&first = free_[bytes / kStep];
        if (first == nullptr) {
            return std::aligned_alloc(kStep, bytes);
        }
        kept_ -= bytes;
        return std::exchange(first, first->next);
    }

    void give(void *block, size_t bytes) {
        if (kept_ + bytes > kMostKept) {
            std::free(block);
            return;
        }
        kept_ += bytes;
        Free *&first = free_[bytes / kStep];
        first = new (block) Free{first};
    }

private:
#ifdef VERBWAY_SANITIZE
    static constexpr size_t kMostKept = 0; // recycling would hide a use after free
#else
    static constexpr size_t kMostKept = 4U << 20;
#endif
    struct Free {
        Free *next;
    };
    std::array<Free *, kLargest / kStep + 1> free_{};
    size_t kept_ = 0;
};

// Followed by the rest of the submitted record and, for a datagram, its Route.
struct SendRequest {
    SendRequest *next;
    uint64_t window_offset; // bytes posted before it, with overheads
    uint32_t first_psn;
    uint32_t packets; // 0 for a bind or a local invalidation
    uint32_t length;
    uint16_t allocated;
    uint8_t status; // a local error, to report when everything before it has completed
    bool started;
    vw_send wr;

    [[nodiscard]] bool has(uint32_t flag) const { return (wr.header.flags & flag) != 0; }
    [[nodiscard]] bool carries_payload() const { return has(IBV_SEND_INLINE | VW_SEND_EAGER); }
    [[nodiscard]] bool atomic() const {
        return wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    }
    [[nodiscard]] bool needs_response() const { return wr.opcode == IBV_WR_RDMA_READ || atomic(); }
    [[nodiscard]] uint32_t end_psn() const { return first_psn + packets; }

    [[nodiscard]] std::span<const vw_sge> sges() const {
        return {reinterpret_cast<const vw_sge *>(this + 1), wr.sge_count};
    }
    [[nodiscard]] const uint8_t *payload() const {
        return reinterpret_cast<const uint8_t *>(sges().data() + wr.sge_count);
    }
    [[nodiscard]] const vw_bind &bind() const { return *reinterpret_cast<const vw_bind *>(payload()); }
    Route &route() {
        return *reinterpret_cast<Route *>(reinterpret_cast<uint8_t *>(this + 1) - sizeof(wr) + wr.header.size);
    }
};

static_assert(offsetof(SendRequest, wr) + sizeof(vw_send) == sizeof(SendRequest));
inline constexpr size_t kLargestSendRecord = sizeof(vw_send) + VW_MAX_SGE * sizeof(vw_sge) + VW_MAX_INLINE_BYTES;
static_assert(offsetof(SendRequest, wr) + kLargestSendRecord + sizeof(Route) <= RequestPool::kLargest);

// Followed by its SGEs.
struct ReceiveRequest {
    ReceiveRequest *next;
    uint64_t wr_id;
    uint32_t sge_count;
    uint16_t allocated;

    [[nodiscard]] std::span<const vw_sge> sges() const {
        return {reinterpret_cast<const vw_sge *>(this + 1), sge_count};
    }
};

inline uint64_t total_length(std::span<const vw_sge> sges) {
    uint64_t length = 0;
    for (const vw_sge &sge : sges) {
        length += sge.length;
    }
    return length;
}

// The owner frees what it pops.
template <typename Request> class RequestQueue {
public:
    [[nodiscard]] Request *front() const { return first_; }
    [[nodiscard]] uint32_t size() const { return size_; }

    void push(Request *request) {
        request->next = nullptr;
        (first_ == nullptr ? first_ : last_->next) = request;
        last_ = request;
        ++size_;
    }

    // Null when empty.
    Request *pop() {
        if (first_ == nullptr) {
            return nullptr;
        }
        --size_;
        return std::exchange(first_, first_->next);
    }

private:
    Request *first_ = nullptr;
    Request *last_ = nullptr;
    uint32_t size_ = 0;
};

struct SharedReceiveQueue {
    SrqSpec spec;
    uint32_t limit = 0;
    uint32_t users = 0;
    RequestQueue<ReceiveRequest> requests;
};

} // namespace verbway
