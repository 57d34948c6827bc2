#include "engine/runtime/run_queue.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace braid::engine {

// Outlives the queue when one of its own jobs destroys that.
struct RunQueue::Shared {
  void RunNext(std::unique_lock<std::mutex>& lock) {
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    const bool urgent = urgent_jobs > 0;
    urgent ? --urgent_jobs : ++running_ordinary;
    ++running;
    lock.unlock();
    job();
    // What the job holds may be the queue's owner.
    job = nullptr;
    lock.lock();
    --running;
    if (!urgent) --running_ordinary;
    if (closing) changed.notify_all();
  }

  void Serve() {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [&] {
        return closed || urgent_jobs > 0 || (!jobs.empty() && running_ordinary < max_threads);
      });
      if (closed) return;
      RunNext(lock);
    }
  }

  size_t max_threads = 1;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> jobs;
  std::vector<std::thread> threads;
  size_t running = 0;
  size_t running_ordinary =
      0;                   // Threads that urgent jobs added must not raise this past the limit.
  size_t urgent_jobs = 0;  // At the front.
  bool closing = false;
  bool closed = false;
};

RunQueue::RunQueue(int max_threads) : shared_(std::make_shared<Shared>()) {
  shared_->max_threads = max_threads;
}

RunQueue::~RunQueue() {
  Shared& shared = *shared_;
  const std::thread::id self = std::this_thread::get_id();
  std::unique_lock lock(shared.mutex);
  shared.closing = true;
  const size_t own_jobs = std::ranges::count(shared.threads, self, &std::thread::get_id);
  while (!shared.jobs.empty() || shared.running > own_jobs) {
    if (own_jobs > 0 && !shared.jobs.empty()) {
      shared.RunNext(lock);
    } else {
      shared.changed.wait(lock);
    }
  }
  shared.closed = true;
  shared.changed.notify_all();
  lock.unlock();
  for (std::thread& thread : shared.threads)
    thread.get_id() == self ? thread.detach() : thread.join();
}

absl::Status RunQueue::Add(std::function<void()> job, bool urgent) {
  Shared& shared = *shared_;
  const std::scoped_lock lock(shared.mutex);
  const size_t wanted = urgent
                            ? shared.running + shared.urgent_jobs + 1
                            : std::min(shared.running + shared.jobs.size() + 1, shared.max_threads);
  if (shared.threads.size() < wanted) {
    try {
      shared.threads.emplace_back([held = shared_] { held->Serve(); });
    } catch (const std::system_error& error) {
      if (urgent || shared.threads.empty()) {
        return absl::ResourceExhaustedError(
            absl::StrCat("could not start a thread: ", error.what()));
      }
    }
  }
  shared.jobs.insert(urgent ? shared.jobs.begin() + static_cast<std::ptrdiff_t>(shared.urgent_jobs)
                            : shared.jobs.end(),
                     std::move(job));
  if (urgent) ++shared.urgent_jobs;
  shared.closing ? shared.changed.notify_all() : shared.changed.notify_one();
  return absl::OkStatus();
}

}  // namespace braid::engine
