#ifndef BRAID_ENGINE_DEVICE_CPU_CPU_STREAM_H_
#define BRAID_ENGINE_DEVICE_CPU_CPU_STREAM_H_

#include <chrono>
#include <cstdint>
#include <vector>

#include "engine/device/cpu/cpu_device.h"
#include "engine/device/cpu/spin_lock.h"
#include "engine/device/cpu/worker_pool.h"

namespace braid::engine {

class CpuStream;

// Joins CPU streams, also those of different devices.
class CpuEvent final : public Event {
 public:
  explicit CpuEvent(bool timed) : timed_(timed) {}

  absl::StatusOr<double> MicrosecondsSince(const Event& earlier) const override;

 private:
  friend class CpuStream;

  const bool timed_;
  std::chrono::steady_clock::time_point time_;
  SpinLock lock_;
  bool pending_ = false;         // Recorded, and not yet reached.
  CpuStream* parked_ = nullptr;  // A list of the streams that wait for it.
};

// An asynchronous, in-order queue that a pool's slots drain. While it waits for an event it is
// parked and holds no slot. Its queues keep their capacity, so a warm stream allocates nothing.
class CpuStream final : public CpuContext, private WorkerPool::Task {
 public:
  // After a fault a run's launches are skipped, unless they are awaited elsewhere.
  enum Kind { kOrdinary, kUrgent, kAwaitedElsewhere };

  explicit CpuStream(WorkerPool& pool, Kind kind = kOrdinary)
      : Task(kind == kUrgent), pool_(pool), awaited_elsewhere_(kind == kAwaitedElsewhere) {}

  absl::Status Launch(const Kernel& kernel, const LaunchArgs& args) override;
  absl::Status Record(Event& event) override;
  absl::Status Wait(Event& event) override;
  void Flush() override { HandOver(nullptr); }

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> chunk) override {
    pool_.ParallelFor(count, chunk);
  }

  // Flushes, and tells `lender` once the stream has drained.
  void HandOver(WorkerPool::Lender* lender);
  // The first failed launch since the last call. The stream must have drained.
  absl::Status TakeStatus();

 private:
  struct Command {
    enum Kind { kLaunch, kRecord, kWait };

    Kind kind = kLaunch;
    const Kernel* kernel = nullptr;
    const LaunchArgs* args = nullptr;
    CpuEvent* event = nullptr;
  };

  void Run() override;
  bool IsAbandoned() const override;
  bool Skips(const Command& launch) const {
    return !awaited_elsewhere_ && launch.args->faults.Any();
  }
  void Resume();
  bool ParkOn(CpuEvent& event);
  static void Complete(CpuEvent& event);

  WorkerPool& pool_;
  const bool awaited_elsewhere_;
  std::vector<Command> held_;  // The enqueuing thread's.

  SpinLock lock_;
  std::vector<Command> flushed_;
  WorkerPool::Lender* lender_ = nullptr;
  bool busy_ = false;  // Queued in the pool, running or parked.

  // The running thread's.
  std::vector<Command> running_;
  size_t position_ = 0;
  absl::Status status_;
  CpuStream* next_parked_ = nullptr;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_CPU_CPU_STREAM_H_
