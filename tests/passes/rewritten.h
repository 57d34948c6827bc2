#ifndef BRAID_TESTS_PASSES_REWRITTEN_H_
#define BRAID_TESTS_PASSES_REWRITTEN_H_

#include <string>

#include "braid/graph_builder.h"

namespace braid::test {

// What the rewrites make of a graph on the CPU, and what that computes.
struct Rewritten {
  std::string ops;  // The plan's steps, such as "FusedMatMul Softmax".
  TensorMap outputs;
};

Rewritten Rewrite(const GraphBuilder& builder, const TensorMap& inputs);

}  // namespace braid::test

#endif  // BRAID_TESTS_PASSES_REWRITTEN_H_
