#ifndef BRAID_ENGINE_DISTRIBUTED_RANK_TOPOLOGY_H_
#define BRAID_ENGINE_DISTRIBUTED_RANK_TOPOLOGY_H_

#include <memory>
#include <span>
#include <vector>

#include "braid/session.h"
#include "engine/compile/rank_info.h"
#include "engine/device/communicator.h"

namespace braid::engine {

// The ranks of a session, with their devices and transport. Every process of a world must make each
// call, and a failure on one fails all.
class RankTopology {
 public:
  // Finds the ranks, and checks that all have this model and these options. Only for a model that
  // `communicates` does it look for other processes. They also get the failure in `so_far`.
  static absl::StatusOr<RankTopology> Gather(const Graph& model, bool communicates,
                                             const SessionOptions& options,
                                             std::span<const Backend> backends,
                                             const Transports& transports,
                                             const absl::Status& so_far = absl::OkStatus());

  int ranks() const { return static_cast<int>(places_.size()); }
  // This process has `local_ranks`, from `first_rank` on.
  int first_rank() const { return world_ != nullptr ? world_->share().rank : 0; }
  int local_ranks() const { return world_ != nullptr ? 1 : ranks(); }
  std::span<const Place> places() const { return places_; }
  std::span<const Place> local_places() const {
    return places().subspan(first_rank(), local_ranks());
  }
  // Null if this is the only process, even under a launcher.
  World* world() const { return world_.get(); }
  // Runs that overlap need a world for their outcomes and one for their collectives, since a world
  // does one thing at a time. Before Connect.
  absl::Status JoinForOverlap(const SessionOptions& options, const Transports& transports);
  World* world_of_outcomes() const { return outcomes_ != nullptr ? outcomes_.get() : world(); }
  // Fails every wait on another process, from any thread.
  void Abort(const absl::Status& why) const;

  // See RankInfo.
  uint64_t entropy() const { return entropy_; }

  // The options, with this rank's share of the cores.
  SessionOptions ForOneRank(SessionOptions options) const;

  // The first failure among the processes.
  absl::Status Agree(const absl::Status& own) const;

  // A communicator for each local rank, valid until Disconnect, which must precede the devices'
  // end.
  absl::StatusOr<std::vector<Communicator*>> Connect(std::span<Device* const> devices,
                                                     const SessionOptions& options,
                                                     const Transports& transports);
  void Disconnect() { communicators_.clear(); }

 private:
  std::unique_ptr<World> world_;
  std::unique_ptr<World> outcomes_;
  std::unique_ptr<World> collectives_;
  std::vector<Place> places_;  // By rank.
  uint64_t entropy_ = DrawEntropy();
  int threads_of_process_ = 0;  // Its share of the machine, among those of the world.
  Communicators communicators_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_RANK_TOPOLOGY_H_
