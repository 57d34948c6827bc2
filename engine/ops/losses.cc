// The classification losses.

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"

namespace braid::engine {
namespace {

using Context = InferContext;

absl::Status InferLoss(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kIndices));
  if (context.has_input(2) && context.dtype(2) != context.dtype(0)) {
    return Invalid("the weights and the scores differ in type");
  }
  BRAID_RETURN_IF_ERROR(context.RequireChoice("reduction", {"none", "sum", "mean"}));
  MaybeDims samples = context.shape(0);
  if (samples) {
    if (samples->size() < 2) {
      return Invalid("the scores need a batch and a class axis, but are ", context.ShapeText(0));
    }
    BRAID_RETURN_IF_ERROR(context.RequireShape(2, {(*samples)[1]}));
    samples->erase(samples->begin() + 1);
    BRAID_RETURN_IF_ERROR(context.RequireShape(1, *samples));
  }
  const bool reduces = context.node().String("reduction") != "none";
  context.SetOutput(0, context.dtype(0), reduces ? Dims() : samples);
  context.SetOutput(1, context.dtype(0), context.shape(0));
  return absl::OkStatus();
}

}  // namespace

std::vector<Schema> LossSchemas() {
  const auto loss = [](std::string_view op, int outputs) {
    return Schema{
        .op = op,
        .kind = Schema::kComposite,
        .min_inputs = 2,
        .max_inputs = 3,
        .max_outputs = outputs,
        .attributes = {{"reduction", "mean"}, {"ignore_index", 0, AttributeSpec::kOptional}},
        .infer = InferLoss};
  };
  return {loss("NegativeLogLikelihoodLoss", 1), loss("SoftmaxCrossEntropyLoss", 2)};
}

}  // namespace braid::engine
