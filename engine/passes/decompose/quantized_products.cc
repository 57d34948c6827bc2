// ONNX's quantized matmuls and convolutions become QuantizedMatMul and QuantizedConv. Where a
// device declines those, or FusedMatMulNBits, they compute in floats that hold their integers
// exactly.

#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/ops/fused_operands.h"
#include "engine/passes/decompose/byte_operands.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/quantization.h"

namespace braid::engine {
namespace {

using Q = QuantizedOperand;

// Float32 sums this many products of two 9-bit integers exactly, as 256 * 255 * 255 < 2^24. TF32
// and bfloat16 hold such factors too, and NarrowProducts rounds no sum that becomes an integer.
constexpr int64_t kExactTerms = 256;
constexpr int64_t kMaxPartialProducts = 128;

// `places` says where each of the node's inputs goes.
absl::Status Rearrange(Decomposer& out, std::string op, std::initializer_list<int> places) {
  std::vector<ValueId> inputs(Q::kCount, kNoValue);
  for (int index = 0; const int place : places) {
    if (out.node().HasInput(index)) {
      const Term operand(out, index);
      inputs[place] = (IsFloat(operand.dtype()) ? operand.As(kFloat32) : operand).id();
    }
    ++index;
  }
  out.Return(out.Op(std::move(op), std::move(inputs), out.node().attributes));
  return absl::OkStatus();
}

absl::Status DecomposeIntegerProduct(Decomposer& out) {
  return Rearrange(out, out.node().op == "ConvInteger" ? "QuantizedConv" : "QuantizedMatMul",
                   {Q::kA, Q::kB, Q::kAZero, Q::kBZero});
}

absl::Status DecomposeQLinearProduct(Decomposer& out) {
  return Rearrange(out, out.node().op == "QLinearConv" ? "QuantizedConv" : "QuantizedMatMul",
                   {Q::kA, Q::kAScale, Q::kAZero, Q::kB, Q::kBScale, Q::kBZero, Q::kYScale,
                    Q::kYZero, Q::kBias});
}

bool KnowsParameterSizes(const Decomposer& out) {
  return KnowsSizes(out, {Q::kAScale, Q::kAZero, Q::kBScale, Q::kBZero});
}

Term Centered(Decomposer& out, int index, int zero_point, DType work, int64_t trailing) {
  const Term x = Term(out, index).As(work);
  return out.node().HasInput(zero_point) ? x - Parameter(out, zero_point, trailing).As(work) : x;
}

// The b of a matmul. A constant batch is written as a DequantizeLinear, so that it can stay narrow.
Term CenteredMatrices(Decomposer& out) {
  const bool has_zero = out.node().HasInput(Q::kBZero);
  if (out.rank(Q::kB) <= 2 || !out.facts(Q::kB).constant.has_value() ||
      (has_zero && IsSingle(out, Q::kBZero) != true)) {
    return Centered(out, Q::kB, Q::kBZero, kFloat32, 0);
  }
  const ValueId zero = has_zero ? Parameter(out, Q::kBZero).id() : kNoValue;
  return {out, out.Op("DequantizeLinear", {out.input(Q::kB), out.Scalar(1, kFloat32), zero}),
          kFloat32};
}

Term Activated(const Term& x) {
  const Node& node = x.decomposer().node();
  const std::string& activation = node.String("activation");
  Term y = x;
  if (activation.starts_with("Gelu")) {
    y = x.Op("Gelu", {}, {{"approximate", activation == "Gelu" ? "none" : "tanh"}});
  } else if (activation != "none") {
    y = x.Op(activation);
  }
  if (node.Has("min")) y = y.Op("Max", {node.Float("min")});
  return node.Has("max") ? y.Op("Min", {node.Float("max")}) : y;
}

// `a_scale` broadcasts to the sums. A column's parameters are followed by `trailing` axes.
absl::Status ReturnScaled(Decomposer& out, Term sums, const std::optional<Term>& a_scale,
                          int64_t trailing) {
  const Node& node = out.node();
  const bool has_float_bias = node.HasInput(Q::kBias) && out.dtype(Q::kBias) == kFloat32;
  if (node.HasInput(Q::kBias) && !has_float_bias) {
    sums = sums + Term(out, Q::kBias).Trailed(trailing);
  }
  if (!a_scale) return Return(sums);
  const auto single = [&](int index) { return Term(out, index).Reshape({}).As(kFloat32); };
  // In steps of the scale at `index`, from the zero point after it.
  const auto quantized = [&](const Term& steps, int index) {
    return (steps.Op("Round") + single(index + 1)).As(out.dtype(index + 1));
  };
  const auto dequantized = [&](const Term& x, int index) {
    return (x.As(kFloat32) - single(index + 1)) * single(index);
  };
  const Term factor = *a_scale * Parameter(out, Q::kBScale, trailing);
  if (node.HasInput(Q::kYScale) && !has_float_bias && !node.HasInput(Q::kResidual) &&
      !node.HasInput(Q::kSumScale) && node.String("activation") == "none" && !node.Has("min") &&
      !node.Has("max")) {
    // The QLinear operators round one factor for all three scales.
    return Return(quantized(sums.As(kFloat32) * (factor / single(Q::kYScale)), Q::kYScale));
  }
  Term y = sums.As(kFloat32) * factor;
  if (has_float_bias) y = y + Term(out, Q::kBias).Trailed(trailing);
  if (node.HasInput(Q::kSumScale)) {
    y = dequantized(quantized(y / single(Q::kSumScale), Q::kSumScale), Q::kSumScale);
  }
  if (node.HasInput(Q::kResidual)) {
    const Term residual(out, Q::kResidual);
    y = y +
        (node.HasInput(Q::kResidualScale) ? dequantized(residual, Q::kResidualScale) : residual);
  }
  y = Activated(y);
  return Return(node.HasInput(Q::kYScale) ? quantized(y / single(Q::kYScale), Q::kYScale) : y);
}

std::optional<Term> GivenScaleOfA(Decomposer& out) {
  if (!out.node().HasInput(Q::kAScale)) return std::nullopt;
  return Parameter(out, Q::kAScale, 1);
}

// The float32 matmul is the tuned one, so it does the work, in parts that it gets exactly right.
absl::Status DecomposeQuantizedMatMul(Decomposer& out) {
  const int64_t b_axis = out.rank(Q::kB) == 1 ? -1 : -2;
  const std::optional<int64_t> inner = KnownExtent(out, Q::kB, b_axis);
  if (!inner || !KnowsParameterSizes(out)) return absl::OkStatus();
  const DType work = *inner <= kExactTerms * kMaxPartialProducts ? kFloat32 : kInt32;
  Term a = Centered(out, Q::kA, Q::kAZero, kFloat32, 1);
  std::optional<Term> a_scale = GivenScaleOfA(out);
  if (out.dtype(Q::kA) == kFloat32) std::tie(a, a_scale) = QuantizeEachRow(a);
  const Term b =
      work == kFloat32 ? CenteredMatrices(out) : Centered(out, Q::kB, Q::kBZero, work, 0);
  if (work == kInt32) return ReturnScaled(out, a.As(kInt32).Op("MatMul", {b}), a_scale, 0);
  const auto part = [&](int64_t first) {
    const int64_t end = first + kExactTerms;
    return a.Slice(-1, first, end).Op("MatMul", {b.Slice(b_axis, first, end)}).As(kInt32);
  };
  Term sums = part(0);
  for (int64_t first = kExactTerms; first < *inner; first += kExactTerms) sums = sums + part(first);
  return ReturnScaled(out, sums, a_scale, 0);
}

// In float64, rounded in case the library takes a route with fractions. Padding stands for 0, so it
// comes after the zero point is taken off.
absl::Status DecomposeQuantizedConv(Decomposer& out) {
  if (!KnowsParameterSizes(out)) return absl::OkStatus();
  const int64_t rank = out.rank(Q::kA).value_or(2);
  Attributes window = out.node().attributes;
  for (const char* name : {"activation", "min", "max"}) window.erase(name);
  const Term sums = Centered(out, Q::kA, Q::kAZero, kFloat64, 0)
                        .Op("Conv", {Centered(out, Q::kB, Q::kBZero, kFloat64, rank - 1)}, window);
  return ReturnScaled(out, sums.Op("Round").As(kInt32), GivenScaleOfA(out), rank - 2);
}

absl::Status DecomposeFusedNBits(Decomposer& out) {
  const Node& node = out.node();
  const int64_t bits = node.Int("bits");
  const Term scales = Term(out, NBitsOperand::kScales).Wide().Trailed(1);
  const Term steps = UnpackBits({out, NBitsOperand::kB}, bits, 3).As(scales.dtype());
  const Term zeros = node.HasInput(NBitsOperand::kZeros)
                         ? Term(out, NBitsOperand::kZeros).As(scales.dtype()).Trailed(1)
                         : scales.Like(1 << (bits - 1));
  const Term columns = ((steps - zeros) * scales)
                           .Reshape({steps.Extent(0), steps.Extent(1) * steps.Extent(2)})
                           .Slice(1, 0, node.Int("K"));
  Term y = Term(out, NBitsOperand::kA).Op("MatMul", {columns.As(out.dtype(0)).Transpose({1, 0})});
  for (const int addend : {NBitsOperand::kBias, NBitsOperand::kResidual}) {
    if (node.HasInput(addend)) y = y + Term(out, addend);
  }
  return Return(Activated(y));
}

}  // namespace

std::vector<Decomposition> QuantizedProductDecompositions() {
  return {
      {"MatMulInteger", Decomposition::kTypes, DecomposeIntegerProduct},
      {"ConvInteger", Decomposition::kTypes, DecomposeIntegerProduct},
      {"QLinearMatMul", Decomposition::kTypes, DecomposeQLinearProduct},
      {"QLinearConv", Decomposition::kTypes, DecomposeQLinearProduct},
      {"QuantizedMatMul", Decomposition::kRanks, DecomposeQuantizedMatMul},
      {"QuantizedConv", Decomposition::kRanks, DecomposeQuantizedConv},
      {"FusedMatMulNBits", Decomposition::kTypes, DecomposeFusedNBits},
  };
}

}  // namespace braid::engine
