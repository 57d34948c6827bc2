// Makes each rank compute the loss of the whole batch from its own rows, by summing over the ranks
// wherever the graph sums over the rows. No function here renumbers a graph's values.

#ifndef BRAID_ENGINE_TRAINING_WHOLE_BATCH_H_
#define BRAID_ENGINE_TRAINING_WHOLE_BATCH_H_

#include <span>
#include <unordered_set>

#include "engine/training/crossings.h"
#include "engine/training/gradients/backward.h"

namespace braid::engine {

class WholeBatch {
 public:
  // Both are float64 scalars of the graph: the rows that count on the rank, and the number of
  // ranks.
  WholeBatch(Graph& graph, ValueId rows, ValueId ranks)
      : graph_(graph), rows_(rows), ranks_(ranks) {}

  // Rewrites the nodes that cross the batch, and infers the graph again.
  absl::Status Join(const Crossings& crossings, std::span<const ValueId> weights);

  // The gradient rule of the AllReduce nodes that Join adds, for the mean of the ranks' losses.
  void OfSum(Backward& back) const;

 private:
  void Decompose(Decomposer& out, const Crossing& crossing);
  void DecomposeReduction(Decomposer& out, const Crossing& crossing);
  // In float64. A rank with no rows that count gives `neutral`.
  Term Reduce(const Term& own, const char* reduction, double neutral) const;
  Term Sum(const Term& own, const Crossing& crossing);
  void PutCountsFirst(std::span<const ValueId> weights);

  Graph& graph_;
  const ValueId rows_;
  const ValueId ranks_;
  std::unordered_set<ValueId> alike_;  // The sums whose gradient is the same on all ranks.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_WHOLE_BATCH_H_
