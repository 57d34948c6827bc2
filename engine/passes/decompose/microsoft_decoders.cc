// ONNX Runtime's forms of RMS normalization and rotary embedding.

#include <numeric>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

absl::Status DecomposeSimplifiedLayerNorm(Decomposer& out) {
  const Node& node = out.node();
  if (node.HasOutput(1)) {
    const Term x = Term(out, 0).As(out.output_facts(1).dtype);
    std::vector<int64_t> axes(out.rank(0).value() - node.Int("axis"));
    std::iota(axes.begin(), axes.end(), node.Int("axis"));
    const Term square = (x * x).Reduce("ReduceMean", axes, true) + node.Float("epsilon");
    Return(square.Op("Sqrt").Op("Reciprocal"), 1);
  }
  out.Return(out.Op("RMSNormalization", node.inputs, node.attributes));
  return absl::OkStatus();
}

absl::Status DecomposeMicrosoftRotaryEmbedding(Decomposer& out) {
  const Node& node = out.node();
  const Term input(out, 0);
  const Term cos = Term(out, 2).As(input.dtype());
  const Term sin = Term(out, 3).As(input.dtype());
  Term positions = Term(out, 1).As(kInt64);
  if (out.rank(1) != 2) positions = positions.Reshape({1, 1}) + Iota(input.Extent(-2));
  const Attributes order = {{"interleaved", node.Int("interleaved")}};
  if (out.rank(0) == 4) {
    return Return(input.Op("FusedRotaryEmbedding", {cos, sin, positions.Unsqueeze({1, 3})}, order));
  }
  const Term width = input.Extent(2);
  const Term heads = node.Int("num_heads") > 0
                         ? Term(out, out.Ints({node.Int("num_heads")}), kInt64)
                         : width / (cos.Extent(1) * 2);
  return Return(input.Reshape({input.Extents(0, 2), heads, width / heads})
                    .Op("FusedRotaryEmbedding", {cos, sin, positions.Trailed(2)}, order)
                    .Reshape({input.Extents()}));
}

}  // namespace

std::vector<Decomposition> MicrosoftDecoderDecompositions() {
  return {
      {"SimplifiedLayerNormalization", Decomposition::kRanks, DecomposeSimplifiedLayerNorm},
      {"com.microsoft.RotaryEmbedding", Decomposition::kRanks, DecomposeMicrosoftRotaryEmbedding},
  };
}

}  // namespace braid::engine
