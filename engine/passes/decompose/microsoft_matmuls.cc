// ONNX Runtime's 8-bit matmuls become QuantizedMatMul.

#include <string_view>
#include <utility>
#include <vector>

#include "engine/passes/decompose/byte_operands.h"
#include "engine/passes/decompose/families.h"

namespace braid::engine {
namespace {

Term GemmFactor(Decomposer& out, int index, std::string_view flag) {
  return out.node().Int(flag) == 0 ? Term(out, index) : Term(out, index).Transpose({1, 0});
}

absl::Status DecomposeQGemm(Decomposer& out) {
  enum { kA, kAScale, kAZero, kB, kBScale, kBZero, kC, kYScale, kYZero };
  const Node& node = out.node();
  if (!KnowsSizes(out, {kBScale})) return absl::OkStatus();
  const Term b = GemmFactor(out, kB, "transB");
  Term a_scale = OneElement(out, kAScale);
  if (node.Float("alpha") != 1) a_scale = a_scale * node.Float("alpha");
  QuantizedMatMulCall call(out);
  call.Set(QuantizedOperand::kA, GemmFactor(out, kA, "transA")).Set(QuantizedOperand::kB, b);
  call.Set(QuantizedOperand::kAZero, OneElement(out, kAZero))
      .Take({{QuantizedOperand::kBZero, kBZero}});
  if (node.HasInput(kC) && out.rank(kC) == 2 && KnownExtent(out, kC, 0) != 1) {
    // No epilogue adds a C that differs from row to row.
    const Term sums = (call.Result() + Term(out, kC)).As(kFloat32);
    const Term factor = a_scale * Parameter(out, kBScale).As(kFloat32);
    if (!node.HasInput(kYScale)) return Return(sums * factor);
    const Term steps = (sums * (factor / OneElement(out, kYScale).Reshape({}))).Op("Round");
    return Return(steps + OneElement(out, kYZero).Reshape({}).As(kFloat32));
  }
  if (node.HasInput(kC))
    call.Set(QuantizedOperand::kBias, Term(out, kC).Reshape({-1}).Expand({b.Extent(1)}));
  call.Set(QuantizedOperand::kAScale, a_scale).Take({{QuantizedOperand::kBScale, kBScale}});
  return Return(
      call.Take({{QuantizedOperand::kYScale, kYScale}, {QuantizedOperand::kYZero, kYZero}})
          .Result());
}

Term WithBias(QuantizedMatMulCall& call, Decomposer& out, int bias) {
  if (out.node().HasInput(bias)) call.Set(QuantizedOperand::kBias, Term(out, bias).Reshape({-1}));
  return call.Result();
}

absl::Status DecomposeDynamicQuantizeMatMul(Decomposer& out) {
  const ValueId a = out.Op("DynamicQuantizeLinear", {out.input(0)});
  QuantizedMatMulCall call(out);
  call.Set(QuantizedOperand::kA, {out, a, kUInt8})
      .Set(QuantizedOperand::kAScale, {out, out.AddOutput(a, 1), kFloat32})
      .Set(QuantizedOperand::kAZero, {out, out.AddOutput(a, 2), kUInt8})
      .Take({{QuantizedOperand::kB, 1},
             {QuantizedOperand::kBScale, 2},
             {QuantizedOperand::kBZero, 3}});
  return Return(WithBias(call, out, 4));
}

absl::Status DecomposeMatMulIntegerToFloat(Decomposer& out) {
  constexpr int kBias = 6;
  if (!KnowsSizes(out, {2, 3})) return absl::OkStatus();
  QuantizedMatMulCall call(out);
  call.Take({{QuantizedOperand::kA, 0},
             {QuantizedOperand::kB, 1},
             {QuantizedOperand::kAZero, 4},
             {QuantizedOperand::kBZero, 5}});
  const auto [a_scale, b_scale] = IsSingle(out, 2) == true ? std::pair(2, 3) : std::pair(3, 2);
  const bool is_for_columns = out.rank(b_scale) == 1 && out.rank(1) != 1;
  if (IsSingle(out, a_scale) == true && (IsSingle(out, b_scale) == true || is_for_columns)) {
    call.Take({{QuantizedOperand::kAScale, a_scale}, {QuantizedOperand::kBScale, b_scale}});
    return Return(WithBias(call, out, kBias));
  }
  const Term factor = Parameter(out, 2).As(kFloat32) * Parameter(out, 3).As(kFloat32);
  const Term y = call.Result().As(kFloat32) * factor;
  return Return(out.node().HasInput(kBias) ? y + Term(out, kBias).Reshape({-1}).As(kFloat32) : y);
}

}  // namespace

std::vector<Decomposition> MicrosoftMatMulDecompositions() {
  return {
      {"com.microsoft.QGemm", Decomposition::kRanks, DecomposeQGemm},
      {"com.microsoft.DynamicQuantizeMatMul", Decomposition::kTypes,
       DecomposeDynamicQuantizeMatMul},
      {"com.microsoft.MatMulIntegerToFloat", Decomposition::kRanks, DecomposeMatMulIntegerToFloat},
  };
}

}  // namespace braid::engine
