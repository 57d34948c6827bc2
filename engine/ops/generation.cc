#include "engine/ops/generation.h"

#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

absl::Status InferWriteKvBlocks(InferContext& context) {
  return SetResult(context, context.shape(PagedOperand::kCache));
}

absl::Status InferPagedAttention(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(Dims shape, context.Ranked(PagedOperand::kVectors, 3));
  shape.back() = context.node().Int("value_size");
  context.SetOutput(0, kFloat32, shape);
  return absl::OkStatus();
}

absl::Status InferSampleTokens(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const Dims logits, context.Ranked(SampleOperand::kLogits, 2));
  context.SetOutput(0, kInt64, Dims{logits[0]});
  return absl::OkStatus();
}

// Lengths are data, so this is for a middling one.
double PagedAttentionFlops(const Graph& /*graph*/, const Node& /*node*/) { return 4 * 256; }

}  // namespace

std::vector<Schema> GenerationSchemas() {
  std::vector<AttributeSpec> layout;
  for (const std::string_view name :
       {"type", "block_tokens", "offset", "kv_heads", "key_size", "value_size", "value_stride"}) {
    layout.push_back({name, 0, AttributeSpec::kRequired});
  }
  std::vector<AttributeSpec> attention = layout;
  attention.insert(attention.end(), {{"scale", 1.0F}, {"window", 0}});
  return {{.op = kWriteKvBlocksOp,
           .kind = Schema::kFused,
           .min_inputs = PagedOperand::kCount,
           .max_inputs = PagedOperand::kCount,
           .attributes = layout,
           .infer = InferWriteKvBlocks},
          {.op = kPagedAttentionOp,
           .kind = Schema::kFused,
           .min_inputs = PagedOperand::kValues,
           .max_inputs = PagedOperand::kValues,
           .attributes = attention,
           .picks_elements = true,
           .infer = InferPagedAttention,
           .flops_per_element = PagedAttentionFlops},
          {.op = kSampleTokensOp,
           .kind = Schema::kFused,
           .min_inputs = SampleOperand::kCount,
           .max_inputs = SampleOperand::kCount,
           .infer = InferSampleTokens}};
}

}  // namespace braid::engine
