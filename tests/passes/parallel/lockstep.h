// Runs the ranks' graphs side by side, node by node, with collectives written as they are defined.

#ifndef BRAID_TESTS_PASSES_PARALLEL_LOCKSTEP_H_
#define BRAID_TESTS_PASSES_PARALLEL_LOCKSTEP_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "braid/graph.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/plan/plan.h"

namespace braid::test {

enum class Mode { kTensor, kData };

struct Ranks {
  // Takes each rank's graph through the whole pipeline.
  static absl::StatusOr<Ranks> Split(const Graph& model, const TensorMap& inputs, Mode mode,
                                     int ranks);

  // Each rank's outputs. It throws if the ranks disagree on a collective.
  std::vector<TensorMap> Run(const TensorMap& inputs) const;

  int Count(std::string_view op, int rank = 0) const;
  // Of the float constants that the rank's graph holds.
  int64_t WeightBytes(int rank) const;

  std::vector<engine::Graph> graphs;
  std::vector<engine::Plan::Split> splits;
};

}  // namespace braid::test

#endif  // BRAID_TESTS_PASSES_PARALLEL_LOCKSTEP_H_
