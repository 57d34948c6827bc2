#include <algorithm>
#include <span>
#include <utility>

#include "engine/core/deferred.h"
#include "engine/core/floats.h"
#include "engine/core/host_tensor.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {
namespace {

// Loops over so many elements, with no branch, are vectorized.
constexpr size_t kBlock = 16;

void Scale(const float* __restrict from, float factor, size_t count, float* __restrict to) {
  const size_t whole = count / kBlock * kBlock;
  for (size_t i = 0; i < whole; ++i) to[i] = from[i] * factor;
  for (size_t i = whole; i < count; ++i) to[i] = from[i] * factor;
}

// It takes memory only while it is read, as to be packed.
Tensor ScaleFilters(const Tensor& weights, const Tensor& factors) {
  return DeferTensor(kFloat32, weights.shape(), [weights, factors](std::byte* target) {
    return WithElements(weights, [&] {
      const int64_t taps = ElementCount(weights.shape().subspan(1));
      const std::span<const float> scales = factors.values<float>();
      const float* from = weights.values<float>().data();
      auto* to = reinterpret_cast<float*>(target);
      for (int64_t channel = 0; channel < weights.shape()[0]; ++channel) {
        Scale(from + channel * taps, scales[scales.size() == 1 ? 0 : channel], taps,
              to + channel * taps);
      }
      return absl::OkStatus();
    });
  });
}

bool CanAbsorb(const Graph& graph, const Node& conv, ValueId operand) {
  const Facts& result = graph.facts(conv.outputs[0]);
  return result.dtype == kFloat32 && result.shape && graph.IsConstant(operand) &&
         graph.IsConstant(conv.inputs[1]) &&
         (!conv.HasInput(2) || graph.IsConstant(conv.inputs[2])) &&
         VariesOnlyAlong(graph, operand, *result.shape, 1, 2) &&
         AllFinite(graph.facts(operand).constant).value_or(false);
}

// Replaces `node`, a Mul or an Add, by a copy of `conv` with other weights or another bias.
absl::Status Absorb(Graph& graph, Node conv, const Tensor& operand, Node& node) {
  const Tensor weights = graph.facts(conv.inputs[1]).constant;
  const int64_t channels = weights.shape()[0];
  const auto of_channel = [&](int64_t channel) {
    return operand.values<float>()[operand.size() == 1 ? 0 : channel];
  };
  const bool scales = node.op == "Mul";
  BRAID_ASSIGN_OR_RETURN(const Tensor bias, AllocateTensor(kFloat32, Shape{channels}));
  std::ranges::fill(bias.values<float>(), 0);
  if (conv.HasInput(2)) PackElements(graph.facts(conv.inputs[2]).constant, bias.data());
  for (int64_t channel = 0; channel < channels; ++channel) {
    float& term = bias.values<float>()[channel];
    term = scales ? term * of_channel(channel) : term + of_channel(channel);
  }
  if (scales) {
    const Tensor scaled = ScaleFilters(weights, operand);
    BRAID_ASSIGN_OR_RETURN(const bool finite, AllFinite(scaled));
    if (!finite) return absl::OkStatus();
    conv.inputs[1] = graph.AddConstant(absl::StrCat(conv.name, "/weights"), scaled);
  }
  conv.inputs.resize(3);
  conv.inputs[2] = graph.AddConstant(absl::StrCat(conv.name, "/bias"), bias);
  conv.outputs = node.outputs;
  node = std::move(conv);
  return absl::OkStatus();
}

}  // namespace

absl::Status FoldConvAffine(Graph& graph) {
  const GraphIndex index(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "Mul" && node.op != "Add") continue;
    for (const auto& [result, operand] : EitherOrder(node)) {
      const Node* conv = index.PrivateProducer(result, "Conv");
      if (conv == nullptr || !CanAbsorb(graph, *conv, operand)) continue;
      // A copy of the handle, since new constants move the graph's values.
      const Tensor constant = graph.facts(operand).constant;
      BRAID_RETURN_IF_ERROR(Absorb(graph, *conv, constant, node));
      break;
    }
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
