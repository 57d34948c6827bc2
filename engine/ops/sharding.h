// What an operator does with each axis, which its schema says by naming one of the rules here.

#ifndef BRAID_ENGINE_OPS_SHARDING_H_
#define BRAID_ENGINE_OPS_SHARDING_H_

#include <optional>
#include <utility>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

inline constexpr int kNoAxis = -1;

// Axes that run side by side through a node, as a letter does through an einsum.
struct ShardedAxis {
  std::vector<int> inputs;
  int output = kNoAxis;        // Of every output. None where the node sums along the sharded axis.
  bool proven = true;          // False if an input might turn out to be broadcast along it.
  int later_output = kNoAxis;  // Of the outputs after the first, if theirs is another.

  int OutputAxis(size_t index) const {
    return index > 0 && later_output != kNoAxis ? later_output : output;
  }
};

// A node mixes along every axis that is not listed here.
struct ShardingRule {
  std::vector<ShardedAxis> found = {};
  std::vector<std::pair<int, int>> undecided = {};  // Inputs' axes of which shapes say too little.
};

// Nothing if the operator has no rule, or the rank of one of the node's values is unknown.
std::optional<ShardingRule> FindShardingRule(const Graph& graph, const Node& node);

bool RanksAreKnown(const Graph& graph, const Node& node);

// Only for a value whose rank is known.
inline const Dims& DimsOf(const Graph& graph, ValueId id) { return graph.facts(id).shape.value(); }

// Whether input 1 is a list of the type in which shape arithmetic is written.
inline bool HasPlainTarget(const Graph& graph, const Node& node) {
  return graph.facts(node.inputs[1]).dtype == kInt64 && DimsOf(graph, node.inputs[1]).size() == 1;
}

// What Schema::sharding reads, and adds sharded axes to.
class ShardingAxes : public ShardingRule {
 public:
  const Graph& graph;
  const Node& node;
  bool has_rule = true;  // The rule clears it for a form of the operator that it does not cover.

  const Dims& in(int index) const { return DimsOf(graph, node.inputs[index]); }
  const Dims& out() const { return DimsOf(graph, node.outputs[0]); }
  int rank(int index) const { return static_cast<int>(in(index).size()); }
  int out_rank() const { return static_cast<int>(out().size()); }
  int inputs() const { return static_cast<int>(node.inputs.size()); }
  int axis() const { return static_cast<int>(node.Int("axis")); }

  // A sharded axis to an output axis, from these axes of the first inputs.
  void Add(int output, std::vector<int> axes = {});
  // Puts in the last sharded axis an input that broadcasts to the output, once `shift` axes are
  // appended.
  void Broadcast(int index, int shift = 0);
  void Undecided(int index);
};

namespace shard {

// All the inputs broadcast to the output: along every axis, those before `axis`, or all but the
// last two.
void Elementwise(ShardingAxes& axes);
void BeforeAxis(ShardingAxes& axes);
void BeforeMatrices(ShardingAxes& axes);
// Input 0, or every input, has the output's axes other than `axis`.
void BesideAxis(ShardingAxes& axes);
void AllBesideAxis(ShardingAxes& axes);
// Input 0, or every input, has the output's first axis.
void Batch(ShardingAxes& axes);
void AllBatched(ShardingAxes& axes);
void BatchAndChannels(ShardingAxes& axes);
// Input 0 has all the output's axes, and the other inputs none.
void FirstInput(ShardingAxes& axes);

void ByElementIndices(ShardingAxes& axes);
void Conv(ShardingAxes& axes);
void Expand(ShardingAxes& axes);
void Gather(ShardingAxes& axes);
void GatherNd(ShardingAxes& axes);
void MatMul(ShardingAxes& axes);
void Reduce(ShardingAxes& axes);
void Slice(ShardingAxes& axes);
void Transpose(ShardingAxes& axes);

}  // namespace shard
}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_SHARDING_H_
