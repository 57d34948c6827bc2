// Finding what is trained, and what it is trained for. No function here renumbers a graph's values.

#ifndef BRAID_ENGINE_TRAINING_WEIGHTS_H_
#define BRAID_ENGINE_TRAINING_WEIGHTS_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// Bodies hold copies of the constants that they read. This has them capture these instead.
void CaptureWeights(Graph& graph, std::span<const ValueId> weights);

absl::StatusOr<ValueId> FindOutput(const Graph& graph, std::string_view name);
// An output of an inferred graph, which must be one number.
absl::StatusOr<ValueId> FindNumber(const Graph& graph, std::string_view name);
// The same, of a floating-point type.
absl::StatusOr<ValueId> FindLoss(const Graph& graph, std::string_view name);

// The floating-point values of these names among `candidates`, which errors call `what`.
absl::StatusOr<std::vector<ValueId>> FindNamed(const Graph& graph,
                                               std::span<const ValueId> candidates,
                                               std::span<const std::string> names,
                                               std::string_view what);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_WEIGHTS_H_
