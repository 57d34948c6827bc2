// ONNX Runtime's forms of RMS normalization and rotary embedding, which its decoders have.

#include <algorithm>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/registry.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

absl::Status InferSimplifiedLayerNorm(InferContext& context) {
  BRAID_RETURN_IF_ERROR(FindSchema("RMSNormalization")->infer(context));
  MaybeDims statistics = context.shape(0);
  if (statistics) std::fill(statistics->begin() + context.node().Int("axis"), statistics->end(), 1);
  context.SetOutput(1, context.node().Int("stash_type") == kFloat64 ? kFloat64 : kFloat32,
                    statistics);
  return absl::OkStatus();
}

// Without num_heads, the tables' width tells the size of a head.
absl::Status CheckRotatedHeads(InferContext& context, const Dims& x, const Dim& half) {
  BRAID_ASSIGN_OR_RETURN(const int64_t heads, IntBetween(context, "num_heads", 0, INT32_MAX));
  BRAID_ASSIGN_OR_RETURN(const int64_t rotated,
                         IntBetween(context, "rotary_embedding_dim", 0, INT32_MAX));
  if (rotated > 0 && heads == 0) return Invalid("rotary_embedding_dim needs num_heads");
  if (rotated > 0 && !context.Unify(half * 2, rotated)) {
    return Invalid("rotary_embedding_dim is ", rotated, ", but cos_cache is ",
                   context.ShapeText(2));
  }
  Dim size = x.back();
  if (x.size() == 3 && heads > 0) {
    BRAID_ASSIGN_OR_RETURN(size, EqualPart(x.back(), heads, "heads"));
  } else if (x.size() == 3 && half.is_number()) {
    return EqualPart(x.back(), 2 * half.number(), "elements a head").status();
  }
  if (!SurelyLess(size, half * 2)) return absl::OkStatus();
  return Invalid("cos_cache ", context.ShapeText(2), " does not fit heads of ", size.ToString());
}

absl::Status InferMicrosoftRotaryEmbedding(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, InferContext::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(1, InferContext::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireSameType(2, 3, InferContext::kFloats));
  BRAID_ASSIGN_OR_RETURN(const Dims table, context.Ranked(2, 2));
  BRAID_RETURN_IF_ERROR(context.RequireShape(3, table));
  const MaybeDims shape = context.shape(0);
  context.SetOutput(0, context.dtype(0), shape);
  if (!shape) return absl::OkStatus();
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, shape->size() == 4 ? 4 : 3));
  BRAID_RETURN_IF_ERROR(CheckRotatedHeads(context, x, table[1]));
  // One position is that of the first token.
  if (context.shape(1).value_or(Dims()).size() < 2) return context.RequireOneElement(1);
  return context.RequireBroadcast(1, {x[0], x.end()[-2]});
}

}  // namespace

std::vector<Schema> MicrosoftDecoderSchemas() {
  return {
      // ONNX Runtime keeps it in the default domain.
      {.op = "SimplifiedLayerNormalization",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 2,
       .max_outputs = 2,
       .attributes = {{"axis", -1}, {"epsilon", 1e-5F}, {"stash_type", int64_t{kFloat32}}},
       .infer = InferSimplifiedLayerNorm},
      // Neither `scale` nor `is_packed_batching` changes ONNX Runtime's result.
      {.op = "com.microsoft.RotaryEmbedding",
       .kind = Schema::kComposite,
       .min_inputs = 4,
       .max_inputs = 4,
       .attributes = {AttributeSpec::Switch("interleaved", false),
                      AttributeSpec::Switch("is_packed_batching", false),
                      {"num_heads", 0},
                      {"rotary_embedding_dim", 0},
                      {"scale", 1.0F}},
       .infer = InferMicrosoftRotaryEmbedding},
  };
}

}  // namespace braid::engine
