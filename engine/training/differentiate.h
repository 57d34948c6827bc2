// Reverse-mode differentiation, as a rewrite. No function here renumbers a graph's values.

#ifndef BRAID_ENGINE_TRAINING_DIFFERENTIATE_H_
#define BRAID_ENGINE_TRAINING_DIFFERENTIATE_H_

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// Brings an inferred graph to the operators that have rules, as far as it can, and infers it again.
// Its bodies must capture the sources, which are what `loss` is differentiated by.
absl::Status PrepareToDifferentiate(Graph& graph, ValueId loss, std::span<const ValueId> sources);

class Backward;

// The gradient rule of AllReduce, which depends on what the ranks minimize together.
using SumRule = std::function<void(Backward&)>;

// Appends the backward pass. `seed` is a scalar of the loss's wide type, by which the gradients are
// multiplied. Each has its source's shape and wide type, or is kNoValue if the loss does not vary
// with that source. The new values are numbered as they are computed, and have no facts yet.
absl::StatusOr<std::vector<ValueId>> AddGradients(Graph& graph, ValueId loss, ValueId seed,
                                                  std::span<const ValueId> sources,
                                                  const SumRule& of_sum = nullptr);

// Makes a graph a source again, in which no node's output is a constant.
void ForgetInference(Graph& graph);

absl::Status NoGradientReaches(const Graph& graph, ValueId source);

// braid::Differentiate, for a sorted graph.
absl::StatusOr<Graph> WithGradients(const Graph& model, std::span<const ValueId> weights,
                                    std::string_view loss, std::span<const std::string> names);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_DIFFERENTIATE_H_
