// How a composite operator is written in other operators. Each family has a file in this folder.

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_DECOMPOSER_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_DECOMPOSER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// Writes the nodes that stand for one node, which inference has checked. They keep its name, so
// errors and plans still show it. They may be composites too, and have no facts yet.
class Decomposer {
 public:
  Decomposer(Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  const Node& node() const { return node_; }
  ValueId input(int index) const { return node_.inputs[index]; }
  // These return copies, since each new value may move the graph's.
  Facts facts(int index) const { return graph_.facts(input(index)); }
  Facts output_facts(int index = 0) const { return graph_.facts(node_.outputs[index]); }
  DType dtype(int index) const { return graph_.facts(input(index)).dtype; }
  std::optional<int64_t> rank(int index) const;
  // Only for an input whose extents are all numbers.
  Shape shape(int index) const;

  ValueId Op(std::string op, std::vector<ValueId> inputs, Attributes attributes = {});
  // Gives a further output to the node that Op wrote for `first`.
  ValueId AddOutput(ValueId first, int output);
  ValueId Constant(const Tensor& tensor);
  ValueId Ints(const Shape& values);
  ValueId Scalar(double value, DType dtype);
  ValueId Cast(ValueId id, DType from, DType to);
  // A 0 copies the extent, as in ONNX.
  ValueId Reshape(ValueId id, const Shape& shape);

  // Makes `id` an output of the node, unless that output is omitted.
  void Return(ValueId id, int output = 0);

  // The nodes, of which there are none if nothing was returned.
  std::vector<Node> Finish() &&;
  // The nodes since the last call, for a rewrite that adds to a graph and replaces nothing.
  std::vector<Node> TakeNodes() { return std::exchange(nodes_, {}); }

 private:
  Graph& graph_;
  const Node& node_;
  std::vector<Node> nodes_;
  std::vector<std::pair<ValueId, ValueId>> returned_;  // Each with the output that it becomes.
};

struct Decomposition {
  // What must be known of every input first. Until then the node stays.
  enum Needs {
    kTypes,
    kRanks,
    kNumbers,  // Every extent, and the elements of the schema's `shape_inputs`.
  };

  std::string_view op;
  Needs needs = kTypes;
  // May return no value, to keep the node. Errors need not name the node.
  absl::Status (*decompose)(Decomposer&) = nullptr;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_DECOMPOSER_H_
