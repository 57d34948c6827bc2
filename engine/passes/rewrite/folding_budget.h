#ifndef BRAID_ENGINE_PASSES_REWRITE_FOLDING_BUDGET_H_
#define BRAID_ENGINE_PASSES_REWRITE_FOLDING_BUDGET_H_

#include <cstdint>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// The memory and the work that rewriting a graph may spend on new constants. No memory limit or
// deadline covers those, so they are kept in proportion to the graph's own constants.
class FoldingBudget {
 public:
  explicit FoldingBudget(const Graph& graph);

  // These take the cost of computing a node whose shapes are all numbers.
  // For a node that runs could compute instead. False, and nothing is taken, if they should.
  bool TakeIfCheap(const Graph& graph, const Node& node);
  // For one that a shape needs.
  absl::Status Take(const Graph& graph, const Node& node);

  // For the tables of decompositions.
  absl::Status TakeTable(int64_t bytes);

 private:
  bool TryToTake(const Graph& graph, const Node& node);

  int64_t bytes_;
  int64_t table_bytes_;
  double work_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_FOLDING_BUDGET_H_
