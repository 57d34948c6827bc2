// Every pass, in order.

#ifndef BRAID_ENGINE_PASSES_PIPELINE_H_
#define BRAID_ENGINE_PASSES_PIPELINE_H_

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "braid/session.h"
#include "engine/core/collective.h"
#include "engine/core/place.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/passes/partition/segment_role.h"
#include "engine/passes/passes.h"
#include "engine/passes/precision/narrow_products.h"
#include "engine/passes/shapes/shape_program.h"
#include "engine/plan/plan.h"

namespace braid::engine {

// What the passes depend on, apart from the graph.
struct PassOptions {
  const Target& target;
  const Evaluator& evaluate;
  Share share = {};
  std::span<const Place> places = {};  // Of the ranks.
  Parallel parallel = Parallel::kNone;
  SegmentRole role = {};  // For Specialize.
  std::optional<uint64_t> seed = {};
  uint64_t entropy = 0;  // Takes the place of a seed.
  Precision precision = Precision::kFloat32;
  NarrowWeights* narrow_weights = nullptr;          // Needed for a 16-bit precision.
  std::function<void(std::string_view)> warn = {};  // It may be empty.
};

struct RewrittenModel {
  Graph graph;
  Graph source;  // Inferred but not rewritten, and without its weights. See ShapeProgram::Create.
  std::vector<Plan::Split> splits;
};

// Folds constants, decomposes what the device declines, and raises quantized operators. The graph
// has been inferred, and its random operators have their counter.
absl::Status SimplifyModel(Graph& graph, const Evaluator& evaluate, const Target& target);

// Once for each model: the passes that ask nothing about extents. `graph` is sorted.
absl::StatusOr<RewrittenModel> RewriteModel(Graph graph, const PassOptions& options);

// The remaining passes, on a segment of the rewritten model, for which `shapes` was made. The
// result serves all shapes that keep its guards, and has only kernels, views, concatenations and
// communication.
absl::StatusOr<Graph> Specialize(const Graph& segment, ShapeProgram& shapes,
                                 const PassOptions& options);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PIPELINE_H_
