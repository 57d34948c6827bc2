#include "engine/distributed/prediction.h"

#include <cmath>
#include <utility>
#include <vector>

#include "engine/plan/merge.h"
#include "engine/plan/verifier.h"
#include "engine/session/devices.h"
#include "engine/session/options.h"

namespace braid::engine {

absl::StatusOr<Planned> PlanCluster(const Graph& source, const ShapeMap& shapes,
                                    SessionOptions options, const Cluster& cluster,
                                    std::span<const Backend> backends) {
  if (cluster.ranks < 1 || cluster.ranks > kMaxLocalRanks) {
    return Invalid("a cluster has from 1 to ", kMaxLocalRanks, " ranks, not ", cluster.ranks);
  }
  if (!std::isfinite(cluster.link_bytes_per_second) || cluster.link_bytes_per_second < 1) {
    return Invalid("a link carries at least a byte a second, not ", cluster.link_bytes_per_second);
  }
  BRAID_RETURN_IF_ERROR(CheckRanges(options));
  BRAID_ASSIGN_OR_RETURN(const std::vector<Place> named, NamedPlaces(options));
  if (!named.empty()) options.devices = named[0].ToString();
  std::vector<Place> places(cluster.ranks);
  std::vector<Plan> plans;
  Planned planned;
  for (int rank = 0; rank < cluster.ranks; ++rank) {
    BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Device> device, ChooseDevice(options, backends));
    for (int i = 0; i < cluster.ranks; ++i) places[i] = {device->place().kind, i};
    Link link({rank, cluster.ranks});
    const RankInfo rank_info{
        .link = &link, .places = places, .link_bytes_per_ns = cluster.link_bytes_per_second / 1e9};
    BRAID_ASSIGN_OR_RETURN(
        const std::unique_ptr<RankSession> session,
        RankSession::Create(source, options, backends, std::move(device), rank_info));
    BRAID_ASSIGN_OR_RETURN(const auto executable, session->CompileForShapes(shapes));
    if (rank == 0) planned.outputs = executable->program.outputs;
    plans.push_back(session->Describe(*executable, places[rank]));
    BRAID_ASSIGN_OR_RETURN(const Variant* const variant, session->VariantFor(shapes));
    plans.back().splits = variant->splits();
  }
  planned.plan = MergePlans(std::move(plans));
  BRAID_RETURN_IF_ERROR(Annotate("the ranks' plans do not match", Verify(planned.plan)));
  return planned;
}

}  // namespace braid::engine
