#include "engine/device/cpu/worker_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>

namespace braid::engine {
namespace {

// Longer than the gaps within a run, since a wake-up costs tens of microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsPerClockRead = 64;

thread_local bool in_chunk = false;

}  // namespace

// Lives on the stack of the thread that called ParallelFor.
struct WorkerPool::Loop {
  void ClaimChunks() {
    in_chunk = true;
    for (int64_t i = Claim(); i < count; i = Claim()) chunk(i);
    in_chunk = false;
  }

  int64_t Claim() { return claimed.fetch_add(1, std::memory_order_relaxed); }
  int64_t Unclaimed() const { return count - claimed.load(std::memory_order_relaxed); }

  const int64_t count;
  const absl::FunctionRef<void(int64_t)> chunk;
  std::atomic<int64_t> claimed = 0;
  std::atomic<int> helpers = 0;
  Loop* next = nullptr;
};

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Create(int slots) {
  std::unique_ptr<WorkerPool> pool(new WorkerPool(slots));
  try {
    pool->workers_.reserve(slots);
    for (int i = 0; i < slots; ++i)
      pool->workers_.emplace_back(&WorkerPool::WorkerMain, pool.get());
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("could not start ", slots, " worker threads: ", error.what()));
  }
  return pool;
}

WorkerPool::~WorkerPool() {
  {
    const std::scoped_lock sleep_lock(sleep_mutex_);
    const std::scoped_lock lock(lock_);
    stopping_ = true;
    wake_tokens_ += slots_;
    news_.fetch_add(1, std::memory_order_relaxed);
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void WorkerPool::WorkerMain() {
  Lock lock(lock_);
  bool keep_spinning = false;
  while (!stopping_) {
    if (Work(lock, nullptr)) {
      keep_spinning = true;
    } else if (keep_spinning && working_ + watching_ < slots_) {
      keep_spinning = Spin(lock, nullptr);
    } else {
      ++sleeping_;
      lock.unlock();
      {
        std::unique_lock sleep_lock(sleep_mutex_);
        wake_.wait(sleep_lock, [this] { return wake_tokens_ > 0; });
        --wake_tokens_;
      }
      lock.lock();
      // Whoever woke this thread counted it as watching.
      --watching_;
      keep_spinning = true;
    }
  }
}

WorkerPool::Task* WorkerPool::TakeTask(const Lender* lender) {
  Task* previous = nullptr;
  Task* task = first_task_;
  while (task != nullptr && lender != nullptr && task->owner_ != lender) {
    previous = task;
    task = task->next_;
  }
  if (task == nullptr) return nullptr;
  (previous != nullptr ? previous->next_ : first_task_) = task->next_;
  if (task == last_task_) last_task_ = previous;
  --queued_;
  return task;
}

WorkerPool::Loop* WorkerPool::FindLoop() const {
  Loop* loop = loops_;
  while (loop != nullptr && loop->Unclaimed() <= 0) loop = loop->next;
  return loop;
}

// Runs one task or helps with one loop, if there is a slot and something to do. Tasks come first:
// two streams on a core each lose less to synchronization than one stream on two.
bool WorkerPool::Work(Lock& lock, const Lender* lender) {
  if (working_ == slots_) return false;
  Task* task = TakeTask(lender);
  Loop* loop = task == nullptr ? FindLoop() : nullptr;
  if (task == nullptr && loop == nullptr) return false;
  ++working_;
  if (task != nullptr) {
    // This thread may be the one that was counted on for other work.
    AnnounceAndUnlock(lock);
    task->Run();
  } else {
    loop->helpers.fetch_add(1, std::memory_order_relaxed);
    lock.unlock();
    loop->ClaimChunks();
    loop->helpers.fetch_sub(1, std::memory_order_release);
  }
  lock.lock();
  --working_;
  return true;
}

// Returns false if nothing happened for a while.
bool WorkerPool::Spin(Lock& lock, const Lender* lender) {
  const uint32_t seen = news_.load(std::memory_order_relaxed);
  const auto happened = [&] {
    return news_.load(std::memory_order_relaxed) != seen ||
           (lender != nullptr && lender->unfinished_.load(std::memory_order_relaxed) == 0);
  };
  ++watching_;
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  Backoff backoff;
  for (int spins = 1; !happened(); ++spins) {
    if (spins % kSpinsPerClockRead == 0 && std::chrono::steady_clock::now() > deadline) break;
    backoff.Pause();
  }
  lock.lock();
  --watching_;
  return happened();
}

// Makes sure that enough threads will look at the work on offer.
void WorkerPool::AnnounceAndUnlock(Lock& lock) {
  int64_t wanted = queued_;
  for (const Loop* loop = loops_; loop != nullptr; loop = loop->next) {
    wanted += std::max<int64_t>(loop->Unclaimed(), 0);
  }
  const int wake = static_cast<int>(
      std::clamp<int64_t>(std::min<int64_t>(wanted, slots_ - working_) - watching_, 0, sleeping_));
  sleeping_ -= wake;
  watching_ += wake;
  if (wanted > 0) news_.fetch_add(1, std::memory_order_relaxed);
  lock.unlock();
  if (wake == 0) return;
  const std::scoped_lock sleep_lock(sleep_mutex_);
  wake_tokens_ += wake;
  for (int i = 0; i < wake; ++i) wake_.notify_one();
}

void WorkerPool::Submit(Task& task, const Lender* owner) {
  Lock lock(lock_);
  task.next_ = nullptr;
  task.owner_ = owner;
  (last_task_ != nullptr ? last_task_->next_ : first_task_) = &task;
  last_task_ = &task;
  ++queued_;
  AnnounceAndUnlock(lock);
}

void WorkerPool::Lend(Lender& lender, int count, absl::FunctionRef<void()> start) {
  if (count == 0) return;
  lender.unfinished_.store(count, std::memory_order_relaxed);
  Lock lock(lock_);
  // Counting this thread first spares a worker from waking for a task that it will take itself.
  ++watching_;
  lock.unlock();
  start();
  lock.lock();
  --watching_;
  while (lender.unfinished_.load(std::memory_order_relaxed) > 0) {
    if (Work(lock, &lender)) continue;
    // Another caller's task may outlast this one's, so a worker must take it.
    if (queued_ > 0 || working_ + watching_ >= slots_ || !Spin(lock, &lender)) break;
  }
  AnnounceAndUnlock(lock);
  std::unique_lock finish_lock(lender.mutex_);
  lender.finished_.wait(finish_lock, [&] { return lender.released_; });
}

void WorkerPool::Finish(Lender& lender) {
  if (lender.unfinished_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  const std::scoped_lock lock(lender.mutex_);
  lender.released_ = true;
  lender.finished_.notify_one();
}

void WorkerPool::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> chunk) {
  if (in_chunk) {
    for (int64_t i = 0; i < count; ++i) chunk(i);
    return;
  }
  Loop loop{count, chunk};
  if (count <= 1 || slots_ == 1) {
    loop.ClaimChunks();
    return;
  }
  // The caller keeps the first chunk, so that a thread meets the same data in successive loops.
  loop.claimed.store(1, std::memory_order_relaxed);
  Lock lock(lock_);
  loop.next = loops_;
  loops_ = &loop;
  AnnounceAndUnlock(lock);
  in_chunk = true;
  chunk(0);
  loop.ClaimChunks();

  lock.lock();
  Loop** link = &loops_;
  while (*link != &loop) link = &(*link)->next;
  *link = loop.next;
  lock.unlock();
  Backoff backoff;
  while (loop.helpers.load(std::memory_order_acquire) > 0) backoff.Pause();
}

bool WorkerPool::InChunk() { return in_chunk; }

}  // namespace braid::engine
