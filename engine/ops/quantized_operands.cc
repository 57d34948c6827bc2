#include "engine/ops/quantized_operands.h"

namespace braid::engine {
namespace {

bool MayHaveOneElement(const InferContext& context, int index) {
  return context.RequireOneElement(index).ok();
}

}  // namespace

absl::Status RequirePresent(const InferContext& context, std::initializer_list<int> inputs) {
  for (const int index : inputs) {
    if (!context.has_input(index)) return Invalid("input ", index, " is required");
  }
  return absl::OkStatus();
}

absl::Status RequireBytes(const InferContext& context, const QuantizedInputs& operand) {
  const DType dtype = context.dtype(operand.values);
  if (dtype != kInt8 && dtype != kUInt8) {
    return Invalid(DTypeName(dtype), " is not a quantized type for this operator");
  }
  if (context.has_input(operand.zero_point) && context.dtype(operand.zero_point) != dtype) {
    return Invalid("a zero point is ", DTypeName(context.dtype(operand.zero_point)),
                   ", but its values are ", DTypeName(dtype));
  }
  return context.RequireType(operand.scale, InferContext::kFloats);
}

absl::Status RequirePerTensor(const InferContext& context, const QuantizedInputs& operand) {
  BRAID_RETURN_IF_ERROR(RequireBytes(context, operand));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(operand.scale));
  return context.RequireOneElement(operand.zero_point);
}

absl::Status RequirePerChannel(InferContext& context, const QuantizedInputs& operand,
                               const Dim& count) {
  BRAID_RETURN_IF_ERROR(RequireBytes(context, operand));
  for (const int index : {operand.scale, operand.zero_point}) {
    if (MayHaveOneElement(context, index)) continue;
    BRAID_RETURN_IF_ERROR(context.RequireShape(index, {count}));
  }
  return absl::OkStatus();
}

absl::Status RequireFactor(const InferContext& context, const QuantizedInputs& operand, bool left) {
  BRAID_RETURN_IF_ERROR(RequireBytes(context, operand));
  MaybeDims shape = context.shape(operand.values);
  for (const int index : {operand.scale, operand.zero_point}) {
    if (!shape || MayHaveOneElement(context, index)) continue;
    if (shape->size() < 2) return context.RequireOneElement(index);
    shape->end()[left ? -1 : -2] = 1;
    const bool listed = context.shape(index).value_or(Dims()).size() == 1;
    BRAID_RETURN_IF_ERROR(
        context.RequireBroadcast(index, listed ? Dims{shape->end()[left ? -2 : -1]} : *shape));
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
