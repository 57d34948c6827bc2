#ifndef BRAID_ENGINE_API_ACCESS_H_
#define BRAID_ENGINE_API_ACCESS_H_

#include <vector>

#include "braid/graph.h"
#include "braid/plan.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/graph/value_info.h"
#include "engine/graph/weight_origins.h"

namespace braid::engine {

struct Plan;

struct WeightList {
  std::vector<ValueId> ids;
  WeightOrigins origins = {};
};

// The way between the public handles and what they hold.
struct Access {
  // Sorts the nodes, checks that their operators are supported, and infers every value.
  static absl::StatusOr<braid::Graph> MakeGraph(Graph graph, WeightList weights = {});
  // The same for a graph that may have the operators which only rewrites create.
  static absl::StatusOr<braid::Graph> MakeRewritten(Graph graph, WeightList weights);
  // The graph as it was given, but sorted.
  static const Graph& Source(const braid::Graph& graph);
  static const WeightList& WeightsOf(const braid::Graph& graph);

  static braid::Plan MakePlan(Plan plan, std::vector<ValueInfo> outputs);
};

// Of a graph that has been inferred.
std::vector<ValueInfo> ValueInfos(const Graph& graph, const std::vector<ValueId>& ids);
std::vector<ValueInfo> OutputInfos(const Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_API_ACCESS_H_
