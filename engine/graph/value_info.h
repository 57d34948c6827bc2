#ifndef BRAID_ENGINE_GRAPH_VALUE_INFO_H_
#define BRAID_ENGINE_GRAPH_VALUE_INFO_H_

#include <string>

#include "engine/graph/graph.h"

namespace braid::engine {

// Facts as users see them.
ValueInfo ToValueInfo(const std::string& name, const Facts& facts);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GRAPH_VALUE_INFO_H_
