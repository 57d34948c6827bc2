#ifndef BRAID_ENGINE_OPS_CACHES_H_
#define BRAID_ENGINE_OPS_CACHES_H_

#include <cstdint>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// An output that is an input with more appended to it, as a decoder's keys and values are. It is
// the result of an operator with Schema::kExtends.
struct Cache {
  int input = 0;  // Positions among the graph's inputs and outputs.
  int output = 0;
  int64_t axis = 0;
};

// In the order of the outputs. The graph has been inferred.
std::vector<Cache> FindCaches(const Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_CACHES_H_
