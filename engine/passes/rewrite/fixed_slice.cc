#include "engine/passes/rewrite/fixed_slice.h"

#include <algorithm>

#include "engine/core/host_tensor.h"

namespace braid::engine {

std::optional<FixedSlice> AsFixedSlice(const Graph& graph, const Node& node) {
  if (node.op != "Slice") return std::nullopt;
  const auto only = [&](int input, int64_t fallback) -> std::optional<int64_t> {
    if (!node.HasInput(input)) return fallback;
    const Tensor& list = graph.facts(node.inputs[input]).constant;
    return list.has_value() && list.size() == 1 ? std::optional(ReadInts(list)[0]) : std::nullopt;
  };
  const std::optional<int64_t> start = only(1, 0);
  const std::optional<int64_t> named = only(3, 0);
  const std::optional<Dims>& from = graph.facts(node.inputs[0]).shape;
  const std::optional<Dims>& to = graph.facts(node.outputs[0]).shape;
  if (!start || !named || only(4, 1) != 1 || !from || !to) return std::nullopt;
  const int64_t axis = *named < 0 ? *named + std::ssize(*from) : *named;
  if (!(*from)[axis].is_number() || !(*to)[axis].is_number()) return std::nullopt;
  const int64_t first = *start < 0 ? std::max<int64_t>(*start + (*from)[axis].number(), 0) : *start;
  return FixedSlice{axis, first, (*to)[axis].number()};
}

}  // namespace braid::engine
