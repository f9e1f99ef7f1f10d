// A real SRQ. Its requests complete in any order, so each has a slot that remembers the application's id.
#pragma once

#include <array>
#include <cstring>
#include <optional>

#include "engine/nic/device.h"
#include "engine/nic/work_id.h"
#include "engine/routes/regions.h"

namespace verbway::nic {

struct SrqSpec {
    uint32_t id = 0;
    uint32_t pd = 0;
    uint32_t max_wr = 0;
    uint32_t max_sge = 0;
};

// An entry outside the client's regions never reaches the provider. A bad receive fails only when a message arrives, so
// its place is taken by one with no key, at an address where a provider that ignored keys would do no harm.
inline bool post_receive(std::span<const uint8_t> written, uint32_t max_sge, const Regions &regions, uint32_t pd,
                         WorkId id, ibv_qp *qp, ibv_srq *srq) {
    static std::array<uint8_t, 65536> nowhere;
    std::array<ibv_sge, VW_MAX_SGE> sges; // NOLINT(*-member-init): only what `num_sge` covers is read
    const size_t count = written.size() / sizeof(vw_sge);
    if (count > std::min(max_sge, VW_MAX_SGE)) {
        return false;
    }
    ibv_recv_wr wr{id.pack(), nullptr, sges.data(), 0};
    for (size_t index = 0; index < count; ++index) {
        vw_sge sge;
        std::memcpy(&sge, written.data() + index * sizeof(sge), sizeof(sge));
        __asm__ volatile("" : "+m"(sge)); // the copy is checked and used, not the client's memory
        if (sge.length == 0) {
            continue; // some devices read that as 2 GiB
        }
        sges[wr.num_sge++] = regions.translate(sge, pd, IBV_ACCESS_LOCAL_WRITE)
                                 ? ibv_sge{sge.address, sge.length, sge.key}
                                 : ibv_sge{reinterpret_cast<uintptr_t>(nowhere.data()),
                                           std::min<uint32_t>(sge.length, nowhere.size()), 0};
    }
    ibv_recv_wr *refused = nullptr;
    return (qp != nullptr ? ibv_post_recv(qp, &wr, &refused) : ibv_post_srq_recv(srq, &wr, &refused)) == 0;
}

class SharedQueue {
public:
    SharedQueue(Srq srq, const SrqSpec &spec, uint32_t incarnation)
        : srq_(std::move(srq)), pd_(spec.pd), max_sge_(spec.max_sge), incarnation_(incarnation), ids_(spec.max_wr),
          free_(spec.max_wr) {
        for (uint32_t slot = 0; slot < spec.max_wr; ++slot) {
            free_[slot] = slot;
        }
    }

    [[nodiscard]] bool post(uint64_t wr_id, std::span<const uint8_t> written, const Regions &regions) {
        if (free_.empty() || !post_receive(written, max_sge_, regions, pd_,
                                           {WorkId::kShared, incarnation_, free_.back()}, nullptr, srq_.get())) {
            return false;
        }
        ids_[free_.back()] = wr_id;
        free_.pop_back();
        return true;
    }

    std::optional<uint64_t> take(WorkId id) {
        if (!id.is_from(incarnation_) || id.index >= ids_.size() || free_.size() == ids_.size()) {
            return std::nullopt;
        }
        free_.push_back(id.index);
        return ids_[id.index];
    }

    uint32_t users = 0;

private:
    Srq srq_;
    uint32_t pd_;
    uint32_t max_sge_;
    uint32_t incarnation_;
    std::vector<uint64_t> ids_;
    std::vector<uint32_t> free_;
};

} // namespace verbway::nic
