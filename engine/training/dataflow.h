// What depends on what, in a sorted and inferred graph. Marks go by value.

#ifndef BRAID_ENGINE_TRAINING_DATAFLOW_H_
#define BRAID_ENGINE_TRAINING_DATAFLOW_H_

#include <span>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// These pass over kNoValue.
bool AnyMarked(std::span<const ValueId> ids, const std::vector<bool>& marks);
void MarkAll(std::span<const ValueId> ids, std::vector<bool>& marks);

bool ReadsOnlyAShape(const Node& node);
// The inputs that a node computes with, and not those that only settle its shapes.
std::vector<ValueId> ElementInputs(const Node& node);

// What is computed from the sources: through floats alone, or in any way.
std::vector<bool> FindVarying(const Graph& graph, std::span<const ValueId> sources,
                              bool only_floats);
// What the elements of `result` are computed from, likewise.
std::vector<bool> FindNeeded(const Graph& graph, ValueId result, bool only_floats);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_DATAFLOW_H_
