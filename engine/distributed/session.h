#ifndef BRAID_ENGINE_DISTRIBUTED_SESSION_H_
#define BRAID_ENGINE_DISTRIBUTED_SESSION_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braid/session.h"
#include "engine/distributed/rank_consensus.h"
#include "engine/distributed/rank_threads.h"
#include "engine/distributed/rank_topology.h"
#include "engine/lower/link.h"
#include "engine/session/rank_session.h"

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
  bool alone() const { return threads_ == nullptr; }
  Share share() const { return {topology_.first_rank(), alone() ? 1 : topology_.ranks()}; }
  std::string devices() const;
  MemoryUsage memory() const;

  // A caller whose runs take turns holds a ticket of this for each.
  RunOrder& order() { return order_; }

  // See RankConsensus.
  void AllowUnevenInputs() { consensus_.AllowUnevenInputs(); }
  // Takes the place of a run that this process cannot make, so that the others fail theirs.
  absl::Status Refuse(const absl::Status& why);
  // The first failure among the processes, all of which must call it.
  absl::Status Agree(const absl::Status& own) const;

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
  using Binder = absl::FunctionRef<absl::StatusOr<ActiveRun>(size_t member)>;

  Session(RankTopology topology, std::unique_ptr<Rendezvous> rendezvous, Parallel parallel);

  absl::Status AddMembers(const Graph& source, const SessionOptions& options,
                          std::span<const Backend> backends, Role communication_role);
  RunMutex::Lock TurnToPrepare();
  absl::StatusOr<RunMutex::Lock> TurnToRun(const RunOptions& options);
  template <class Inputs>
  absl::StatusOr<Planned> Describe(
      const Inputs& inputs, absl::FunctionRef<Compiler::Result(RankSession&, Route&)> compile);
  absl::Status RunForFirst(const TensorMap& inputs, const TensorMap& outputs, TensorMap* allocated,
                           const RunRequest& request);
  absl::Status Execute(Binder bind, const RunRequest& request);
  absl::Status ExecuteInTurn(Binder bind, RunRequest& request);
  absl::Status LostLink() const;

  RankTopology topology_;
  std::unique_ptr<Rendezvous> rendezvous_;  // Null without other processes.
  RunOrder order_;
  const Parallel parallel_;
  std::vector<std::unique_ptr<Link>> links_;
  std::vector<std::unique_ptr<RankSession>> members_;

  RunMutex turn_;  // Held for a whole run, so that no two can mix their collectives.
  RankConsensus consensus_;
  std::vector<ActiveRun> runs_;
  std::vector<TensorMap> unwanted_outputs_;  // Of the members after the first.
  uint64_t runs_started_ = 0;  // All processes agree on it, whichever of them has failed a run.
  absl::Status ended_;
  std::unique_ptr<RankThreads> threads_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_SESSION_H_
