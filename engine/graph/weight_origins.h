#ifndef BRAID_ENGINE_GRAPH_WEIGHT_ORIGINS_H_
#define BRAID_ENGINE_GRAPH_WEIGHT_ORIGINS_H_

#include <set>
#include <string>

namespace braid::engine {

// A file's initializers may just as well be numbers in a formula.
struct WeightOrigins {
  bool has_file = true;
  std::set<std::string> declared = {};  // By the user, through GraphBuilder::Weight.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GRAPH_WEIGHT_ORIGINS_H_
