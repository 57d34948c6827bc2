// PyTorch writes GroupNormalization as an InstanceNormalization of Reshape(x, [batch, groups, -1]),
// which is reshaped back, scaled and shifted. The Reshapes would cost a channels-last x two copies.

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/formula.h"

namespace braid::engine {
namespace {

enum GroupVariable { kImage, kGroups, kRestored, kGroupScale, kGroupBias };

bool IsFilledWith(const Graph& graph, ValueId id, float value) {
  const Tensor& constant = graph.facts(id).constant;
  return constant.has_value() && constant.dtype() == kFloat32 &&
         std::ranges::count(constant.values<float>(), value) == constant.size();
}

}  // namespace

void RaiseGroupNorm(Graph& graph, const NodePredicate& wanted) {
  const Formula normalized =
      Apply("InstanceNormalization", Apply("Reshape", Formula::Variable(kImage))).As(kGroups);
  const Formula whole =
      Apply("Reshape", normalized).As(kRestored) * Formula::Variable(kGroupScale) +
      Formula::Variable(kGroupBias);
  ReplaceMatches(
      graph, whole, wanted,
      [&](const GraphIndex& index, const Formula::Values& values) -> std::optional<Node> {
        const std::optional<Dims> image = graph.facts(values[kImage]).shape;
        const std::optional<Dims> groups = graph.facts(values[kGroups]).shape;
        const Node& norm = *index.Producer(values[kGroups]);
        if (!image || !groups || image->size() < 2 ||
            graph.facts(values[kRestored]).shape != image || (*groups)[0] != (*image)[0] ||
            !(*groups)[1].is_number() || !(*image)[1].is_number() || (*groups)[1] == 0 ||
            (*image)[1].number() % (*groups)[1].number() != 0 ||
            !IsFilledWith(graph, norm.inputs[1], 1) || !IsFilledWith(graph, norm.inputs[2], 0)) {
          return std::nullopt;
        }
        Node node{.op = "GroupNormalization",
                  .inputs = {values[kImage]},
                  .attributes = {{"epsilon", norm.Float("epsilon")},
                                 {"num_groups", (*groups)[1].number()},
                                 {"stash_type", int64_t{kFloat32}},
                                 {"per_group", 0}}};
        for (const GroupVariable parameter : {kGroupScale, kGroupBias}) {
          const Value value = graph.values[values[parameter]];
          const Tensor& given = value.facts.constant;
          if (!given.has_value() || (*image)[1] != given.size() ||
              !VariesOnlyAlong(graph, values[parameter], *image, 1, 2))
            return std::nullopt;
          const absl::StatusOr<Tensor> vector = AllocateTensor(given.dtype(), Shape{given.size()});
          if (!vector.ok()) return std::nullopt;
          PackElements(given, vector->data());
          node.inputs.push_back(graph.AddConstant(value.name, *vector));
        }
        return node;
      });
}

}  // namespace braid::engine
