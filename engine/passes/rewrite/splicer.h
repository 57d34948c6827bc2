#ifndef BRAID_ENGINE_PASSES_REWRITE_SPLICER_H_
#define BRAID_ENGINE_PASSES_REWRITE_SPLICER_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// Replaces single nodes by several, in a graph that a ShapeProgram has inferred.
class Splicer {
 public:
  explicit Splicer(Graph& graph) : graph_(graph) {}

  // Shows `rewrite` each node. The nodes that it adds, if any, take that one's place, but only once
  // it has seen them all. The last of them must have that node's output.
  void Run(absl::FunctionRef<void(const Node&)> rewrite);

  // Adds a node that has its outputs.
  void Keep(Node node) { added_.push_back(std::move(node)); }
  // Adds a node with a new output, of its first input's type.
  ValueId Add(Node node, const Dims& shape);
  // Adds nothing if the value has that shape.
  ValueId Reshape(ValueId id, const Dims& shape);
  void ReshapeInto(ValueId id, ValueId output);

  // For the node at hand.
  const std::vector<Node>& added() const { return added_; }

 private:
  Node ReshapeNode(ValueId id, const Dims& shape);

  Graph& graph_;
  std::vector<Node> added_;
};

// Replaces each node by those that `rewrite` gives, if it gives any, and says whether it did.
bool SpliceNodes(Graph& graph, absl::FunctionRef<std::vector<Node>(const Node&)> rewrite);

// A list of extents. If they are not all numbers, it is a constant for each set of shapes.
ValueId AddExtents(Graph& graph, std::string name, const Dims& extents);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_SPLICER_H_
