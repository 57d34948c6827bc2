#ifndef BRAID_ENGINE_DEVICE_CPU_WORKER_POOL_H_
#define BRAID_ENGINE_DEVICE_CPU_WORKER_POOL_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/status.h"
#include "engine/device/cpu/loop_board.h"
#include "engine/device/cpu/spin_lock.h"

namespace braid::engine {

// A fixed number of compute slots, which serve both tasks and the loops inside them. At most that
// many threads work or spin at once, lent ones included. Idle workers spin briefly, then sleep.
// Nothing allocates after creation.
//
// While there are urgent tasks, the others are held back, so that idle slots help with the urgent
// ones' loops. Each urgent lender that leaves earns the longest-waiting other task a short turn.
class WorkerPool {
 public:
  class Task;

  // A thread that waits for some tasks and meanwhile runs them.
  class Lender {
   private:
    friend class WorkerPool;

    const WorkerPool* pool_ = nullptr;
    Task* started_ = nullptr;  // Those that Lend has yet to queue, the latest first.
    std::atomic<int> unfinished_ = 0;
    std::mutex mutex_;
    std::condition_variable finished_;
    bool released_ = false;
  };

  // Work that runs until it ends or has to wait. A task that has to wait returns, and so holds no
  // slot; whatever it waits for submits it again.
  class Task {
   public:
    virtual void Run() = 0;
    // Whether Run would compute nothing, and so needs no slot. Its owner asks while it is queued.
    virtual bool IsAbandoned() const = 0;

   protected:
    explicit Task(bool is_urgent = false) : is_urgent_(is_urgent) {}
    ~Task() = default;

   private:
    friend class WorkerPool;

    const bool is_urgent_;
    std::chrono::steady_clock::time_point turn_ends_;
    Task* next_ = nullptr;
    const Lender* owner_ = nullptr;
    int runner_ = kLentThread;  // Who ran it last, and may still have its data in the cache.
  };

  static absl::StatusOr<std::unique_ptr<WorkerPool>> Create(int slots);

  // No task may be queued or running.
  ~WorkerPool();

  // Queues a task that is not queued. Only `owner` among lenders may run it.
  void Submit(Task& task, const Lender* owner);

  // Calls `start`, which submits tasks, then works until Finish has been called `count` times.
  // This thread takes the first of them, and each worker the one that it had before if it can.
  void Lend(Lender& lender, int count, absl::FunctionRef<void()> start);
  // The lender may be gone as soon as this has been called for the last time.
  static void Finish(Lender& lender);

  // Whether a running task should submit itself again and return, before its next step.
  bool MustYield(const Task& task) const {
    return urgent_.load(std::memory_order_relaxed) > 0 && !task.is_urgent_ &&
           std::chrono::steady_clock::now() > task.turn_ends_;
  }

  // See CpuContext::ParallelFor. The caller is running a task.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> chunk);
  static bool InChunk();

 private:
  using Lock = std::unique_lock<SpinLock>;

  // Workers are numbered from 0.
  static constexpr int kLentThread = -1;

  explicit WorkerPool(int slots) : slots_(slots), boards_(slots), board_is_taken_(slots) {}

  void WorkerMain(int self);

  // These are called with the lock held, and may release it for a while.
  bool RunTask(Lock& lock, int self, const Lender* lender);
  bool Watch(Lock& lock, const Lender* lender);
  void AnnounceAndUnlock(Lock& lock);

  // These need the lock.
  int Runnable() const;
  void Append(Task& task);
  Task* TakeTask(int self, const Lender* lender);
  void Remove(Task& task, Task* before);
  int TakeBoard();

  // These do not.
  bool TakeSlot();
  bool HelpWithALoop();
  void RunAbandoned(const Lender& lender);

  const int slots_;
  std::vector<std::thread> workers_;
  std::vector<LoopBoard> boards_;  // Each running task has one.

  alignas(64) SpinLock lock_;
  Task* first_task_ = nullptr;
  Task* last_task_ = nullptr;
  int queued_ = 0;
  int queued_urgent_ = 0;
  bool owes_a_turn_ = false;
  int running_ = 0;   // Threads that run a task.
  int watching_ = 0;  // Threads that help with loops, and will see a task without being woken.
  int sleeping_ = 0;
  bool stopping_ = false;
  std::vector<bool> board_is_taken_;

  // Urgent tasks, queued or running, and their lenders. It changes under the lock.
  alignas(64) std::atomic<int> urgent_ = 0;

  // Slots that run a task or a chunk. A task's own loops never touch it.
  alignas(64) std::atomic<int> occupied_ = 0;

  // Changes whenever watching threads should look at the tasks again.
  alignas(64) std::atomic<uint32_t> news_ = 0;
  std::atomic<int> boards_used_ = 0;

  // A loop with no more chunks to offer than this has no cause to wake a worker.
  alignas(64) std::atomic<int64_t> enough_helpers_ = 0;

  alignas(64) std::mutex sleep_mutex_;
  std::condition_variable wake_;
  int wake_tokens_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_CPU_WORKER_POOL_H_
