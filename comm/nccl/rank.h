#ifndef BRAID_COMM_NCCL_RANK_H_
#define BRAID_COMM_NCCL_RANK_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "comm/nccl/api.h"
#include "comm/nccl/calls.h"
#include "comm/nccl/pause.h"
#include "comm/nccl/release.h"
#include "comm/nccl/staged_reduction.h"
#include "engine/device/communicator.h"

namespace braid::nccl {

// One NCCL communicator, and how far its collectives have come. Each lies between two events, which
// tell when it could start and when it has ended. The rank's GPU must be current.
class Rank {
 public:
  Rank(const NcclApi& api, Handle handle, engine::Share share, Staging staging)
      : api_(api),
        device_(handle.device),
        share_(share),
        staging_(std::move(staging)),
        comm_(handle.comm) {}

  int device() const { return device_; }
  engine::Share share() const { return share_; }

  // These four are for the thread that launches.

  // Returns once the kernels are on the stream, which can take until the peers call too: NCCL
  // connects them on first use. Only a failure or Surrender ends that wait.
  absl::Status Launch(const Request& request, std::string_view label);
  // Fails once the communicator has, or is surrendered with a collective that has not ended.
  absl::StatusOr<bool> IsIdle();
  // The first collective that is not known to have ended.
  std::optional<std::string_view> Stuck();
  // Forgets the collectives so far, whose events are then used again.
  void Restart();

  // Any thread may call the rest.

  // Whether every collective is known to have ended. It asks nothing of the GPU.
  bool IsAtRest();
  // For how long the oldest collective has been seen waiting, once it could start.
  absl::StatusOr<engine::Timeout> Waited();
  // Gives up the communicator, which no thread is then using. An abort ends kernels early, the
  // peers' too, so no collective counts as ended from now on.
  Handle Surrender();

 private:
  struct Slot {
    std::unique_ptr<engine::Event> startable;
    std::unique_ptr<engine::Event> ended;
    std::string_view label = {};
  };

  absl::Status Enqueue(const Request& request, const Slot& slot);
  // A Submit.
  absl::Status SubmitGroup(GroupedCalls calls);
  // Needs the mutex.
  absl::Status Advance();

  const NcclApi api_;
  const int device_;
  const engine::Share share_;
  const Staging staging_;

  // Held for each call of NCCL, and never for one that can wait for a full queue of the GPU's.
  std::mutex mutex_;
  ncclComm_t comm_;
  std::vector<Slot> slots_;
  // Counts of slots, from the first. The last `begun_` may still be on its way to the stream.
  size_t ended_ = 0;
  size_t enqueued_ = 0;
  size_t begun_ = 0;
  std::optional<Clock::time_point> waiting_since_;  // Of slot `ended_`.
};

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_RANK_H_
