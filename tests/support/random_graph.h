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
  static RandomGraph Make(uint64_t seed);

  testing::AssertionResult IsMatchedBy(const TensorMap& outputs) const;

  Graph graph;
  TensorMap inputs;
  std::vector<reference::Array> expected;  // In the outputs' order.
};

}  // namespace braid::test

#endif  // BRAID_TESTS_SUPPORT_RANDOM_GRAPH_H_
