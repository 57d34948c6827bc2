// How a cut axis travels through each operator.

#ifndef BRAID_ENGINE_PASSES_PARTITION_RULES_H_
#define BRAID_ENGINE_PASSES_PARTITION_RULES_H_

#include <numeric>
#include <optional>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/ops/sharding.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {

// How a value is dealt out in some number of units, such as heads or rows. The axis is a sequence
// of `parts`, repeated until it is full, and every part consists of that many equal units. Most
// axes are one part. Fused Q, K and V are three, and [batch * heads] repeats one part of `heads`.
struct Sharding {
  int axis = 0;
  Dims parts;

  Dim period() const { return std::accumulate(parts.begin(), parts.end(), Dim(0)); }
  bool operator==(const Sharding&) const = default;
};

// Nothing stands for a whole value.
using Shardings = std::vector<std::optional<Sharding>>;

// From the same units of its inputs, a node computes those units of its outputs. Where the outputs
// are not cut, it computes one term of their sum.
struct Passage {
  Shardings inputs;
  Shardings outputs;
};

// The passage that takes a cut input. The code of a failure is kInvalidArgument if the node mixes
// the units, kUnimplemented if its operator has no rule, and kUnknown if the shapes prove nothing.
absl::StatusOr<Passage> Forward(const Graph& graph, const Node& node, int input,
                                const Sharding& cut);

// The passage that gives the `wanted` outputs. Those that nothing reads are left open.
std::optional<Passage> Backward(const Graph& graph, const Node& node, const Shardings& wanted);

// The passage that cuts the axis along which a product sums.
std::optional<Passage> Contraction(const Graph& graph, const Node& node);

// a / b, if that is proved to leave no remainder.
std::optional<Dim> Quotient(const Dim& a, const Dim& b);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_RULES_H_
