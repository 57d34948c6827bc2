// A chain of element-wise operators as one node.

#include <optional>
#include <string_view>
#include <vector>

#include "engine/ops/chain_attributes.h"
#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/pointwise_chain.h"
#include "engine/ops/registry.h"

namespace braid::engine {
namespace {

absl::Status InferChain(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<ChainStep> steps, DecodeChain(context.node()));
  MaybeDims shape = Dims();
  for (int index = 0; shape && index < context.input_count(); ++index) {
    if (const MaybeDims& operand = context.shape(index)) {
      BRAID_ASSIGN_OR_RETURN(shape, BroadcastShapes(*shape, *operand));
    } else {
      shape.reset();
    }
  }
  context.SetOutput(0, steps.back().dtype, shape);
  return absl::OkStatus();
}

double ChainFlops(const Graph& graph, const Node& node) {
  const std::vector<ChainStep> steps = DecodeChain(node).value();
  double flops = 0;
  for (const ChainStep& step : steps) {
    const auto cost = FindSchema(step.op == "GeluTanh" ? "Gelu" : step.op)->flops_per_element;
    flops += cost != nullptr ? cost(graph, node) : 1;
  }
  return flops;
}

}  // namespace

std::vector<AttributeSpec> WithChain(std::vector<AttributeSpec> others,
                                     AttributeSpec::Presence presence) {
  others.insert(others.end(), {{"ops", "", presence},
                               {"types", std::vector<int64_t>(), presence},
                               {"operands", std::vector<int64_t>(), presence},
                               {"alphas", std::vector<float>(), presence}});
  return others;
}

std::vector<Schema> FusedPointwiseSchemas() {
  return {{.op = kFusedPointwiseOp,
           .kind = Schema::kFused,
           .max_inputs = kMaxChainInputs,
           .attributes = WithChain({}, AttributeSpec::kRequired),
           .infer = InferChain,
           .flops_per_element = ChainFlops}};
}

}  // namespace braid::engine
