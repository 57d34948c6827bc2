#ifndef BRAID_ENGINE_DEVICE_CPU_WORKER_POOL_H_
#define BRAID_ENGINE_DEVICE_CPU_WORKER_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/status.h"
#include "engine/device/cpu/spin_lock.h"

namespace braid::engine {

// A fixed number of compute slots, which serve both tasks and the loops inside them. At most that
// many threads work or spin at once, lent ones included. Idle workers spin briefly, then sleep.
// Nothing allocates after creation.
class WorkerPool {
 public:
  // A thread that waits for some tasks and meanwhile runs them.
  class Lender {
   private:
    friend class WorkerPool;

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

   protected:
    ~Task() = default;

   private:
    friend class WorkerPool;

    Task* next_ = nullptr;
    const Lender* owner_ = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<WorkerPool>> Create(int slots);

  // No task may be queued or running.
  ~WorkerPool();

  // Queues a task that is not queued. Only `owner` among lenders may run it.
  void Submit(Task& task, const Lender* owner);

  // Calls `start`, which submits tasks, then works until Finish has been called `count` times.
  void Lend(Lender& lender, int count, absl::FunctionRef<void()> start);
  // The lender may be gone as soon as this has been called for the last time.
  static void Finish(Lender& lender);

  // See CpuContext::ParallelFor. The caller is running a task.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> chunk);
  static bool InChunk();

 private:
  struct Loop;
  using Lock = std::unique_lock<SpinLock>;

  explicit WorkerPool(int slots) : slots_(slots) {}

  void WorkerMain();

  // These are called with the lock held, and may release it for a while.
  bool Work(Lock& lock, const Lender* lender);
  bool Spin(Lock& lock, const Lender* lender);
  void AnnounceAndUnlock(Lock& lock);

  Task* TakeTask(const Lender* lender);
  Loop* FindLoop() const;

  const int slots_;
  std::vector<std::thread> workers_;

  alignas(64) SpinLock lock_;
  Task* first_task_ = nullptr;
  Task* last_task_ = nullptr;
  int queued_ = 0;
  Loop* loops_ = nullptr;
  int working_ = 0;   // Threads that hold a slot.
  int watching_ = 0;  // Threads that will look for work without being woken.
  int sleeping_ = 0;
  bool stopping_ = false;

  // Changes whenever spinning threads should look again.
  alignas(64) std::atomic<uint32_t> news_ = 0;

  alignas(64) std::mutex sleep_mutex_;
  std::condition_variable wake_;
  int wake_tokens_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_CPU_WORKER_POOL_H_
