// Checks of quantized operands, which ONNX's quantized operators share with ONNX Runtime's.

#ifndef BRAID_ENGINE_OPS_QUANTIZED_OPERANDS_H_
#define BRAID_ENGINE_OPS_QUANTIZED_OPERANDS_H_

#include <cstdint>
#include <initializer_list>

#include "engine/ops/infer_context.h"
#include "engine/ops/schema.h"

namespace braid::engine {

// The inputs that make up one quantized operand.
struct QuantizedInputs {
  static constexpr int kAbsent = Schema::kAnyNumber;

  int values;
  int scale;
  int zero_point;
};

absl::Status RequirePresent(const InferContext& context, std::initializer_list<int> inputs);

// Also true of an omitted input.
bool MayHaveOneElement(const InferContext& context, int index);

absl::Status RequireQuantizedType(DType dtype, bool is_allowed);
// It has the type of the values.
absl::Status RequireZeroPointType(const InferContext& context, const QuantizedInputs& operand);
// The attribute "block_size", as ONNX Runtime's operators allow it.
absl::StatusOr<int64_t> ReadBlockSize(const InferContext& context);

// The values have 8 bits, the zero point has their type, and the scale is a float.
absl::Status RequireBytes(const InferContext& context, const QuantizedInputs& operand);
// Also, the scale and the zero point have one element.
absl::Status RequirePerTensor(const InferContext& context, const QuantizedInputs& operand);
// Also, each has one element or is a list of `count`.
absl::Status RequirePerChannel(InferContext& context, const QuantizedInputs& operand,
                               const Dim& count);
// Also, each has one element, or one for each row of a left factor or each column of a right one.
absl::Status RequireFactor(const InferContext& context, const QuantizedInputs& operand, bool left);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_QUANTIZED_OPERANDS_H_
