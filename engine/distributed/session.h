#ifndef BRAID_ENGINE_DISTRIBUTED_SESSION_H_
#define BRAID_ENGINE_DISTRIBUTED_SESSION_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braid/session.h"
#include "engine/distributed/rank_group.h"
#include "engine/distributed/rank_topology.h"
#include "engine/lower/link.h"
#include "engine/session/rank_session.h"
#include "engine/session/run_merger.h"

namespace braid::engine {

// A plan, with the outputs of its first rank.
struct Planned {
  Plan plan;
  std::vector<Program::Port> outputs;
};

// What braid::Session does, apart from RunAsync: a RankSession for each rank of this process, run
// in step with one another and with those of other processes. A lone rank's is simply called. Any
// number of threads may call it at once. A failed allocation on the host may throw.
class Session {
 public:
  // See RankSession::Create. Collectives get a stream of `communication_role`; only a measurement
  // of what that stream gains has cause to change it.
  static absl::StatusOr<std::unique_ptr<Session>> Create(
      const Graph& source, const SessionOptions& options, std::span<const Backend> backends,
      const Transports& transports, Role communication_role = Role::kCommunication);

  // A lone rank on the device runtime of `host`, which need not outlive it.
  static absl::StatusOr<std::unique_ptr<Session>> CreateBeside(const Session& host,
                                                               const Graph& source,
                                                               const SessionOptions& options,
                                                               std::span<const Backend> backends);

  ~Session();

  RankSession& first() const { return *members_[0]; }
  RankSession& member(size_t index) const { return *members_[index]; }
  size_t size() const { return members_.size(); }
  bool alone() const { return group_ == nullptr; }
  // Whether runs start in the order of the calls, and whether one may then start before the last
  // has ended.
  bool takes_turns() const { return !alone() || first().assigns_state(); }
  bool overlaps() const { return overlaps_ || !takes_turns(); }
  Share share() const { return {topology_.first_rank(), alone() ? 1 : topology_.ranks()}; }
  std::string devices() const;
  MemoryUsage memory() const;

  // A call that takes turns uses the ticket that its thread holds, or else takes one.
  RunOrder& order() { return order_; }

  // See RankConsensus.
  void AllowUnevenInputs() {
    if (group_ != nullptr) group_->AllowUnevenInputs();
  }
  // Takes the place of a run that this process cannot make, so that the others fail theirs.
  absl::Status Refuse(const absl::Status& why);
  // The first failure among the processes, all of which must call it.
  absl::Status Agree(const absl::Status& own) const;

  // Copies of a rank's states, on the host.
  absl::StatusOr<TensorMap> ReadStates(size_t member);

  absl::Status Warmup(const ShapeMap& smallest, const ShapeMap& largest);
  absl::StatusOr<Planned> PlanFor(const TensorMap& inputs);
  absl::StatusOr<Planned> PlanForShapes(const ShapeMap& shapes);

  absl::StatusOr<TensorMap> Run(const TensorMap& inputs, const RunRequest& request = {});
  absl::Status RunInto(const TensorMap& inputs, const TensorMap& outputs,
                       const RunRequest& request = {});
  absl::StatusOr<std::vector<TensorMap>> RunEach(std::span<const TensorMap> inputs,
                                                 const RunRequest& request = {});

  // See RankSession::Start. With several ranks the run ends here.
  absl::StatusOr<ActiveRun> Start(const TensorMap& inputs, TensorMap& outputs,
                                  const RunRequest& request);

 private:
  Session(RankTopology topology, std::unique_ptr<Rendezvous> rendezvous, Parallel parallel);

  absl::Status AddMembers(const Graph& source, const SessionOptions& options,
                          std::span<const Backend> backends, Role communication_role);
  absl::Status AddMerger();
  template <class Work>
  auto InTurn(RunOrder::Ticket::Kind kind, const RunOptions& options, const Work& work);
  template <class Work>
  auto BetweenRuns(const Work& work);
  template <class Inputs>
  absl::StatusOr<Planned> Describe(const Inputs& inputs, std::span<const Route> routes);
  absl::Status Execute(const TensorMap& inputs, const TensorMap& outputs, TensorMap* allocated,
                       const RunRequest& request);
  absl::Status RunGroup(const TensorMap* inputs, const RunRequest& request, RankGroup::Job job);

  RankTopology topology_;
  std::unique_ptr<Rendezvous> rendezvous_;  // Null without other processes.
  RunOrder order_;
  const Parallel parallel_;
  std::vector<std::unique_ptr<Link>> links_;
  std::vector<std::unique_ptr<RankSession>> members_;
  bool overlaps_ = false;
  std::unique_ptr<RankGroup> group_;   // Null for a lone rank.
  std::unique_ptr<RunMerger> merger_;  // Null unless runs are merged.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_SESSION_H_
