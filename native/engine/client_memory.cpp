// The records that the engine puts on a client's work ring.
#include <atomic>
#include <cstring>

#include "engine/client.h"
#include "engine/shard.h"

namespace verbway {

namespace {

constexpr const char *kOutOfMemory = "there is no memory left for the work that it has not served";
constexpr uint32_t kPublishAtOnceBytes = 16U << 10;

// Fills in all of a record but its header.
template <typename Record> void write_body(void *place, const Record &record) {
    std::memcpy(static_cast<uint8_t *>(place) + sizeof(vw_record),
                reinterpret_cast<const uint8_t *>(&record) + sizeof(vw_record), sizeof(Record) - sizeof(vw_record));
}

// Programs poll a message's last byte. Source and target may overlap, within one region.
void copy_last_byte_last(uint8_t *target, const uint8_t *source, uint32_t length) {
    if (uint64_t word; length == sizeof(word) && reinterpret_cast<uintptr_t>(target) % sizeof(word) == 0) {
        std::memcpy(&word, source, sizeof(word)); // an atomic write lands whole
        std::atomic_ref<uint64_t>(*reinterpret_cast<uint64_t *>(target)).store(word, std::memory_order_release);
        return;
    }
    const uint8_t last = source[length - 1];
    std::memmove(target, source, length - 1);
    std::atomic_ref<uint8_t>(target[length - 1]).store(last, std::memory_order_release);
}

} // namespace

void *Client::append(uint16_t type, uint16_t flags, size_t bytes) {
    if (failure_ != nullptr) {
        return nullptr;
    }
    const bool too_much = work_.overflowing() && (work_.backlog() > limits::kBacklogFatalBytes ||
                                                  endpoint.tenant.held_bytes > limits::kTenantFatalBytes);
    void *record = too_much ? nullptr : work_.append(type, flags, vw_record_size(bytes));
    if (record == nullptr) {
        fail(kOutOfMemory);
        return nullptr;
    }
    if (type != VW_WORK_COMPLETION) {
        urgent_until_ = work_.end();
    }
    if (!active.linked()) {
        activate();
    }
    return record;
}

void Client::complete(vw_completion completion, uint16_t flags) {
    if (completion.status != IBV_WC_SUCCESS && completion.status < endpoint.counters.errors.size()) {
        ++endpoint.counters.errors[completion.status];
    }
    if (void *record = append(VW_WORK_COMPLETION, flags, sizeof(completion))) {
        write_body(record, completion);
    }
}

void Client::raise(uint32_t event_type, uint32_t object) {
    if (void *record = append(VW_WORK_EVENT, 0, sizeof(vw_event))) {
        write_body(record, vw_event{{}, event_type, object});
    }
}

bool Client::store(std::span<const Piece> pieces, const uint8_t *bytes, bool direct, uint32_t qpn, uint16_t flags) {
    for (const Piece &piece : pieces) {
        if (direct) {
            copy_last_byte_last(piece.direct, bytes, piece.length);
        } else if (void *record = append(VW_WORK_STORE, flags, sizeof(vw_store) + piece.length)) {
            write_body(record, vw_store{{}, piece.address, piece.length, qpn});
            std::memcpy(static_cast<vw_store *>(record) + 1, bytes, piece.length);
            if (piece.length >= kPublishAtOnceBytes) {
                publish(); // the library copies this chunk while we copy the next
            }
        }
        bytes += piece.length;
    }
    return !direct && !pieces.empty();
}

void Client::expect(Expected expected) {
    expected.position = work_.end();
    fetch_bytes_ += expected.length;
    if (!expected_.push(expected)) {
        fail(kOutOfMemory);
    }
}

void Client::fetch(std::span<const Piece> pieces, const Expected &expected) {
    void *record = append(VW_WORK_FETCH, 0, sizeof(vw_fetch) + pieces.size() * sizeof(vw_span));
    if (record == nullptr) {
        return;
    }
    write_body(record, vw_fetch{{}, expected.length, static_cast<uint32_t>(pieces.size())});
    auto *span = reinterpret_cast<vw_span *>(static_cast<vw_fetch *>(record) + 1);
    for (const Piece &piece : pieces) {
        *span++ = {piece.address, piece.length};
    }
    expect(expected);
}

void Client::atomic(uint64_t address, uint32_t opcode, const AtomicOperands &operands, const Expected &expected) {
    if (void *record = append(VW_WORK_ATOMIC, 0, sizeof(vw_atomic))) {
        write_body(record, vw_atomic{{}, address, operands.compare_add, operands.swap, opcode, 0});
        expect(expected);
    }
}

void Client::mark(QueuePair &qp, uint32_t psn) {
    if (failure_ == nullptr && !marks_.push({work_.end(), &qp, psn})) {
        fail(kOutOfMemory);
    }
    urgent_until_ = work_.end();
}

void Client::cancel_request_fetches(const QueuePair &qp) {
    for (size_t index = 0; index < expected_.size(); ++index) {
        if (expected_[index].qp == &qp && expected_[index].use == Expected::Use::kRequest) {
            expected_[index].qp = nullptr;
        }
    }
}

void Client::cancel_responses(const QueuePair &qp) {
    for (size_t index = 0; index < expected_.size(); ++index) {
        if (expected_[index].qp == &qp && expected_[index].use != Expected::Use::kRequest) {
            expected_[index].qp = nullptr;
        }
    }
    for (size_t index = 0; index < marks_.size(); ++index) {
        if (marks_[index].qp == &qp) {
            marks_[index].qp = nullptr;
        }
    }
}

} // namespace verbway
