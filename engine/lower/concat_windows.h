#ifndef BRAID_ENGINE_LOWER_CONCAT_WINDOWS_H_
#define BRAID_ENGINE_LOWER_CONCAT_WINDOWS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/lower/program_builder.h"

namespace braid::engine {

// Lets the parts of a Concat be computed where they belong, in windows of its storage. A Concat
// that is a part of another, along the same axis, lies in the storage of the outermost.
class ConcatWindows {
 public:
  // The Concats that make the values in `apart` neither give nor take a window.
  ConcatWindows(const Graph& graph, ProgramBuilder& builder, std::span<const ValueId> apart);

  bool IsPart(ValueId id) const { return positions_.contains(id); }
  // The strides of the value's window, if it can have one with its axes in `order`.
  std::optional<Shape> StridesFor(ValueId id, const Shape& order) const;
  // That window. The first one of a whole makes its storage, and settles its order.
  BufferView Place(ValueId id, const Shape& order);
  // A window for a row-major value that, reshaped, is a part of a list. That has no gaps, so any
  // kernel can write it.
  std::optional<BufferView> PlaceFlat(ValueId id, const TensorDesc& desc);

  // Where a Concat's result lies, if a part has been placed in the same whole.
  std::optional<BufferView> Find(ValueId id) const;

  // Before stages are repeated. The windows of a whole all move together, so if `stale` marks one
  // of its values, this marks the others, and forgets its storage.
  void Revise(std::vector<char>& stale);

 private:
  struct Whole {
    int64_t axis = 0;
    int64_t accesses = 0;  // The most that its windows can have.
    Shape order = {};
    std::optional<BufferView> buffer = {};
    ValueId first = kNoValue;  // The part whose stage has added the storage.
    int64_t runs = 0;          // That it has taken from the limit.
    std::vector<ValueId> members = {};
  };

  struct Position {
    ValueId whole = kNoValue;
    int64_t start = 0;  // Along the axis.
  };

  void FindPositions();
  int64_t RunsToVerify(ValueId whole, const Shape& order) const;

  const Graph& graph_;
  ProgramBuilder& builder_;
  std::vector<const Node*> concats_;  // That give windows, the last first.
  const std::vector<ValueId> apart_;
  std::unordered_map<ValueId, Whole> wholes_;
  std::unordered_map<ValueId, Position> positions_;  // Of parts, and of wholes in themselves.
  std::unordered_map<ValueId, ValueId> flat_parts_;  // By the values that they are reshaped from.
  int64_t runs_left_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_CONCAT_WINDOWS_H_
