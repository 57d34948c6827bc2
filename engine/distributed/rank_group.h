#ifndef BRAID_ENGINE_DISTRIBUTED_RANK_GROUP_H_
#define BRAID_ENGINE_DISTRIBUTED_RANK_GROUP_H_

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/distributed/rank_consensus.h"
#include "engine/distributed/rank_topology.h"
#include "engine/lower/link.h"
#include "engine/session/rank_session.h"

namespace braid::engine {

// Drives the runs of several ranks. Each rank of this process follows the host program on a thread
// of its own. At a segment that meets, all bind, agree, enqueue, wait, agree again and commit. Any
// thread may call it.
class RankGroup {
 public:
  // What one rank has for one run.
  struct Part {
    size_t member;
    RunRequest& request;
    Timeline* timeline;  // Only the first has it, and only if it is wanted.
    Seat& seat;
    TensorMap& spare_outputs;  // For a rank whose outputs nobody wants. They last to the next run.
  };
  using Job = absl::FunctionRef<absl::Status(const Part&)>;

  // All of these must outlive the group.
  struct Ranks {
    RankTopology& topology;
    Rendezvous* rendezvous;  // Null without other processes.
    RunOrder& order;
    std::span<const std::unique_ptr<Link>> links;
    std::span<const std::unique_ptr<RankSession>> members;
  };

  // With `overlaps`, a run passes its turn on once its last segment is enqueued.
  RankGroup(const Ranks& ranks, bool same_inputs, bool overlaps);
  ~RankGroup();

  void AllowUnevenInputs() { opening_.AllowUnevenInputs(); }

  // Calls `job` for each rank, in the ticket's turn. A job that returns before the run's last
  // meeting fails the run on all ranks. `inputs` are those that all ranks share, if they do.
  absl::Status Run(RunOrder::Ticket& ticket, const RunRequest& request, const TensorMap* inputs,
                   Job job);

 private:
  class Crew;

  absl::StatusOr<std::unique_ptr<Crew>> TakeCrew(const RunOptions& options);
  // Ends the session if a link has failed, or with `lost`. Returns why it has ended, if it has.
  absl::Status NoteLosses(const absl::Status& lost = absl::OkStatus());

  const Ranks ranks_;
  const bool overlaps_;
  // For the run whose turn it is.
  RankConsensus opening_;
  uint64_t runs_started_ = 0;  // All processes agree on it, whichever of them has failed a run.
  // For the oldest run.
  RankConsensus closing_;

  std::mutex mutex_;
  absl::Status ended_;
  std::vector<std::unique_ptr<Crew>> idle_;
  size_t crews_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_RANK_GROUP_H_
