#ifndef BRAID_ENGINE_DISTRIBUTED_RENDEZVOUS_H_
#define BRAID_ENGINE_DISTRIBUTED_RENDEZVOUS_H_

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "engine/device/communicator.h"
#include "engine/execute/run_limits.h"

namespace braid::engine {

// The exchange with which processes open a run, and which a run that ends early can leave. An
// exchange cannot be cancelled, so a thread of this class then finishes it with a refusal: the
// others fail that run, and the next runs still meet.
//
// A run that may leave first sends only an empty text, to learn that all have come. If any does,
// all exchange again.
class Rendezvous {
 public:
  // What a process sends for a run that it has given up, for that reason.
  using Refusal = std::string (*)(absl::StatusCode why);

  // `world` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Rendezvous>> Create(World& world, Refusal refusal);
  // Aborts the world if refusals are still on their way.
  ~Rendezvous();

  // Refuses the next runs, and returns at once. Any thread may call it between runs.
  void Skip(absl::StatusCode why, int64_t runs = 1);

  // These are for the thread whose turn it is. The world is its own once AwaitRefusals succeeds.
  absl::Status AwaitRefusals(const RunOptions& options);
  // Returns the world's status in `exchanged`. If the run ends first it fails, and counts as
  // skipped. `mine` is not empty.
  absl::Status Meet(std::string_view mine, std::vector<std::string>& all, const RunOptions& options,
                    absl::Status& exchanged);

 private:
  Rendezvous(World& world, Refusal refusal) : world_(world), refusal_(refusal) {}

  absl::Status Exchange(std::string_view mine, std::vector<std::string>& all);
  void Serve();
  bool IsIdle() const { return !arriving_ && refusals_ == 0; }

  World& world_;
  const Refusal refusal_;
  std::vector<std::string> texts_;  // The thread's.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool arriving_ = false;  // The thread has an empty text to exchange,
  bool left_ = false;      // for a run that no longer waits for it.
  absl::Status arrival_;
  int64_t refusals_ = 0;  // Those that come after.
  absl::StatusCode why_ = absl::StatusCode::kCancelled;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_RENDEZVOUS_H_
