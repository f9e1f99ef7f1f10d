#include "engine/engine.h"

#include <pthread.h>
#include <sys/eventfd.h>

namespace verbway {

Engine::Engine(const EngineOptions &options, std::function<void(Event)> on_event) : on_event_(std::move(on_event)) {
    const std::vector<int> &cpus = options.busy_poll_cpus;
    const size_t count = cpus.empty() ? options.threads : cpus.size();
    if (count == 0 || count > kMaxThreads) {
        throw Refusal(EINVAL, "the engine runs on 1 to 64 threads");
    }
    for (size_t index = 0; index < count; ++index) {
        threads_.push_back(
            std::make_unique<EngineThread>(*this, cpus.empty() ? std::nullopt : std::optional(cpus[index])));
    }
    try {
        for (auto &thread : threads_) {
            thread->start();
        }
    } catch (...) {
        stop();
        throw;
    }
}

void Engine::stop() {
    for (auto &thread : threads_) {
        thread->stop();
    }
}

EngineThread::EngineThread(Engine &engine, std::optional<int> busy_poll_cpu)
    : engine_(engine), busy_poll_cpu_(busy_poll_cpu),
      bell_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")),
      shard_(std::make_unique<Shard>(static_cast<Surroundings &>(*this), read_clock(), engine.network_)) {
    checked(shard_->watch(bell_.get(), EPOLLIN, *this) ? 0 : -1, "watch an eventfd");
    shard_->forwarding().absences.link_grace = 1000 * kMillisecond;
}

// The shard's last words go nowhere, and its timers outlive the links.
EngineThread::~EngineThread() {
    neighbours_.clear();
    links_.clear();
    shard_.reset();
}

void EngineThread::start() {
    thread_ = std::thread([this] { run(); });
    pthread_setname_np(thread_.native_handle(), "verbway-engine");
    if (busy_poll_cpu_) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(*busy_poll_cpu_, &cpus);
        if (pthread_setaffinity_np(thread_.native_handle(), sizeof(cpus), &cpus) != 0) {
            throw Refusal(EINVAL, "cannot busy-poll on CPU " + std::to_string(*busy_poll_cpu_) +
                                      ": it does not exist, or this process may not use it");
        }
    }
}

void EngineThread::stop() {
    if (thread_.joinable()) {
        stopping_ = true;
        eventfd_write(bell_.get(), 1);
        thread_.join();
    }
}

void EngineThread::post(Job job) {
    {
        const std::lock_guard lock(mailbox_lock_);
        mailbox_.push_back(std::move(job));
        has_mail_ = true;
    }
    // Sequentially consistent, against the opposite order in `sleep`.
    if (sleeping_ && sleeping_.exchange(false)) {
        eventfd_write(bell_.get(), 1);
    }
}

void EngineThread::on_ready(uint32_t /*events*/) {
    eventfd_t count;
    eventfd_read(bell_.get(), &count);
}

bool EngineThread::run_jobs() {
    if (!has_mail_.load(std::memory_order_relaxed)) {
        return false;
    }
    std::vector<Job> jobs;
    {
        const std::lock_guard lock(mailbox_lock_);
        jobs.swap(mailbox_);
        has_mail_ = false;
    }
    for (Job &job : jobs) {
        job(*shard_);
    }
    return true;
}

void EngineThread::run() {
    Waiting waiting(*shard_, busy_poll_cpu_.has_value());
    Nanoseconds now = read_clock();
    while (!stopping_.load(std::memory_order_relaxed)) {
        shard_->set_time(now);
        waiting.before_round();
        const bool commanded = run_jobs();
        const bool worked = shard_->run_round();
        const Nanoseconds start = std::exchange(now, read_clock());
        if (worked || commanded) {
            shard_->count_busy(now - start);
        }
        shard_->set_time(now);
        if (worked) {
            waiting.worked(now - start);
        } else if (!waiting.spin()) {
            const bool has_slept = sleep(waiting);
            now = read_clock();
            if (has_slept) {
                waiting.woke(now);
            }
        }
    }
    run_jobs();
}

bool EngineThread::sleep(Waiting &waiting) {
    const Nanoseconds deadline = waiting.prepare_to_sleep();
    sleeping_ = true;
    const bool sleeps = !has_mail_ && deadline > shard_->now();
    if (sleeps) {
        shard_->wait(deadline);
    }
    sleeping_ = false;
    return sleeps;
}

void EngineThread::report(Event event) {
    engine_.on_event_(std::move(event));
}

void EngineThread::announce(EndpointKey endpoint, bool present) {
    const std::lock_guard lock(engine_.directory_lock_);
    if (present) {
        engine_.directory_[endpoint] = this;
    } else if (auto place = engine_.directory_.find(endpoint);
               place != engine_.directory_.end() && place->second == this) {
        engine_.directory_.erase(place);
    }
    ++engine_.directory_version_;
}

Carrier *EngineThread::neighbour(EndpointKey endpoint) {
    if (engine_.threads_.size() == 1 || stopping_) {
        return nullptr;
    }
    if (const uint64_t version = engine_.directory_version_; version != neighbours_version_) {
        neighbours_version_ = version;
        neighbours_.clear();
    }
    if (auto cached = neighbours_.find(endpoint); cached != neighbours_.end()) {
        return cached->second;
    }
    try {
        const std::shared_lock lock(engine_.directory_lock_);
        auto place = engine_.directory_.find(endpoint);
        if (place == engine_.directory_.end() || place->second == this) {
            return nullptr;
        }
        std::unique_ptr<link::ThreadLink> &found = links_[place->second];
        if (!found) {
            found =
                std::make_unique<link::ThreadLink>(*shard_, [target = place->second](link::ThreadLink::Batch batch) {
                    target->post([batch = std::move(batch)](Shard &shard) { batch.deliver(shard.forwarding()); });
                });
        }
        return neighbours_[endpoint] = found.get();
    } catch (const std::bad_alloc &) {
        return nullptr;
    }
}

} // namespace verbway
