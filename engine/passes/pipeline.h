// The order of the rewrites. Each stage takes a sorted, inferred graph, and leaves it so.

#ifndef BRAID_ENGINE_PASSES_PIPELINE_H_
#define BRAID_ENGINE_PASSES_PIPELINE_H_

#include <functional>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/passes/passes.h"

namespace braid::engine {

// A further stage, which likewise leaves the graph sorted and inferred.
using Rewrite = std::function<absl::Status(Graph&)>;

// Once for each model and device: folds constants, and decomposes what the device declines.
absl::Status Simplify(Graph& graph, const Evaluator& evaluate, const Target& target);

// Once for each model and device, after Simplify. `before_epilogues` sees normalizations and
// activations as single nodes, and products still bare.
absl::Status Fuse(Graph& graph, const Target& target, const Rewrite& before_epilogues = nullptr);

// By value, whether its elements settle some shape, and so must be known to make a plan.
std::vector<bool> FindShapeSources(const Graph& graph);

// Lists, in one error, every operator that depends on a run's data and that has no kernel.
absl::Status CheckImplemented(const Graph& graph, const Target& target);

// Gives the inputs their shapes, and makes constants of those in `elements`. It infers nothing.
absl::Status BindInputs(Graph& graph, const ShapeMap& shapes, const TensorMap& elements);

// Once for each set of input shapes, after Fuse. `elements` holds the inputs that FindShapeSources
// names, as tensors that nothing will write again. Afterwards every shape is made of numbers, and
// only kernels, views, concatenations and communication are left. `on_numbers` sees it so, but
// before element-wise chains are fused. `before_chains` sees it with every other fusion made.
absl::Status Specialize(Graph& graph, const ShapeMap& shapes, const TensorMap& elements,
                        const Evaluator& evaluate, const Target& target,
                        const Rewrite& on_numbers = nullptr,
                        const Rewrite& before_chains = nullptr);

// Specialize folds a node on constants if either of these holds. `sources` is FindShapeSources'.
bool MustFold(const Graph& graph, const Node& node, const std::vector<bool>& sources,
              const Target& target);
bool IsWorthFolding(const Shape& output);

// The end of Specialize, for a graph that has been folded and has no dead nodes. Its result serves
// other shapes too (see Specialization), so a rewrite in it may ask which extents are equal, 0 or
// 1, but not how large one is. It may put extents only into the constant of a Reshape that it adds.
absl::Status RewriteOnNumbers(Graph& graph, const Target& target,
                              const Rewrite& on_numbers = nullptr,
                              const Rewrite& before_chains = nullptr);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PIPELINE_H_
