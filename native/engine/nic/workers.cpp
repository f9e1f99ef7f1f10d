#include "engine/nic/workers.h"

#include <thread>
#include <utility>

namespace verbway::nic {

void Workers::post(std::function<void()> job) {
    std::unique_lock held(lock_);
    jobs_.push_back(std::move(job));
    if (jobs_.size() <= idle_ || threads_ == most_) {
        return posted_.notify_one();
    }
    try {
        std::thread([this] { work(); }).detach();
        ++threads_;
    } catch (const std::system_error &) {
        if (threads_ == 0) {
            job = std::move(jobs_.back());
            jobs_.pop_back();
            held.unlock();
            job();
        }
    }
}

void Workers::work() {
    constexpr std::chrono::seconds kPatience{10};
    pthread_setname_np(pthread_self(), "verbway-device");
    for (std::unique_lock held(lock_);; held.lock()) {
        ++idle_;
        const bool has_job = posted_.wait_for(held, kPatience, [this] { return !jobs_.empty(); });
        --idle_;
        if (!has_job) {
            --threads_;
            return;
        }
        std::function<void()> job = std::move(jobs_.front());
        jobs_.pop_front();
        held.unlock();
        std::exchange(job, nullptr)();
    }
}

} // namespace verbway::nic
