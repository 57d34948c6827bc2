// Rewrites of control flow and of lists. All take a sorted graph that has been inferred, and keep
// it sorted.

#ifndef BRAID_ENGINE_PASSES_SIMPLIFY_CONTROL_FLOW_H_
#define BRAID_ENGINE_PASSES_SIMPLIFY_CONTROL_FLOW_H_

#include <functional>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// Makes a Loop of each Scan and SequenceMap, in bodies too, and says whether it found any. The new
// values have no facts until the graph is inferred again.
absl::StatusOr<bool> LowerScans(Graph& graph);

// Replaces each If whose condition is a constant by its branch, and says whether it found any.
bool InlineBranches(Graph& graph);

// Lets the readers of sequences and optional values take tensors, where the graph shows which, and
// says whether it found any. The new values have no facts until the graph is inferred again.
bool ResolveLists(Graph& graph);

// Rewrites each body of the graph's own nodes as if it stood alone. A body for which that fails
// stays as it was, to fail the run that reaches it. Captures that are not needed any more go.
absl::Status RewriteBodies(Graph& graph, const std::function<absl::Status(Graph&)>& rewrite);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SIMPLIFY_CONTROL_FLOW_H_
