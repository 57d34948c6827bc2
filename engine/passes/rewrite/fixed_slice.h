#ifndef BRAID_ENGINE_PASSES_REWRITE_FIXED_SLICE_H_
#define BRAID_ENGINE_PASSES_REWRITE_FIXED_SLICE_H_

#include <cstdint>
#include <optional>

#include "engine/graph/graph.h"

namespace braid::engine {

struct FixedSlice {
  int64_t axis = 0;
  int64_t start = 0;
  int64_t count = 0;

  bool operator==(const FixedSlice&) const = default;
};

// What a node takes, if it is a Slice of one fixed range of one axis.
std::optional<FixedSlice> AsFixedSlice(const Graph& graph, const Node& node);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_FIXED_SLICE_H_
