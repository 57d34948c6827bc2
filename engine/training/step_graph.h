// One training step as a graph: forward, backward, the sums over the ranks, and the update.

#ifndef BRAID_ENGINE_TRAINING_STEP_GRAPH_H_
#define BRAID_ENGINE_TRAINING_STEP_GRAPH_H_

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "braid/training.h"
#include "engine/graph/graph.h"
#include "engine/graph/weight_origins.h"

namespace braid::engine {

// Of the nodes that belong to none of the model's, and of the sums over the ranks.
inline constexpr std::string_view kStepNodeName = "step";

// The step has these inputs and outputs after the model's own.
inline constexpr std::string_view kRanksInput = "$ranks";  // float64
inline constexpr std::string_view kRowsInput = "$rows";    // float64: how many count on the rank.
inline constexpr std::string_view kRatesInput = "$rates";  // See optimizers.h.
inline constexpr std::string_view kLossOutput = "$loss";   // float64, of the whole batch.
inline constexpr std::string_view kFiniteOutput = "$finite";  // bool: whether the update applies.

using Converter = std::function<absl::StatusOr<Tensor>(const Tensor&, DType)>;

struct StepGraph {
  Graph graph;  // Its states are all that training changes, and have different names.
  // By state, the model's weight or state that it holds, perhaps in a wider type, or kNoValue.
  std::vector<ValueId> origins;
  // Why only one rank can train it, if that is so.
  absl::Status on_several_ranks = absl::OkStatus();
};

// What the trainer knows beside the graph.
struct StepContext {
  WeightOrigins origins = {};
  std::vector<std::string> batched_inputs;
  std::optional<TensorMap> checkpoint;  // The tensors of the one that is resumed.
};

// `model` is sorted, and its bodies capture its weights. Unless the options name some, all declared
// weights train. Of a file's, those train that are certainly weights or that the checkpoint holds.
absl::StatusOr<StepGraph> MakeStepGraph(const Graph& model, std::span<const ValueId> weights,
                                        const StepContext& context, const TrainOptions& options,
                                        const Converter& convert);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_STEP_GRAPH_H_
