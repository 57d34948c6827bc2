// ONNX Runtime's matmuls of floats by weights that are quantized in blocks.

#include <string_view>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/quantized_operands.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

// Quantizers write such an input with all these axes, or with some of the last ones joined.
absl::Status RequireColumns(InferContext& context, int index, Dims wanted) {
  BRAID_RETURN_IF_ERROR(CheckedProduct(wanted).status());
  if (!context.has_input(index) || !context.shape(index)) return absl::OkStatus();
  const size_t rank = context.shape(index).value().size();
  for (; rank > 0 && wanted.size() > rank; wanted.pop_back()) {
    wanted.end()[-2] = wanted.end()[-2] * wanted.back();
  }
  if (wanted.size() + 1 == rank) wanted.emplace_back(1);
  return context.RequireShape(index, wanted);
}

// Checks a, the weights' type and the scales' type, and sets the output.
absl::Status InferBlockProduct(InferContext& context, int64_t rows, int64_t columns) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, InferContext::kFloats));
  if (context.dtype(1) != kUInt8) {
    return Invalid("the weights are ", DTypeName(context.dtype(1)), ", but must be uint8");
  }
  if (context.dtype(2) != context.dtype(0)) {
    return Invalid("the scales are ", DTypeName(context.dtype(2)), ", but the input is ",
                   DTypeName(context.dtype(0)));
  }
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {context.shape(0), Dims{rows, columns}}));
  return SetResult(context, shape);
}

absl::Status InferMatMulNBits(InferContext& context) {
  enum { kA, kB, kScales, kZeros, kGroups, kBias };
  BRAID_ASSIGN_OR_RETURN(const int64_t rows, context.Count("K"));
  BRAID_ASSIGN_OR_RETURN(const int64_t columns, context.Count("N"));
  BRAID_ASSIGN_OR_RETURN(const int64_t block, ReadBlockSize(context));
  BRAID_RETURN_IF_ERROR(IntBetween(context, "accuracy_level", 0, 4).status());
  const int64_t bits = context.node().Int("bits");
  if (bits != 2 && bits != 4 && bits != 8) {
    return Invalid("bits is ", bits, ", but must be 2, 4 or 8");
  }
  if (context.node().Int("weight_prepacked") != 0) {
    return Unsupported("weight_prepacked is not supported");
  }
  BRAID_RETURN_IF_ERROR(InferBlockProduct(context, rows, columns));
  const int64_t blocks = (rows + block - 1) / block;
  BRAID_RETURN_IF_ERROR(RequireColumns(context, kB, {columns, blocks, block * bits / 8}));
  BRAID_RETURN_IF_ERROR(RequireColumns(context, kScales, {columns, blocks}));
  if (context.has_input(kZeros)) {
    const DType type = context.dtype(kZeros);
    if (type != kUInt8 && !IsFloat(type)) {
      return Invalid("the zero points are ", DTypeName(type), ", but must be uint8 or floats");
    }
    const int64_t each = type == kUInt8 ? (blocks * bits + 7) / 8 : blocks;
    BRAID_RETURN_IF_ERROR(RequireColumns(context, kZeros, {columns, each}));
  }
  BRAID_RETURN_IF_ERROR(context.RequireType(kGroups, InferContext::kIndices));
  // It may run on over the last block's padding.
  BRAID_ASSIGN_OR_RETURN(const Dims groups, context.Ranked(kGroups, 1));
  if (groups[0].is_number() && groups[0] != blocks * block) {
    BRAID_RETURN_IF_ERROR(context.RequireShape(kGroups, {rows}));
  }
  BRAID_RETURN_IF_ERROR(context.RequireType(kBias, InferContext::kFloats));
  return context.RequireShape(kBias, {columns});
}

absl::Status InferMatMulBnb4(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const int64_t rows, context.Count("K"));
  BRAID_ASSIGN_OR_RETURN(const int64_t columns, context.Count("N"));
  BRAID_ASSIGN_OR_RETURN(const int64_t block, ReadBlockSize(context));
  BRAID_RETURN_IF_ERROR(IntBetween(context, "quant_type", 0, 1).status());
  if (context.node().Int("transB") == 0) return Unsupported("transB must be 1");
  BRAID_RETURN_IF_ERROR(InferBlockProduct(context, rows, columns));
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, {(rows * columns + 1) / 2}));
  return context.RequireShape(2, {(rows * columns + block - 1) / block});
}

}  // namespace

std::vector<Schema> MicrosoftNBitsSchemas() {
  const auto required = [](std::string_view name) {
    return AttributeSpec{name, 0, AttributeSpec::kRequired};
  };
  return {
      {.op = "com.microsoft.MatMulNBits",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 6,
       .attributes = {required("K"),
                      required("N"),
                      required("block_size"),
                      {"bits", 4},
                      {"accuracy_level", 0},
                      {"weight_prepacked", 0}},
       .infer = InferMatMulNBits,
       .operands = {"a", "b", "scales"}},
      {.op = "com.microsoft.MatMulBnb4",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {required("K"),
                      required("N"),
                      required("block_size"),
                      required("quant_type"),
                      {"training_mode", 0},
                      {"transB", 1}},
       .infer = InferMatMulBnb4,
       .operands = {"a", "b", "scales"}},
  };
}

}  // namespace braid::engine
