// The operators that ONNX Runtime's optimizers write into transformer models, but for attention.

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/quantized_operands.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

using Context = InferContext;

absl::Status InferBiasedGelu(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  const MaybeDims& shape = context.shape(0);
  if (shape) BRAID_RETURN_IF_ERROR(context.RequireBroadcast(1, *shape));
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferFusedMatMul(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  const auto operand = [&](int index, const std::string& side) {
    MaybeDims shape = context.shape(index);
    if (!shape || shape->size() < 2) return shape;
    if (context.node().Int("transBatch" + side) != 0) {
      std::rotate(shape->begin(), shape->begin() + 1, shape->end() - 1);
    }
    if (context.node().Int("trans" + side) != 0) std::swap(shape->end()[-1], shape->end()[-2]);
    return shape;
  };
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {operand(0, "A"), operand(1, "B")}));
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferSkipLayerNorm(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 4, Context::kFloats));
  const MaybeDims& shape = context.shape(0);
  MaybeDims statistics;
  if (shape) {
    if (shape->empty()) return Invalid("the input is a scalar");
    BRAID_RETURN_IF_ERROR(context.RequireBroadcast(1, *shape));
    for (int index : {2, 3, 4}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, {shape->back()}));
    statistics.emplace(*shape).back() = 1;
  }
  for (int index : {0, 3}) context.SetOutput(index, context.dtype(0), shape);
  for (int index : {1, 2}) context.SetOutput(index, kFloat32, statistics);
  return absl::OkStatus();
}

// What EmbedLayerNormalization shares with its quantized form: the first eight inputs.
absl::Status InferEmbeddings(Context& context, DType result) {
  if (context.has_input(1) != context.has_input(4)) {
    return Invalid("segment_ids and segment_embedding must come together");
  }
  BRAID_RETURN_IF_ERROR(RequireTypes(context, {0, 1, 7}, Context::kIndices));
  BRAID_ASSIGN_OR_RETURN(const Dims ids, context.Ranked(0, 2));
  BRAID_ASSIGN_OR_RETURN(const Dims words, context.Ranked(2, 2));
  for (int index : {1, 7}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, ids));
  for (int index : {3, 4})
    BRAID_RETURN_IF_ERROR(context.RequireShape(index, {context.Fresh(), words[1]}));
  for (int index : {5, 6}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, {words[1]}));
  for (int index : {0, 2}) context.SetOutput(index, result, Dims{ids[0], ids[1], words[1]});
  context.SetOutput(1, kInt32, Dims{ids[0]});
  return absl::OkStatus();
}

absl::Status InferEmbedLayerNorm(Context& context) {
  BRAID_RETURN_IF_ERROR(RequirePresent(context, {2, 3, 5, 6}));
  BRAID_RETURN_IF_ERROR(context.RequireSameType(2, 6, Context::kFloats));
  BRAID_RETURN_IF_ERROR(InferEmbeddings(context, context.dtype(2)));
  BRAID_RETURN_IF_ERROR(context.RequireType(8, Context::kIndices));
  const MaybeDims& ids = context.shape(0);
  return ids ? context.RequireBroadcast(8, *ids) : absl::OkStatus();
}

// The scales of inputs 2 to 6 start at 8, and their zero points at 13.
absl::Status InferQuantizedEmbedLayerNorm(Context& context) {
  for (int index = 2; index <= 6; ++index) {
    if (index == 4 && !context.has_input(index)) continue;
    BRAID_RETURN_IF_ERROR(RequirePresent(context, {index, index + 6}));
    BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {index, index + 6, index + 11}));
  }
  return InferEmbeddings(context, kFloat32);
}

}  // namespace

std::vector<Schema> MicrosoftSchemas() {
  const std::vector<AttributeSpec> embedding = {{"epsilon", 1e-12F}, {"mask_index_type", 1}};
  const std::vector<AttributeSpec> transposing = {
      {"alpha", 1.0F}, {"transA", 0}, {"transB", 0}, {"transBatchA", 0}, {"transBatchB", 0}};
  std::vector<Schema> schemas = {
      {.op = "com.microsoft.QuickGelu",
       .attributes = {{"alpha", 1.702F}},
       .infer = InferBiasedGelu},
      {.op = "com.microsoft.Gelu", .infer = InferBiasedGelu},
      {.op = "com.microsoft.BiasGelu", .min_inputs = 2, .max_inputs = 2, .infer = InferBiasedGelu},
      {.op = "com.microsoft.FastGelu", .max_inputs = 2, .infer = InferBiasedGelu},
      {.op = "com.microsoft.FusedMatMul",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = transposing,
       .infer = InferFusedMatMul},
      // FusedMatMul's former name.
      {.op = "com.microsoft.TransposeMatMul",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = transposing,
       .infer = InferFusedMatMul},
      {.op = "com.microsoft.SkipLayerNormalization",
       .min_inputs = 3,
       .max_inputs = 5,
       .max_outputs = 4,
       .attributes = {{"epsilon", 1e-12F}},
       .infer = InferSkipLayerNorm},
      {.op = "com.microsoft.SkipSimplifiedLayerNormalization",
       .min_inputs = 3,
       .max_inputs = 4,
       .max_outputs = 4,
       .attributes = {{"epsilon", 1e-12F}},
       .infer = InferSkipLayerNorm},
      {.op = "com.microsoft.QEmbedLayerNormalization",
       .max_inputs = 18,
       .max_outputs = 3,
       .attributes = embedding,
       .infer = InferQuantizedEmbedLayerNorm,
       .operands = {"ids", "segment_ids", "words", "positions", "segments", "gamma", "beta", "mask",
                    "word_scale", "position_scale", "segment_scale", "gamma_scale", "beta_scale"}},
      {.op = "com.microsoft.EmbedLayerNormalization",
       .max_inputs = 9,
       .max_outputs = 3,
       .attributes = embedding,
       .infer = InferEmbedLayerNorm},
  };
  for (Schema& schema : schemas) schema.kind = Schema::kComposite;
  return schemas;
}

}  // namespace braid::engine
