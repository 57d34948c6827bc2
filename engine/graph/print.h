#ifndef BRAID_ENGINE_GRAPH_PRINT_H_
#define BRAID_ENGINE_GRAPH_PRINT_H_

#include <string>

#include "engine/graph/graph.h"

namespace braid::engine {

// Such as "float32 [batch, 16]".
std::string FactsToString(const Facts& facts);

// Stable text: a line for each input, state, node and output.
std::string GraphToString(const Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GRAPH_PRINT_H_
