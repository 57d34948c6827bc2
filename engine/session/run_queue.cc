#include "engine/session/run_queue.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <stop_token>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "engine/execute/run_limits.h"

namespace braid::engine {

// Outlives the queue when one of its own jobs destroys that.
struct RunQueue::Shared : std::enable_shared_from_this<Shared> {
  struct WakeReaper {
    void operator()() const {
      const std::scoped_lock lock(shared->mutex);
      shared->may_have_ended.notify_one();
    }
    Shared* shared;
  };

  // Its callback takes the mutex, so a job is made and destroyed without that.
  struct Job {
    std::function<void()> work;
    std::stop_token stop;
    RunClock::time_point deadline;
    std::optional<std::stop_callback<WakeReaper>> on_stop;
  };
  using Jobs = std::list<Job>;
  using Lock = std::unique_lock<std::mutex>;

  // Counts it in `running` meanwhile.
  void RunFirstOf(Jobs& jobs, size_t& running, Lock& lock) {
    Jobs taken;
    taken.splice(taken.end(), jobs, jobs.begin());
    ++running;
    lock.unlock();
    taken.front().on_stop.reset();
    taken.front().work();
    // What the job holds may be the queue's owner.
    taken.clear();
    lock.lock();
    --running;
    if (draining) changed.notify_all();
  }

  void RunNext(Lock& lock) {
    if (!urgent.empty()) return RunFirstOf(urgent, running_urgent, lock);
    RunFirstOf(ordinary, running_ordinary, lock);
  }

  void Serve() {
    Lock lock(mutex);
    for (;;) {
      changed.wait(lock, [&] {
        return closed || !urgent.empty() || (!ordinary.empty() && running_ordinary < max_threads);
      });
      if (closed) return;
      RunNext(lock);
    }
  }

  // Takes the jobs whose runs have ended out of their order.
  void Reap() {
    Lock lock(mutex);
    while (!closed) {
      if (!ended.empty()) {
        RunFirstOf(ended, running_ended, lock);
        continue;
      }
      const RunClock::time_point now = RunClock::now();
      // A deadline whose job has gone is kept, so that a stream of runs seldom wakes this thread.
      if (reaps_at <= now) reaps_at = RunClock::time_point::max();
      for (auto next = ordinary.begin(); next != ordinary.end();) {
        const auto job = next++;
        if (job->deadline <= now || job->stop.stop_requested()) {
          ended.splice(ended.end(), ordinary, job);
        } else {
          reaps_at = std::min(reaps_at, job->deadline);
        }
      }
      if (ended.empty()) may_have_ended.wait_until(lock, NextWake(reaps_at));
    }
  }

  absl::Status StartThread(void (Shared::*body)()) {
    try {
      threads.emplace_back(body, shared_from_this());
    } catch (const std::system_error& error) {
      return absl::ResourceExhaustedError(absl::StrCat("could not start a thread: ", error.what()));
    }
    return absl::OkStatus();
  }

  absl::Status MakeRoom(bool is_urgent, const RunOptions& run) {
    if (!is_urgent && !has_reaper && CanEndEarly(run)) {
      BRAID_RETURN_IF_ERROR(StartThread(&Shared::Reap));
      has_reaper = true;
    }
    const size_t servers = threads.size() - (has_reaper ? 1 : 0);
    const size_t busy = running_urgent + running_ordinary + urgent.size();
    if (servers >= (is_urgent ? busy + 1 : std::min(busy + ordinary.size() + 1, max_threads))) {
      return absl::OkStatus();
    }
    const absl::Status started = StartThread(&Shared::Serve);
    return is_urgent || servers == 0 ? started : absl::OkStatus();
  }

  size_t max_threads = 1;
  std::mutex mutex;
  std::condition_variable changed;
  std::condition_variable may_have_ended;
  Jobs urgent;
  Jobs ordinary;
  Jobs ended;
  size_t running_urgent = 0;
  size_t running_ordinary = 0;  // Threads that urgent jobs added must not raise it past the limit.
  size_t running_ended = 0;
  int64_t added = 0;
  std::vector<std::thread> threads;
  RunClock::time_point reaps_at = RunClock::time_point::max();
  bool has_reaper = false;
  bool draining = false;
  bool closed = false;
};

RunQueue::RunQueue(int max_threads) : shared_(std::make_shared<Shared>()) {
  shared_->max_threads = max_threads;
}

RunQueue::~RunQueue() {
  Drain();
  Shared& shared = *shared_;
  {
    const std::scoped_lock lock(shared.mutex);
    shared.closed = true;
  }
  shared.changed.notify_all();
  shared.may_have_ended.notify_all();
  for (std::thread& thread : shared.threads)
    thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
}

int64_t RunQueue::Drain() {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  shared.draining = true;
  const size_t own_jobs =
      std::ranges::count(shared.threads, std::this_thread::get_id(), &std::thread::get_id);
  for (;;) {
    const bool queued = !shared.urgent.empty() || !shared.ordinary.empty();
    if (own_jobs > 0 && !shared.ended.empty()) {
      shared.RunFirstOf(shared.ended, shared.running_ended, lock);
    } else if (own_jobs > 0 && queued) {
      shared.RunNext(lock);
    } else if (queued || !shared.ended.empty() ||
               shared.running_urgent + shared.running_ordinary + shared.running_ended > own_jobs) {
      shared.changed.wait(lock);
    } else {
      return shared.added;
    }
  }
}

absl::Status RunQueue::Reserve(const RunOptions& run) {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->MakeRoom(/*is_urgent=*/false, run);
}

absl::Status RunQueue::Add(std::function<void()> job, bool urgent, const RunOptions& run) {
  Shared& shared = *shared_;
  Shared::Jobs made(1);
  Shared::Job& entry = made.front();
  entry.work = std::move(job);
  entry.stop = run.stop;
  entry.deadline = run.deadline.value_or(RunClock::time_point::max());
  entry.on_stop.emplace(run.stop, Shared::WakeReaper{&shared});

  const std::scoped_lock lock(shared.mutex);
  BRAID_RETURN_IF_ERROR(shared.MakeRoom(urgent, run));
  Shared::Jobs& jobs = urgent ? shared.urgent : shared.ordinary;
  jobs.splice(jobs.end(), made);
  ++shared.added;
  if (entry.deadline < shared.reaps_at || entry.stop.stop_requested()) {
    shared.reaps_at = std::min(shared.reaps_at, entry.deadline);
    shared.may_have_ended.notify_one();
  }
  shared.draining ? shared.changed.notify_all() : shared.changed.notify_one();
  return absl::OkStatus();
}

}  // namespace braid::engine
