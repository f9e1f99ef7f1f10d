// The engine's threads. Each runs one Shard; everything reaches it as a job in its mailbox.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "engine/link/thread_link.h"
#include "engine/shard.h"
#include "engine/waiting.h"

namespace verbway {

class Engine;

using Job = std::function<void(Shard &)>; // must not throw

class EngineThread final : private Surroundings, private Task {
public:
    // With a CPU, it is pinned there and never sleeps.
    EngineThread(Engine &engine, std::optional<int> busy_poll_cpu);
    ~EngineThread() override;
    void start();
    void stop();

    // From any thread. Jobs run in order, between rounds.
    void post(Job job);

private:
    void report(Event event) override;
    void announce(EndpointKey endpoint, bool present) override;
    Carrier *neighbour(EndpointKey endpoint) override;
    void on_ready(uint32_t events) override;

    void run();
    bool run_jobs();
    // False if there was work after all, so that it has not looked at its descriptors.
    bool sleep(Waiting &waiting);

    Engine &engine_;
    const std::optional<int> busy_poll_cpu_;
    Descriptor bell_;
    std::unique_ptr<Shard> shard_;

    std::unordered_map<const EngineThread *, std::unique_ptr<link::ThreadLink>> links_;
    std::unordered_map<EndpointKey, Carrier *> neighbours_; // a cache of the engine's directory
    uint64_t neighbours_version_ = 0;

    std::mutex mailbox_lock_;
    std::vector<Job> mailbox_;
    std::atomic<bool> has_mail_ = false;
    std::atomic<bool> sleeping_ = false;
    std::atomic<bool> stopping_ = false;
    std::thread thread_;
};

struct EngineOptions {
    uint32_t threads = 1;
    std::vector<int> busy_poll_cpus;
};

class Engine {
public:
    static constexpr uint32_t kMaxThreads = 64;

    // `on_event` is called on the engine's threads.
    Engine(const EngineOptions &options, std::function<void(Event)> on_event);
    ~Engine() { stop(); }
    void stop();

    [[nodiscard]] uint32_t thread_count() const { return static_cast<uint32_t>(threads_.size()); }
    EngineThread &thread_of(TenantId tenant) { return *threads_[tenant % threads_.size()]; }

private:
    friend class EngineThread;

    std::function<void(Event)> on_event_;
    std::shared_ptr<qos::Network> network_ = std::make_shared<qos::Network>();
    // Which thread holds an endpoint. Threads cache it, so packets do not take the lock.
    std::shared_mutex directory_lock_;
    std::unordered_map<EndpointKey, EngineThread *> directory_;
    std::atomic<uint64_t> directory_version_ = 1;
    std::vector<std::unique_ptr<EngineThread>> threads_;
};

} // namespace verbway
