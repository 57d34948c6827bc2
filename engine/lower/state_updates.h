#ifndef BRAID_ENGINE_LOWER_STATE_UPDATES_H_
#define BRAID_ENGINE_LOWER_STATE_UPDATES_H_

#include <unordered_map>

#include "engine/graph/graph.h"

namespace braid::engine {

// The element-wise nodes that can wait for a run's commit, and there write a state in place: their
// outputs, each with the state that it is assigned to. They cannot fail, only other such nodes read
// them, and none overwrites what a later one reads.
std::unordered_map<ValueId, ValueId> FindStateUpdates(const Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_STATE_UPDATES_H_
