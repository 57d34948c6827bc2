// Graphs that are made of some nodes of another: the bodies of control flow, and segments.

#ifndef BRAID_ENGINE_GRAPH_BODIES_H_
#define BRAID_ENGINE_GRAPH_BODIES_H_

#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// Nodes that still use the value ids of an enclosing graph.
struct Draft {
  std::vector<ValueId> inputs = {};
  std::vector<Node> nodes = {};
  std::vector<ValueId> outputs = {};
};

// The values that a draft uses, but neither takes nor computes, in the order of their first use.
std::vector<ValueId> FreeValues(const Draft& draft);

// The draft as a graph of its own. Its free values are copied with their facts, so they should be
// constants.
Graph Extract(const Graph& whole, Draft draft);

// A graph with the same inputs and nothing else, to bind shapes to.
Graph InputsOf(const Graph& graph);

// A graph of the node alone. Its values are the node's inputs and then its outputs, with their
// facts.
Graph Isolate(const Graph& graph, Node node);

// Makes sorted bodies of the drafts. Constants are copied into them, and their other free values
// become the node's captures.
absl::Status AttachBodies(const Graph& outer, std::vector<Draft> drafts, Node& node);

// Lets a graph whose inputs were inferred inside another be inferred alone. Dimensions that were
// equal stay so.
void DetachInputs(Graph& graph);

// Edits a graph, and then a copy of each of its bodies and of theirs, since bodies are shared.
void EditWithBodies(Graph& graph, void (*edit)(Graph&));

// Forgets the constants that inference does not read, in bodies too.
void DropWeights(Graph& graph);

// The inputs of a node that are not captures.
inline int OwnInputs(const Node& node) {
  return static_cast<int>(node.inputs.size()) - node.captures;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GRAPH_BODIES_H_
