#include <cmath>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/passes/composites/families.h"

namespace braid::engine {
namespace {

absl::Status SpellGemm(Speller& out) {
  // MatMul would accept operands that are not matrices.
  if (!out.rank(0) || !out.rank(1)) return absl::OkStatus();
  const Node& node = out.node();
  const auto operand = [&](int index, std::string_view flag) {
    if (node.Int(flag) == 0) return out.input(index);
    return out.Op("Transpose", {out.input(index)}, {{"perm", std::vector<int64_t>{1, 0}}});
  };
  const auto scaled = [&](ValueId id, std::string_view name) -> absl::StatusOr<ValueId> {
    const float factor = node.Float(name);
    if (factor == 1) return id;
    if (!IsFloat(out.dtype(0)) && factor != std::trunc(factor)) {
      return Unsupported(name, " must be a whole number for integer operands");
    }
    return out.Op("Mul", {id, out.Scalar(factor, out.dtype(0))});
  };
  BRAID_ASSIGN_OR_RETURN(
      ValueId result,
      scaled(out.Op("MatMul", {operand(0, "transA"), operand(1, "transB")}), "alpha"));
  if (node.HasInput(2) && node.Float("beta") != 0) {
    BRAID_ASSIGN_OR_RETURN(const ValueId addend, scaled(out.input(2), "beta"));
    result = out.Op("Add", {result, addend});
  }
  out.Return(result);
  return absl::OkStatus();
}

}  // namespace

std::vector<Spelling> ProductSpellings() { return {{"Gemm", Spelling::kTypes, SpellGemm}}; }

}  // namespace braid::engine
