#ifndef BRAID_ENGINE_OPS_INFER_H_
#define BRAID_ENGINE_OPS_INFER_H_

#include <functional>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

class Constraints;

// Finds the facts of every node's outputs, dead nodes included, and settles attributes. The graph
// must be sorted and its operators known. Where a node shows that an input's dimension can have
// only one value, the input is narrowed too. Other equalities are assumed: inferring again, with
// inputs whose shapes are numbers, checks them. `after_node` may add to a node's output facts
// before its readers see them.
absl::Status InferGraph(Graph& graph,
                        const std::function<absl::Status(const Node&)>& after_node = nullptr);

// InferGraph passes over any fault in a body that need not run. This is for a graph as it was
// given, and passes only over impossible shapes. It replaces such a body by one that fails the run.
absl::Status InferGraphStrictly(Graph& graph);

// One step of InferGraph.
absl::Status InferNode(Graph& graph, Node& node, Constraints& constraints);

// Fails if a state of an inferred graph is assigned a value of another type or shape.
absl::Status CheckStates(const Graph& graph);

// Makes a constant of followed elements that are all numbers.
void MaterializeElements(Facts& facts);

// Gives inputs the shapes that `shapes` names, and the same extents to the other inputs wherever
// they share a symbol. Fails on a name that is no input, and on a shape that does not suit one.
// Names that are only hints give way to the shapes.
absl::Status BindInputShapes(Graph& graph, const ShapeMap& shapes);

// The error for a name that is not among the graph's inputs.
absl::Status NoSuchInput(const Graph& graph, std::string_view name);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_INFER_H_
