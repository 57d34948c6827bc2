#include "engine/api/promotion.h"

#include <utility>

#include "engine/core/dtype.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"

namespace braid::engine {
namespace {

bool IsSigned(DType dtype) { return dtype == kInt8 || dtype == kInt16 || IsIndex(dtype); }

}  // namespace

DType Promote(DType a, DType b) {
  // The operator then refuses it, by its name.
  if (IsForStorage(a) || IsForStorage(b)) return IsForStorage(a) ? a : b;
  if (a == kBool || b == kBool) return a == b ? kInt8 : a == kBool ? b : a;
  if (a == b) return a;
  if (IsFloat(a) != IsFloat(b)) return IsFloat(a) ? a : b;
  if (DTypeSize(a) > DTypeSize(b)) std::swap(a, b);
  const bool same_size = DTypeSize(a) == DTypeSize(b);
  if (IsFloat(a)) return same_size ? kFloat32 : b;
  if (IsSigned(a) == IsSigned(b) || (IsSigned(b) && !same_size)) return b;
  // One is signed, and the other is unsigned and no narrower.
  const int size = DTypeSize(b);
  return size == 1 ? kInt16 : size == 2 ? kInt32 : size == 4 ? kInt64 : kFloat64;
}

std::optional<DType> TypeTracker::Of(const Graph& graph, ValueId id) const {
  if (id == kNoValue) return std::nullopt;
  const auto found = computed_.find(id);
  return found != computed_.end() ? found->second : DTypeFromNumber(graph.facts(id).dtype);
}

void TypeTracker::Set(ValueId id, std::optional<DType> dtype) { computed_[id] = dtype; }

// Infers the node alone, on inputs of unknown shape.
void TypeTracker::Follow(const Graph& graph, const Node& node) {
  Graph alone;
  Node& copy = alone.nodes.emplace_back(node);
  bool known = CheckSupported(alone.nodes).ok();
  for (ValueId& id : copy.inputs) {
    if (id == kNoValue) continue;
    const std::optional<DType> dtype = Of(graph, id);
    known &= dtype.has_value();
    id = alone.AddValue("", graph.IsConstant(id) ? graph.facts(id) : Facts{dtype.value_or(kBool)});
  }
  for (ValueId& id : copy.outputs) id = alone.AddValue("");
  known = known && InferGraph(alone).ok();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Set(node.outputs[i], known ? std::optional(alone.facts(copy.outputs[i]).dtype) : std::nullopt);
  }
}

}  // namespace braid::engine
