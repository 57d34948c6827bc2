#include "engine/device/cpu/worker_pool.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace braid::engine {
namespace {

// Longer than the gaps within a run, since a wake-up costs tens of microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsPerClockRead = 64;
// How long a run that has ended may go on waiting for a slot.
constexpr auto kAbandonedCheck = std::chrono::milliseconds(5);
// For so long, a task that was held back starts further steps.
constexpr auto kOwedTurn = std::chrono::microseconds(200);

thread_local bool in_chunk = false;
thread_local LoopBoard* own_board = nullptr;          // Of the task that this thread runs.
thread_local WorkerPool::Lender* starting = nullptr;  // While this thread submits its tasks.

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Create(int slots) {
  std::unique_ptr<WorkerPool> pool(new WorkerPool(slots));
  try {
    pool->workers_.reserve(slots);
    for (int i = 0; i < slots; ++i)
      pool->workers_.emplace_back(&WorkerPool::WorkerMain, pool.get(), i);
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

void WorkerPool::WorkerMain(int self) {
  Lock lock(lock_);
  bool keep_watching = false;
  while (!stopping_) {
    if (RunTask(lock, self, nullptr)) {
      keep_watching = true;
    } else if (keep_watching && running_ + watching_ < slots_) {
      keep_watching = Watch(lock, nullptr);
    } else {
      ++sleeping_;
      // A loop may have counted on this thread just now.
      AnnounceAndUnlock(lock);
      {
        std::unique_lock sleep_lock(sleep_mutex_);
        wake_.wait(sleep_lock, [this] { return wake_tokens_ > 0; });
        --wake_tokens_;
      }
      lock.lock();
      // Whoever woke this thread counted it as watching.
      --watching_;
      keep_watching = true;
    }
  }
}

int WorkerPool::Runnable() const {
  if (urgent_.load(std::memory_order_relaxed) == 0) return queued_;
  return queued_urgent_ + (owes_a_turn_ && queued_ > queued_urgent_ ? 1 : 0);
}

void WorkerPool::Append(Task& task) {
  if (task.is_urgent_) {
    ++queued_urgent_;
    ++urgent_;
  }
  task.next_ = nullptr;
  (last_task_ != nullptr ? last_task_->next_ : first_task_) = &task;
  last_task_ = &task;
  ++queued_;
}

WorkerPool::Task* WorkerPool::TakeTask(int self, const Lender* lender) {
  Task* task = nullptr;
  Task* before = nullptr;
  const bool pays_a_turn = owes_a_turn_ && queued_ > queued_urgent_;
  const bool wants_urgent = !pays_a_turn && urgent_.load(std::memory_order_relaxed) > 0;
  for (Task *previous = nullptr, *next = first_task_; next != nullptr;
       previous = std::exchange(next, next->next_)) {
    if (next->is_urgent_ != wants_urgent || (lender != nullptr && next->owner_ != lender)) continue;
    // A worker looks for the task that it knows only within the oldest run, so that none starves.
    const bool is_familiar = lender == nullptr && next->runner_ == self;
    if (task == nullptr || (is_familiar && next->owner_ == task->owner_)) {
      task = next;
      before = previous;
      if (is_familiar) break;
    }
  }
  if (task == nullptr || !TakeSlot()) return nullptr;
  Remove(*task, before);
  task->runner_ = self;
  if (pays_a_turn) {
    owes_a_turn_ = false;
    task->turn_ends_ = std::chrono::steady_clock::now() + kOwedTurn;
  }
  return task;
}

void WorkerPool::Remove(Task& task, Task* before) {
  (before != nullptr ? before->next_ : first_task_) = task.next_;
  if (&task == last_task_) last_task_ = before;
  --queued_;
  if (task.is_urgent_) --queued_urgent_;
}

// Other runs may hold every slot for long, and a run that has ended must not wait for them.
void WorkerPool::RunAbandoned(const Lender& lender) {
  for (;;) {
    Lock lock(lock_);
    Task* before = nullptr;
    Task* task = first_task_;
    while (task != nullptr && !(task->owner_ == &lender && task->IsAbandoned())) {
      before = std::exchange(task, task->next_);
    }
    if (task == nullptr) return;
    Remove(*task, before);
    if (task->is_urgent_) --urgent_;
    AnnounceAndUnlock(lock);
    task->Run();
  }
}

int WorkerPool::TakeBoard() {
  int board = 0;
  while (board_is_taken_[board]) ++board;
  board_is_taken_[board] = true;
  if (board == boards_used_.load(std::memory_order_relaxed)) boards_used_.store(board + 1);
  return board;
}

bool WorkerPool::TakeSlot() {
  int occupied = occupied_.load();
  while (occupied < slots_) {
    if (occupied_.compare_exchange_weak(occupied, occupied + 1)) return true;
  }
  return false;
}

// Returns false if there was no task or no slot.
bool WorkerPool::RunTask(Lock& lock, int self, const Lender* lender) {
  Task* task = TakeTask(self, lender);
  if (task == nullptr) return false;
  const bool is_urgent = task->is_urgent_;
  ++running_;
  const int board = TakeBoard();
  // This thread may be the one that was counted on for other work.
  AnnounceAndUnlock(lock);
  // A kernel of the user's may run another session.
  LoopBoard* const outer = std::exchange(own_board, &boards_[board]);
  task->Run();
  own_board = outer;
  lock.lock();
  board_is_taken_[board] = false;
  --running_;
  --occupied_;
  if (is_urgent) --urgent_;
  return true;
}

bool WorkerPool::HelpWithALoop() {
  const int used = boards_used_.load(std::memory_order_relaxed);
  for (int board = 0; board < used; ++board) {
    if (boards_[board].Unclaimed() == 0 || !TakeSlot()) continue;
    const bool outer = std::exchange(in_chunk, true);
    boards_[board].Help();
    in_chunk = outer;
    --occupied_;
    return true;
  }
  return false;
}

// Helps with loops until there is news of tasks. Those come first: two streams on a core each lose
// less to synchronization than one stream on two. Returns false if nothing happened for a while.
bool WorkerPool::Watch(Lock& lock, const Lender* lender) {
  const uint32_t seen = news_.load(std::memory_order_relaxed);
  const auto happened = [&] {
    return news_.load(std::memory_order_relaxed) != seen ||
           (lender != nullptr && lender->unfinished_.load(std::memory_order_relaxed) == 0);
  };
  ++watching_;
  AnnounceAndUnlock(lock);
  std::chrono::steady_clock::time_point deadline;
  Backoff backoff;
  for (int spins = 1; !happened(); ++spins) {
    if (HelpWithALoop()) {
      spins = 0;
      backoff = {};
      continue;
    }
    if (spins % kSpinsPerClockRead == 0) {
      const auto now = std::chrono::steady_clock::now();
      if (spins == kSpinsPerClockRead) deadline = now + kSpinTime;
      if (now > deadline) break;
    }
    backoff.Pause();
  }
  lock.lock();
  --watching_;
  return happened();
}

// Makes sure that enough threads will look at the work on offer.
void WorkerPool::AnnounceAndUnlock(Lock& lock) {
  const int room = std::min(slots_ - running_ - watching_, sleeping_);
  // This is written before the boards are read, and ParallelFor does the reverse. So either a new
  // loop is seen here, or its owner sees that it has too few helpers.
  const int64_t enough =
      room > 0 ? watching_ / std::max(running_, 1) : std::numeric_limits<int64_t>::max();
  if (enough_helpers_.load(std::memory_order_relaxed) != enough) enough_helpers_.store(enough);
  int wake = 0;
  if (room > 0) {
    int64_t wanted = Runnable();
    for (int board = boards_used_.load(); board-- > 0;) wanted += boards_[board].Unclaimed();
    // Read after the boards, so that a helper is never missed both here and there.
    const int helping = occupied_.load() - running_;
    wake = static_cast<int>(std::clamp<int64_t>(wanted + helping - watching_, 0, room));
    sleeping_ -= wake;
    watching_ += wake;
  }
  if (Runnable() > 0 || running_ + watching_ > slots_)
    news_.fetch_add(1, std::memory_order_relaxed);
  lock.unlock();
  if (wake == 0) return;
  const std::scoped_lock sleep_lock(sleep_mutex_);
  wake_tokens_ += wake;
  for (int i = 0; i < wake; ++i) wake_.notify_one();
}

void WorkerPool::Submit(Task& task, const Lender* owner) {
  task.owner_ = owner;
  if (owner != nullptr && owner == starting && owner->pool_ == this) {
    task.next_ = std::exchange(starting->started_, &task);
    return;
  }
  Lock lock(lock_);
  Append(task);
  AnnounceAndUnlock(lock);
}

void WorkerPool::Lend(Lender& lender, int count, absl::FunctionRef<void()> start) {
  if (count == 0) return;
  lender.pool_ = this;
  lender.unfinished_.store(count, std::memory_order_relaxed);
  {
    // The tasks are queued all at once, so that no worker takes one that is better left to another.
    starting = &lender;
    const absl::Cleanup stop = [] { starting = nullptr; };
    start();
  }
  Task* in_order = nullptr;
  while (Task* task = lender.started_) {
    lender.started_ = std::exchange(task->next_, in_order);
    in_order = task;
  }
  Lock lock(lock_);
  // Others stay held back until this thread has woken, or it might wait long for a core.
  const bool is_urgent = in_order != nullptr && in_order->is_urgent_;
  if (is_urgent) ++urgent_;
  while (in_order != nullptr) Append(*std::exchange(in_order, in_order->next_));
  while (lender.unfinished_.load(std::memory_order_relaxed) > 0) {
    if (RunTask(lock, kLentThread, &lender)) continue;
    // Another caller's task may outlast this one's, so a worker must take it.
    if (Runnable() > 0 || running_ + watching_ >= slots_ || !Watch(lock, &lender)) break;
  }
  AnnounceAndUnlock(lock);
  std::unique_lock finish_lock(lender.mutex_);
  while (
      !lender.finished_.wait_for(finish_lock, kAbandonedCheck, [&] { return lender.released_; })) {
    finish_lock.unlock();
    RunAbandoned(lender);
    finish_lock.lock();
  }
  if (!is_urgent) return;
  finish_lock.unlock();
  lock.lock();
  --urgent_;
  owes_a_turn_ = queued_ > queued_urgent_;
  AnnounceAndUnlock(lock);
}

void WorkerPool::Finish(Lender& lender) {
  if (lender.unfinished_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  const std::scoped_lock lock(lender.mutex_);
  lender.released_ = true;
  lender.finished_.notify_one();
}

void WorkerPool::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> chunk) {
  const bool nested = std::exchange(in_chunk, true);
  if (nested || count <= 1 || slots_ == 1) {
    for (int64_t i = 0; i < count; ++i) chunk(i);
  } else {
    LoopBoard& board = *own_board;
    board.Post(count, chunk);
    if (count - 1 > enough_helpers_.load()) {
      Lock lock(lock_);
      AnnounceAndUnlock(lock);
    }
    board.Complete(count, chunk);
  }
  in_chunk = nested;
}

bool WorkerPool::InChunk() { return in_chunk; }

}  // namespace braid::engine
