// EmbeddingBag(table, bounds, indices?, weights?) reduces rows of a table. Each row of `bounds` has
// the start and the end of a bag, and takes from `indices` and `weights` what a Slice would.
// Without indices, it takes the table's own rows. An empty bag's sum and mean are 0. These
// attributes count if they are present:
//
//   zero_if_empty  So is its maximum.
//   padding_idx    Entries for this row are skipped, and a bag must lie within the indices.
//   exact_padding  A negative index of that row is not padding.
//   open_end       The last bag's maximum runs on to the last index, as does its mean's divisor.

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

absl::Status InferEmbeddingBag(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"sum", "mean", "max"}));
  BRAID_RETURN_IF_ERROR(context.RequireType(0, InferContext::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(1, InferContext::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireType(2, InferContext::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireType(3, InferContext::kFloats));
  BRAID_ASSIGN_OR_RETURN(const Dims bounds, context.Ranked(1, 2));
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, {bounds[0], 2}));
  for (int list : {2, 3}) {
    if (context.has_input(list)) BRAID_RETURN_IF_ERROR(context.Ranked(list, 1).status());
  }
  MaybeDims shape = context.shape(0);
  if (shape && shape->empty()) return Invalid("the table needs an axis");
  if (shape) shape->front() = bounds[0];
  return SetResult(context, shape);
}

double FlopsOfEmbeddingBag(const Graph& graph, const Node& node) {
  const int64_t rows = ConcreteShape(graph, node.inputs[node.HasInput(2) ? 2 : 0])[0];
  return static_cast<double>(rows) /
         static_cast<double>(ConcreteShape(graph, node.inputs[1])[0] + 1);
}

}  // namespace

std::vector<Schema> EmbeddingBagSchemas() {
  return {{.op = "EmbeddingBag",
           .kind = Schema::kFused,
           .min_inputs = 2,
           .max_inputs = 4,
           .attributes = {{"mode", "sum"},
                          {"zero_if_empty", 0, AttributeSpec::kOptional},
                          {"padding_idx", 0, AttributeSpec::kOptional},
                          {"exact_padding", 0, AttributeSpec::kOptional},
                          {"open_end", 0, AttributeSpec::kOptional}},
           .picks_elements = true,
           .infer = InferEmbeddingBag,
           .flops_per_element = FlopsOfEmbeddingBag}};
}

}  // namespace braid::engine
