// ONNX Runtime's fused operators, in ONNX's own. Braid's rewrites fuse what its kernels can.

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "engine/passes/decompose/biased.h"
#include "engine/passes/decompose/byte_operands.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

absl::Status DecomposeGelu(Decomposer& out) {
  const bool fast = out.node().op.ends_with("FastGelu");
  return Return(
      Biased(Term(out, 0).Wide(), 1).Op("Gelu", {}, {{"approximate", fast ? "tanh" : "none"}}));
}

absl::Status DecomposeQuickGelu(Decomposer& out) {
  const Term x = Term(out, 0).Wide();
  const float alpha = out.node().Float("alpha");
  return Return(x * (alpha == 1 ? x : x * alpha).Op("Sigmoid"));
}

absl::Status DecomposeFusedMatMul(Decomposer& out) {
  const Node& node = out.node();
  const auto operand = [&](int index, const std::string& side) {
    std::vector<int64_t> perm(out.rank(index).value_or(0));
    if (perm.size() < 2) return Term(out, index);
    std::iota(perm.begin(), perm.end(), 0);
    if (node.Int("transBatch" + side) != 0)
      std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
    if (node.Int("trans" + side) != 0) std::swap(perm.end()[-1], perm.end()[-2]);
    return Term(out, index).Transpose(perm);
  };
  const Term product = operand(0, "A").Op("MatMul", {operand(1, "B")});
  return Return(node.Float("alpha") == 1 ? product : product.Wide() * node.Float("alpha"));
}

// The simplified form takes the mean for 0, and has no shift.
absl::Status DecomposeSkipLayerNorm(Decomposer& out) {
  const Node& node = out.node();
  const bool is_simplified = node.op.ends_with("SimplifiedLayerNormalization");
  // In this order, the bias and the skip can join the product before them.
  const Term sum = Biased(Term(out, 0).Wide(), is_simplified ? 3 : 4) + Term(out, 1).Wide();
  if (node.HasOutput(1) || node.HasOutput(2)) {
    const Term mean = is_simplified ? sum.Like(0).Expand({sum.Extents(0, -1), 1})
                                    : sum.Reduce("ReduceMean", {-1}, true);
    const Term centered = sum - mean;
    const Term variance = (centered * centered).Reduce("ReduceMean", {-1}, true);
    Return(mean, 1);
    Return((variance + node.Float("epsilon")).Op("Sqrt").Op("Reciprocal"), 2);
  }
  Return(sum, 3);
  Operands parameters = {Term(out, 2).Wide()};
  if (!is_simplified && node.HasInput(3)) parameters.emplace_back(Term(out, 3).Wide());
  return Return(sum.Op(is_simplified ? "RMSNormalization" : "LayerNormalization", parameters,
                       node.attributes));
}

absl::Status DecomposeEmbedLayerNorm(Decomposer& out) {
  const Node& node = out.node();
  const Term ids(out, 0);
  const bool is_quantized = !IsFloat(out.dtype(2));
  // Elements of an input, as floats.
  const auto real = [&](const Term& part, int index) {
    return is_quantized ? DequantizePerTensor(part, index + 6, index + 11) : part.Wide();
  };
  const auto rows = [&](int table, const Term& indices) {
    return real(Term(out, table).Gather(indices), table);
  };
  const bool has_positions = !is_quantized && node.HasInput(8);
  Term sum = rows(2, ids) + rows(3, has_positions ? Term(out, 8) : Iota(ids.Extent(1)));
  if (node.HasInput(1)) sum = sum + rows(4, {out, 1});
  Return(node.HasInput(7)
             ? Term(out, 7).Test("Equal", {1}).As(kInt32).Reduce("ReduceSum", {1}, false)
             : ids.Like(0).Expand({ids.Extent(0)}),
         1);
  Return(sum, 2);
  return Return(sum.Op("LayerNormalization", {real({out, 5}, 5), real({out, 6}, 6)},
                       {{"epsilon", node.Float("epsilon")}}));
}

}  // namespace

std::vector<Decomposition> MicrosoftDecompositions() {
  return {
      {"com.microsoft.Gelu", Decomposition::kTypes, DecomposeGelu},
      {"com.microsoft.BiasGelu", Decomposition::kTypes, DecomposeGelu},
      {"com.microsoft.FastGelu", Decomposition::kTypes, DecomposeGelu},
      {"com.microsoft.QuickGelu", Decomposition::kTypes, DecomposeQuickGelu},
      {"com.microsoft.FusedMatMul", Decomposition::kRanks, DecomposeFusedMatMul},
      {"com.microsoft.TransposeMatMul", Decomposition::kRanks, DecomposeFusedMatMul},
      {"com.microsoft.SkipLayerNormalization", Decomposition::kRanks, DecomposeSkipLayerNorm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", Decomposition::kRanks,
       DecomposeSkipLayerNorm},
      {"com.microsoft.QEmbedLayerNormalization", Decomposition::kRanks, DecomposeEmbedLayerNorm},
      {"com.microsoft.EmbedLayerNormalization", Decomposition::kRanks, DecomposeEmbedLayerNorm},
  };
}

}  // namespace braid::engine
