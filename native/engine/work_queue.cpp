#include "engine/work_queue.h"

#include <cstring>
#include <new>
#include <utility>

namespace verbway {

struct WorkQueue::Block {
    Block *next = nullptr;
    uint32_t read = 0;
    uint32_t written = 0;
    alignas(VW_RECORD_ALIGN) uint8_t bytes[VW_CHUNK_BYTES + 4096];
};

WorkQueue::WorkQueue(uint8_t *shared, size_t &tenant_bytes) : tenant_bytes_(tenant_bytes) {
    vw_ring_init(&ring_, shared + VW_WORK_OFFSET, VW_WORK_BYTES, &reinterpret_cast<vw_shared *>(shared)->work);
}

void *WorkQueue::append_overflow(vw_record header) {
    if (first_ == nullptr || sizeof(last_->bytes) - last_->written < header.size) {
        auto *block = new (std::nothrow) Block;
        if (block == nullptr) {
            return nullptr;
        }
        tenant_bytes_ += sizeof(Block);
        (first_ == nullptr ? first_ : last_->next) = block;
        last_ = block;
    }
    uint8_t *record = last_->bytes + last_->written;
    last_->written += header.size;
    // The heap has held other tenants' data, and callers leave the alignment bytes unwritten.
    std::memset(record + header.size - VW_RECORD_ALIGN, 0, VW_RECORD_ALIGN);
    std::memcpy(record, &header, sizeof(header));
    // The same padding as vw_ring_reserve will add.
    const uint32_t until_end = vw_ring_until_end(&ring_, end_);
    end_ += (until_end < header.size ? until_end : 0) + header.size;
    return record;
}

bool WorkQueue::publish() {
    while (first_ != nullptr) {
        const uint8_t *record = first_->bytes + first_->read;
        vw_record header;
        std::memcpy(&header, record, sizeof(header));
        void *place = vw_ring_reserve(&ring_, header.size);
        if (place == nullptr) {
            break;
        }
        std::memcpy(place, record, header.size);
        vw_ring_commit(&ring_, header.type, header.flags, header.size);
        first_->read += header.size;
        if (first_->read == first_->written) {
            drop_first_block();
        }
    }
    if (published_ == ring_.position) {
        return false;
    }
    vw_ring_publish(&ring_);
    published_ = ring_.position;
    return true;
}

void WorkQueue::drop_first_block() {
    tenant_bytes_ -= sizeof(Block);
    delete std::exchange(first_, first_->next);
}

void WorkQueue::drop_overflow() {
    while (first_ != nullptr) {
        drop_first_block();
    }
    end_ = ring_.position;
}

} // namespace verbway
