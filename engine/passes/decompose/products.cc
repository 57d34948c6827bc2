#include <cmath>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/swap_axes.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

absl::Status DecomposeGemm(Decomposer& out) {
  // MatMul would accept a B that is not a matrix.
  if (!out.rank(0) || !out.rank(1)) return absl::OkStatus();
  const Node& node = out.node();
  const auto operand = [&](int index, std::string_view flag) {
    const Term x(out, index);
    const int64_t rank = out.rank(index).value();
    return node.Int(flag) == 0 || rank < 2 ? x : SwapAxes(x, rank, rank - 2, rank - 1);
  };
  const auto scaled = [&](const Term& term, std::string_view name) -> absl::StatusOr<Term> {
    const float factor = node.Float(name);
    if (factor == 1) return term;
    if (!IsFloat(out.dtype(0)) && factor != std::trunc(factor)) {
      return Unsupported(name, " must be a whole number for integer operands");
    }
    return term.Wide() * factor;
  };
  BRAID_ASSIGN_OR_RETURN(
      const Term product,
      scaled(operand(0, "transA").Op("MatMul", {operand(1, "transB")}), "alpha"));
  if (!node.HasInput(2) || node.Float("beta") == 0) return Return(product);
  BRAID_ASSIGN_OR_RETURN(const Term addend, scaled({out, 2}, "beta"));
  return Return(product.dtype() == addend.dtype() ? product + addend
                                                  : product.Wide() + addend.Wide());
}

// With no more selections than groups, each gathers its own matrix. Otherwise that would take more
// memory than the weights do, so every token meets every group, and the selected rows are kept.
absl::Status DecomposeGroupedMatMul(Decomposer& out) {
  const Term x(out, 0);
  const Term weights(out, 1);
  const Term groups = InRange({out, 2}, weights.Extent(0));
  const auto oriented = [&](const Term& matrices, int64_t rank) {
    return out.node().Int("transB") == 0 ? matrices : SwapAxes(matrices, rank, rank - 2, rank - 1);
  };
  const auto products = [&] {
    const Dim selections = Product(out.facts(2).shape.value());
    if (selections.is_number() && selections.number() <= KnownExtent(out, 1, 0)) {
      return x.Unsqueeze({1, 2}).Op("MatMul", {oriented(weights.Gather(groups), 4)}).Squeeze({2});
    }
    const Term all = x.Op("MatMul", {oriented(weights, 3)});
    const Term tokens = x.Extent(0);
    return all.Reshape({all.Extent(0) * tokens, all.Extent(2)})
        .Gather(groups * tokens + Iota(tokens).Trailed(1));
  };
  const Term y = products();
  return Return(out.node().HasInput(3) ? y + Term(out, 3).Gather(groups) : y);
}

}  // namespace

std::vector<Decomposition> ProductDecompositions() {
  return {{"Gemm", Decomposition::kTypes, DecomposeGemm},
          {"GroupedMatMul", Decomposition::kRanks, DecomposeGroupedMatMul}};
}

}  // namespace braid::engine
