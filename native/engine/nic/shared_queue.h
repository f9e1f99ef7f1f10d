// A real SRQ. Its requests complete in any order, so each has a slot that remembers the application's id.
#pragma once

#include <optional>

#include "engine/nic/device.h"
#include "engine/nic/work_id.h"
#include "engine/requests.h"

namespace verbway::nic {

inline int post_receive(const ReceiveRequest &request, WorkId id, ibv_qp *qp, ibv_srq *srq) {
    auto *sges = reinterpret_cast<ibv_sge *>(const_cast<vw_sge *>(request.sges().data()));
    ibv_recv_wr wr{id.pack(), nullptr, sges, static_cast<int>(request.sge_count)};
    ibv_recv_wr *refused = nullptr;
    return srq != nullptr ? ibv_post_srq_recv(srq, &wr, &refused) : ibv_post_recv(qp, &wr, &refused);
}

class SharedQueue {
public:
    SharedQueue(Srq srq, const SrqSpec &spec, uint32_t incarnation)
        : srq_(std::move(srq)), max_sge_(spec.max_sge), incarnation_(incarnation), ids_(spec.max_wr),
          free_(spec.max_wr) {
        for (uint32_t slot = 0; slot < spec.max_wr; ++slot) {
            free_[slot] = slot;
        }
    }

    [[nodiscard]] bool post(const ReceiveRequest &request) {
        if (free_.empty() || request.sge_count > max_sge_ ||
            post_receive(request, {WorkId::kShared, incarnation_, free_.back()}, nullptr, srq_.get()) != 0) {
            return false;
        }
        ids_[free_.back()] = request.wr_id;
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
    uint32_t max_sge_;
    uint32_t incarnation_;
    std::vector<uint64_t> ids_;
    std::vector<uint32_t> free_;
};

} // namespace verbway::nic
