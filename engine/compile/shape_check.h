#ifndef BRAID_ENGINE_COMPILE_SHAPE_CHECK_H_
#define BRAID_ENGINE_COMPILE_SHAPE_CHECK_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// Rewrites drop and replace nodes, and with them what those assumed of symbols. This keeps the
// user's graph, without its weights, to hold each set of input shapes to all of it.
class ShapeCheck {
 public:
  // It checks nothing.
  ShapeCheck() = default;
  // For a graph that has been inferred and not rewritten.
  explicit ShapeCheck(Graph graph);

  // The arguments are those of Specialize. It works on a copy in `workspace`, which costs few
  // allocations if that still holds the one before.
  absl::Status Run(const ShapeMap& shapes, const TensorMap& elements,
                   Graph* workspace = nullptr) const;

  const Graph& graph() const { return graph_; }

 private:
  Graph graph_;  // Empty if there is nothing to check.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_SHAPE_CHECK_H_
