// One training step as a graph: forward, backward, the sums over the ranks, and the update.

#ifndef BRAID_ENGINE_TRAINING_STEP_GRAPH_H_
#define BRAID_ENGINE_TRAINING_STEP_GRAPH_H_

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "braid/training.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// The step has these inputs and outputs after the model's own.
inline constexpr std::string_view kRowsInput = "$rows";    // float64: how many count on the rank.
inline constexpr std::string_view kRatesInput = "$rates";  // See optimizers.h.
inline constexpr std::string_view kLossOutput = "$loss";   // float64, of the whole batch.
inline constexpr std::string_view kFiniteOutput = "$finite";  // bool: whether the update applies.

using Converter = std::function<absl::StatusOr<Tensor>(const Tensor&, DType)>;

struct StepGraph {
  Graph graph;  // Its states are all that training changes, and have different names.
  // By state, the model's weight or state that it holds, perhaps in a wider type, or kNoValue.
  std::vector<ValueId> origins;
};

// `model` is sorted, and its bodies capture its weights. Unless the options name some, all weights
// train, and with `scalars` those of rank 0 too.
absl::StatusOr<StepGraph> MakeStepGraph(const Graph& model, std::span<const ValueId> weights,
                                        bool scalars, const TrainOptions& options,
                                        const Converter& convert);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_STEP_GRAPH_H_
