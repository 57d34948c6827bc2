// The types of values while a graph is being built, and the type in which two of them meet.

#ifndef BRAID_ENGINE_API_PROMOTION_H_
#define BRAID_ENGINE_API_PROMOTION_H_

#include <optional>
#include <unordered_map>

#include "engine/graph/graph.h"

namespace braid::engine {

// By the table in docs/reference/api.md.
DType Promote(DType a, DType b);

class TypeTracker {
 public:
  // Nothing for a value that comes of a fault, which inference will report.
  std::optional<DType> Of(const Graph& graph, ValueId id) const;
  void Set(ValueId id, std::optional<DType> dtype);
  // Finds the types of the outputs of a node that has no bodies.
  void Follow(const Graph& graph, const Node& node);

 private:
  std::unordered_map<ValueId, std::optional<DType>> computed_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_API_PROMOTION_H_
