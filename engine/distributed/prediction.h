#ifndef BRAID_ENGINE_DISTRIBUTED_PREDICTION_H_
#define BRAID_ENGINE_DISTRIBUTED_PREDICTION_H_

#include <span>

#include "engine/distributed/session.h"

namespace braid::engine {

// See braid::PredictPlan. Each rank in turn is planned on the one device that the options name.
absl::StatusOr<Planned> PlanCluster(const Graph& source, const ShapeMap& shapes,
                                    SessionOptions options, const Cluster& cluster,
                                    std::span<const Backend> backends);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_PREDICTION_H_
