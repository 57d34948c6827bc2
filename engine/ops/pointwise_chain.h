// What a FusedPointwise node computes, and how its attributes say so.

#ifndef BRAID_ENGINE_OPS_POINTWISE_CHAIN_H_
#define BRAID_ENGINE_OPS_POINTWISE_CHAIN_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

inline constexpr std::string_view kFusedPointwiseOp = "FusedPointwise";

// These keep a kernel's arguments small.
inline constexpr int kMaxChainInputs = 8;
inline constexpr int kMaxChainRank = 8;

// A FusedMatMul or FusedConv may end with a chain, in place of its "activation". That reads the
// sums and then the node's inputs from this one on, each with one element or one for each channel.
// All its steps give float32 or bool.
inline constexpr int kFirstEpilogueInput = 4;
inline constexpr int kMaxEpilogueSteps = 8;

// One operator of a chain. The last one's result is the node's output.
struct ChainStep {
  std::string op;          // Gelu's tanh form is "GeluTanh".
  DType dtype = kFloat32;  // Of the result, which is rounded to it.
  // The node's inputs are numbered from 0, and the steps' results follow them.
  std::vector<int> operands;
  float alpha = 0;  // Of LeakyRelu.
};

Attributes EncodeChain(std::span<const ChainStep> steps);

// For a node that has all of the attributes. Fails unless there is a step, and each reads only what
// comes before it.
absl::StatusOr<std::vector<ChainStep>> DecodeChain(const Node& node, size_t inputs);
inline absl::StatusOr<std::vector<ChainStep>> DecodeChain(const Node& node) {
  return DecodeChain(node, node.inputs.size());
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_POINTWISE_CHAIN_H_
