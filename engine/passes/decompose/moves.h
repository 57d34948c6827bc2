// Small steps that the composites which move elements share.

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_MOVES_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_MOVES_H_

#include <cstdint>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/passes/decompose/decomposer.h"

namespace braid::engine {

// A 0 is an extent like any other.
inline ValueId Reshaped(Decomposer& out, ValueId id, const Shape& shape) {
  return out.Op("Reshape", {id, out.Ints(shape)}, {{"allowzero", 1}});
}

inline ValueId Permuted(Decomposer& out, ValueId id, const Shape& order) {
  return out.Op("Transpose", {id}, {{"perm", std::vector<int64_t>(order.begin(), order.end())}});
}

inline ValueId Sliced(Decomposer& out, ValueId id, int64_t axis, int64_t begin, int64_t end) {
  return out.Op("Slice", {id, out.Ints({begin}), out.Ints({end}), out.Ints({axis})});
}

// A constant of int64 whose element i, in row-major order, is `element(i)`. Its size may be far
// above the model's.
template <class Element>
absl::StatusOr<ValueId> IndexTable(Decomposer& out, const Shape& shape, Element element) {
  constexpr int64_t kMostEntries = int64_t{1} << 24;
  double entries = 1;
  for (int64_t extent : shape) entries *= static_cast<double>(extent);
  if (entries > kMostEntries) {
    return Unsupported("it needs a table of ", entries, " entries, which is above the limit of ",
                       kMostEntries);
  }
  BRAID_ASSIGN_OR_RETURN(const Tensor table, AllocateTensor(kInt64, shape));
  int64_t i = 0;
  for (int64_t& index : table.values<int64_t>()) index = element(i++);
  return out.Constant(table);
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_MOVES_H_
