#ifndef BRAID_ENGINE_API_INLINER_H_
#define BRAID_ENGINE_API_INLINER_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// Copies graphs that have not been inferred into one that is being built.
class Inliner {
 public:
  // `ids` has, for each value of `callee`, the one of `graph` that stands for it, or kNoValue. Each
  // input must have one, and afterwards all values do.
  void Inline(const Graph& callee, const std::string& prefix, std::vector<ValueId>& ids,
              Graph& graph);

 private:
  // By name and elements, so that a second copy of a graph has the first one's.
  std::map<std::pair<std::string, const void*>, ValueId> constants_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_API_INLINER_H_
