// Threads for calls that block in a device's driver, as registering a large region does for seconds. One starts
// whenever none is free, up to a bound, and ends when it has long been idle. Since they are never joined, never destroy
// this.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace verbway::nic {

class Workers {
public:
    explicit Workers(size_t most) : most_(most) {}
    void post(std::function<void()> job);

private:
    void work();

    const size_t most_;
    std::mutex lock_;
    std::condition_variable posted_;
    std::deque<std::function<void()>> jobs_;
    size_t threads_ = 0;
    size_t idle_ = 0;
};

} // namespace verbway::nic
