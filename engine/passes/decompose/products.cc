#include <cmath>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

absl::Status DecomposeGemm(Decomposer& out) {
  // MatMul would accept operands that are not matrices.
  if (!out.rank(0) || !out.rank(1)) return absl::OkStatus();
  const Node& node = out.node();
  const auto operand = [&](int index, std::string_view flag) {
    return node.Int(flag) == 0 ? Term(out, index) : Term(out, index).Transpose({1, 0});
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

}  // namespace

std::vector<Decomposition> ProductDecompositions() {
  return {{"Gemm", Decomposition::kTypes, DecomposeGemm}};
}

}  // namespace braid::engine
