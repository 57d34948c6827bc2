// ONNX Runtime's lookup in a table that is quantized in blocks.

#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/quantized_operands.h"

namespace braid::engine {
namespace {

// The numbers that each element of the table holds.
absl::StatusOr<int64_t> NumbersPerElement(const InferContext& context) {
  const DType dtype = context.dtype(0);
  const int64_t bits = context.node().Int("bits");
  if (dtype == kUInt8) {
    if (bits == 2 || bits == 4 || bits == 8) return 8 / bits;
    return Invalid("bits is ", bits, ", but must be 2, 4 or 8");
  }
  if (dtype != kInt4 && dtype != kUInt4) {
    return Unsupported("the table is ", DTypeName(dtype), ", but must be int4, uint4 or uint8");
  }
  if (bits != 4) return Invalid("bits is ", bits, ", but the table is ", DTypeName(dtype));
  return 1;
}

absl::Status InferGatherBlocks(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const int64_t packed, NumbersPerElement(context));
  BRAID_RETURN_IF_ERROR(context.RequireType(1, InferContext::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireType(2, InferContext::kFloats));
  BRAID_RETURN_IF_ERROR(RequireZeroPointType(context, {0, 2, 3}));
  BRAID_ASSIGN_OR_RETURN(const int64_t block, ReadBlockSize(context));
  context.SetOutput(0, context.dtype(2), std::nullopt);
  if (!context.shape(0)) return absl::OkStatus();

  Dims shape = *context.shape(0);
  BRAID_ASSIGN_OR_RETURN(const int gathered,
                         NormalizeAxis(context.node().Int("gather_axis"), shape.size()));
  BRAID_ASSIGN_OR_RETURN(const int quantized,
                         NormalizeAxis(context.node().Int("quantize_axis"), shape.size()));
  context.Settle("gather_axis", int64_t{gathered});
  context.Settle("quantize_axis", int64_t{quantized});
  if (packed > 1 && (quantized + 1 != std::ssize(shape) || gathered == quantized)) {
    return Invalid(
        "a packed table must be quantized along its last axis, and gathered along another");
  }
  shape.back() = shape.back() * packed;
  Dims blocks = shape;
  blocks[quantized] = Dim::FloorDiv(shape[quantized] + (block - 1), block);
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, blocks));
  blocks.back() = Dim::FloorDiv(blocks.back() + (packed - 1), packed);
  BRAID_RETURN_IF_ERROR(context.RequireShape(3, blocks));
  if (const MaybeDims& ids = context.shape(1)) {
    shape.insert(shape.erase(shape.begin() + gathered), ids->begin(), ids->end());
    context.SetOutput(0, context.dtype(2), shape);
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Schema> QuantizedTableSchemas() {
  return {
      {.op = "com.microsoft.GatherBlockQuantized",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 4,
       .attributes = {{"bits", 4}, {"block_size", 128}, {"gather_axis", 0}, {"quantize_axis", 1}},
       .picks_elements = true,
       .infer = InferGatherBlocks,
       .traits = Schema::kKeepsTypes,
       .operands = {"data", "indices", "scales", "zero_points"}},
  };
}

}  // namespace braid::engine
