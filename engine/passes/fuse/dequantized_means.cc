#include "engine/passes/fuse/dequantized_means.h"

#include <functional>
#include <optional>

#include "engine/ops/per_tensor.h"
#include "engine/passes/rewrite/formula.h"

namespace braid::engine {

void FuseDequantizedMeans(Graph& graph, const Target& target) {
  enum { kFloats, kMean };
  const auto is_per_tensor = [](const GraphIndex& index, const Node& node) {
    return PerTensor::Of(index.graph(), node).has_value();
  };
  const auto has_axes = [](const GraphIndex& /*index*/, const Node& node) {
    return node.Has("axes") && !node.Ints("axes").empty();
  };
  const Formula floats = Formula("DequantizeLinear", {}).If(is_per_tensor).As(kFloats);
  ReplaceMatches(graph, Apply("ReduceMean", floats).If(has_axes).As(kMean),
                 std::bind_front(&Target::Supports, &target),
                 [](const GraphIndex& index, const Formula::Values& values) {
                   const Node& mean = *index.Producer(values[kMean]);
                   return std::optional<Node>({.op = "DequantizedMean",
                                               .inputs = index.Producer(values[kFloats])->inputs,
                                               .attributes = {{"axes", mean.Ints("axes")},
                                                              {"keepdims", mean.Int("keepdims")}}});
                 });
}

}  // namespace braid::engine
