#include "engine/ops/separable_conv.h"

#include <vector>

#include "engine/ops/chain_attributes.h"
#include "engine/ops/families.h"
#include "engine/ops/window.h"

namespace braid::engine {
namespace {

// The rewrite has taken it from nodes that were inferred, and their weights are constants.
absl::Status InferSeparableConv(InferContext& context) {
  using Operand = SeparableOperand;
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(Operand::kX, 4));
  BRAID_ASSIGN_OR_RETURN(const Dims taps, context.Ranked(Operand::kDepthwise, 4));
  BRAID_ASSIGN_OR_RETURN(Dims shape, SlideWindow(context, x, {taps[2], taps[3]}, false));
  const int last =
      context.has_input(Operand::kProjection) ? Operand::kProjection : Operand::kDepthwise;
  shape.insert(shape.begin(), {x[0], context.shape(last).value()[0]});
  context.SetOutput(0, context.dtype(Operand::kX), shape);
  return absl::OkStatus();
}

double SeparableConvFlops(const Graph& graph, const Node& node) {
  const auto count = [&](ValueId id) {
    return static_cast<double>(ElementCount(ConcreteShape(graph, id)));
  };
  const auto pixels = [&](ValueId id) {
    return count(id) / static_cast<double>(ConcreteShape(graph, id)[1]);
  };
  double products = 0;
  for (const int weights : SeparableStage::kWeights) {
    if (!node.HasInput(weights)) continue;
    const bool is_before = weights == SeparableOperand::kExpansion;
    products += count(node.inputs[weights]) * pixels(is_before ? node.inputs[0] : node.outputs[0]);
  }
  return 2 * products / count(node.outputs[0]);
}

}  // namespace

std::vector<Schema> SeparableConvSchemas() {
  constexpr auto kRequired = AttributeSpec::kRequired;
  return {{.op = kSeparableConvOp,
           .kind = Schema::kFused,
           .min_inputs = 2,
           .max_inputs = SeparableOperand::kCount + SeparableStage::kCount * (kMaxChainInputs - 1),
           .attributes = WithChain(
               WindowAttributes(kRequired, {{"stage_steps", std::vector<int64_t>(), kRequired},
                                            {"stage_inputs", std::vector<int64_t>(), kRequired}})),
           .infer = InferSeparableConv,
           .flops_per_element = SeparableConvFlops}};
}

}  // namespace braid::engine
