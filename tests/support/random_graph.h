#ifndef BRAID_TESTS_SUPPORT_RANDOM_GRAPH_H_
#define BRAID_TESTS_SUPPORT_RANDOM_GRAPH_H_

#include <cstdint>
#include <vector>

#include "braid/graph.h"
#include "tests/support/reference.h"

namespace braid::test {

// A graph of small float tensors with branches, views, fusable chains and values that are read
// several times, and what a serial run of it gives.
struct RandomGraph {
  struct Kind {
    // Adds Concats of products that are wide enough to be written in place.
    bool wide_concats = false;
    // Every value has the batch as its first axis, and no node mixes its rows.
    bool keeps_rows_apart = false;
    // With 2 or more, the graph has collectives for that many ranks, which get the same inputs.
    int ranks = 1;
  };

  static RandomGraph Make(uint64_t seed);
  static RandomGraph Make(uint64_t seed, Kind kind);

  testing::AssertionResult IsMatchedBy(const TensorMap& outputs) const;

  Graph graph;
  TensorMap inputs;
  std::vector<reference::Array> expected;  // In the outputs' order.
};

}  // namespace braid::test

#endif  // BRAID_TESTS_SUPPORT_RANDOM_GRAPH_H_
