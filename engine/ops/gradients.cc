// The operators that autodiff writes. Each takes the gradient of a result, in float32 or float64,
// and a value of the forward pass of the same shape. Output 0 is the gradient of the forward input.

#include <utility>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

absl::Status InferGradient(InferContext& context) {
  BRAID_RETURN_IF_ERROR(
      context.RequireSameType(0, context.input_count() - 1, InferContext::kFloats));
  const DType type = context.dtype(0);
  const MaybeDims shape = context.shape(1);
  MaybeDims columns;
  if (shape) {
    BRAID_RETURN_IF_ERROR(context.RequireShape(0, *shape));
    if (context.node().Has("axis"))
      BRAID_RETURN_IF_ERROR(context.SettleAxis(shape->size()).status());
    columns = shape->empty() ? Dims() : Dims{shape->back()};
  }
  context.SetOutput(0, type, shape);
  context.SetOutput(1, type, columns);
  if (context.has_input(2)) {
    for (int output : {2, 3}) context.SetOutput(output, type, context.shape(2));
  }
  return absl::OkStatus();
}

double GradientFlops(const Graph& /*graph*/, const Node& /*node*/) { return 24; }

}  // namespace

std::vector<Schema> GradientSchemas() {
  const auto of = [](std::string_view op, std::vector<std::string_view> operands,
                     std::vector<AttributeSpec> attributes, int outputs,
                     decltype(Schema::sharding) sharding) {
    const int inputs = static_cast<int>(operands.size());
    return Schema{.op = op,
                  .kind = Schema::kComposite,
                  .min_inputs = inputs,
                  .max_inputs = inputs,
                  .max_outputs = outputs,
                  .attributes = std::move(attributes),
                  .infer = InferGradient,
                  .flops_per_element = GradientFlops,
                  .traits = Schema::kInternal | Schema::kSumsColumns,
                  .operands = std::move(operands),
                  .sharding = sharding};
  };
  return {
      of("GeluGrad", {"gradient", "x"}, {{"approximate", "none"}}, 2, shard::Elementwise),
      of("SoftmaxGrad", {"gradient", "y"}, {{"axis", -1}}, 2, shard::AllBesideAxis),
      // Outputs 2 and 3 are the gradients of the scale, and of a bias of the scale's shape.
      of("LayerNormalizationGrad", {"gradient", "x", "scale"}, {{"axis", -1}, {"epsilon", 1e-5F}},
         4, shard::BeforeAxis),
  };
}

}  // namespace braid::engine
