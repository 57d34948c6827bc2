#include "engine/ops/quantized_operands.h"

#include <bit>

namespace braid::engine {

bool MayHaveOneElement(const InferContext& context, int index) {
  return context.RequireOneElement(index).ok();
}

absl::Status RequirePresent(const InferContext& context, std::initializer_list<int> inputs) {
  for (const int index : inputs) {
    if (!context.has_input(index)) return Invalid("input ", index, " is required");
  }
  return absl::OkStatus();
}

absl::Status RequireQuantizedType(DType dtype, bool is_allowed) {
  if (is_allowed) return absl::OkStatus();
  return Invalid(DTypeName(dtype), " is not a quantized type for this operator");
}

absl::Status RequireZeroPointType(const InferContext& context, const QuantizedInputs& operand) {
  const DType dtype = context.dtype(operand.values);
  if (context.has_input(operand.zero_point) && context.dtype(operand.zero_point) != dtype) {
    return Invalid("a zero point is ", DTypeName(context.dtype(operand.zero_point)),
                   ", but its values are ", DTypeName(dtype));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ReadBlockSize(const InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const int64_t size, context.Count("block_size"));
  if (size >= 16 && std::has_single_bit(static_cast<uint64_t>(size))) return size;
  return Invalid("block_size is ", size, ", but must be a power of 2 of at least 16");
}

absl::Status RequireBytes(const InferContext& context, const QuantizedInputs& operand) {
  const DType dtype = context.dtype(operand.values);
  BRAID_RETURN_IF_ERROR(RequireQuantizedType(dtype, dtype == kInt8 || dtype == kUInt8));
  BRAID_RETURN_IF_ERROR(RequireZeroPointType(context, operand));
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
