// The quantized operators. They compute in floats that hold their integers exactly, and rely on a
// Cast to an integer saturating.

#include <optional>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

// Float32 sums this many products of two 9-bit integers exactly, as 256 * 255 * 255 < 2^24. TF32
// and bfloat16 hold such factors too, and NarrowProducts rounds no sum that becomes an integer.
constexpr int64_t kExactTerms = 256;
constexpr int64_t kMaxPartialProducts = 128;

// Whether a parameter has one element. Nothing while that is unknown.
std::optional<bool> IsSingle(const Decomposer& out, int index) {
  const std::optional<Dims> shape = out.facts(index).shape;
  if (!shape || !Product(*shape).is_number()) return std::nullopt;
  return Product(*shape) == 1;
}

// An omitted parameter needs no shape.
bool KnowsSizes(const Decomposer& out, std::initializer_list<int> parameters) {
  bool known = true;
  for (int index : parameters)
    known &= !out.node().HasInput(index) || IsSingle(out, index).has_value();
  return known;
}

// A scale or zero point, shaped to broadcast. A list of them is followed by `trailing` axes.
Term Parameter(Decomposer& out, int index, int64_t trailing = 0) {
  const Term parameter(out, index);
  if (IsSingle(out, index) == true) return parameter.Reshape({});
  return out.rank(index) == 1 ? parameter.Trailed(trailing) : parameter;
}

// One of QuantizeLinear or DequantizeLinear.
Term AlongAxis(Decomposer& out, int index) {
  if (IsSingle(out, index) == true) return Parameter(out, index);
  const int64_t axis = out.node().Int("axis");
  const int64_t block = out.node().Int("block_size");
  if (block == 0) return Parameter(out, index, out.rank(0).value_or(0) - axis - 1);
  return Term(out, index).Gather(Iota(Term(out, 0).Extent(axis)) / block, axis);
}

absl::Status DecomposeQuantize(Decomposer& out) {
  if (!KnowsSizes(out, {1, 2})) return absl::OkStatus();
  const auto precision = static_cast<DType>(out.node().Int("precision"));
  const Term quotient = Term(out, 0).As(precision).Wide() / AlongAxis(out, 1).As(precision).Wide();
  const Term steps = quotient.As(precision).Wide().Op("Round");
  return Return(out.node().HasInput(2) ? steps + AlongAxis(out, 2).As(steps.dtype()) : steps);
}

absl::Status DecomposeDequantize(Decomposer& out) {
  if (!KnowsSizes(out, {1, 2})) return absl::OkStatus();
  const Term scale = AlongAxis(out, 1).Wide();
  Term x = Term(out, 0).As(scale.dtype());
  if (out.node().HasInput(2)) x = x - AlongAxis(out, 2).As(x.dtype());
  return Return(x * scale);
}

absl::Status DecomposeDynamicQuantize(Decomposer& out) {
  const Term x(out, 0);
  const Term low = x.ReduceAll("ReduceMin").Op("Min", {0});
  const Term range = x.ReduceAll("ReduceMax").Op("Max", {0}) - low;
  const Term scale = Where(range.Test("Equal", {0}), 1, range) / 255;
  const Term zero_point = (low / scale).Op("Neg").Op("Round").Op("Min", {255});
  Return(scale, 1);
  Return(zero_point, 2);
  return Return((x / scale).Op("Round") + zero_point);
}

Term Centered(Decomposer& out, int index, int zero_point, DType work, int64_t trailing) {
  const Term x = Term(out, index).As(work);
  return out.node().HasInput(zero_point) ? x - Parameter(out, zero_point, trailing).As(work) : x;
}

absl::Status ReturnProduct(Decomposer& out, const Term& sums, int64_t a_trailing,
                           int64_t b_trailing) {
  if (!out.node().op.starts_with("QLinear")) return Return(sums);
  const auto parameter = [&](int index, int64_t trailing = 0) {
    return Parameter(out, index, trailing).As(kFloat32);
  };
  const Term factor = parameter(1, a_trailing) * parameter(4, b_trailing) / parameter(6);
  return Return((sums.As(kFloat32) * factor).Op("Round") + parameter(7));
}

// The float32 product is the tuned one, so it does the work, in parts that it gets exactly right.
absl::Status DecomposeMatMul(Decomposer& out) {
  const bool scaled = out.node().op == "QLinearMatMul";
  const int b_index = scaled ? 3 : 1;
  const int b_zero_point = scaled ? 5 : 3;
  const int64_t b_axis = out.rank(b_index) == 1 ? -1 : -2;
  const std::optional<int64_t> inner = KnownExtent(out, b_index, b_axis);
  if (!inner || !KnowsSizes(out, {2, b_zero_point}) || (scaled && !KnowsSizes(out, {1, 4, 6, 7}))) {
    return absl::OkStatus();
  }
  const DType work = *inner <= kExactTerms * kMaxPartialProducts ? kFloat32 : kInt32;
  const Term a = Centered(out, 0, 2, work, 1);
  const Term b = Centered(out, b_index, b_zero_point, work, 0);
  if (work == kInt32) return ReturnProduct(out, a.Op("MatMul", {b}), 1, 0);
  const auto part = [&](int64_t first) {
    const int64_t end = first + kExactTerms;
    return a.Slice(-1, first, end).Op("MatMul", {b.Slice(b_axis, first, end)}).As(kInt32);
  };
  Term sums = part(0);
  for (int64_t first = kExactTerms; first < *inner; first += kExactTerms) sums = sums + part(first);
  return ReturnProduct(out, sums, 1, 0);
}

// In float64, rounded in case the library takes a route with fractions. Padding stands for 0, so it
// comes after the zero point is taken off.
absl::Status DecomposeConv(Decomposer& out) {
  const bool scaled = out.node().op == "QLinearConv";
  const int w_zero_point = scaled ? 5 : 3;
  if (!KnowsSizes(out, {2, w_zero_point}) || (scaled && !KnowsSizes(out, {1, 4, 6, 7}))) {
    return absl::OkStatus();
  }
  const int64_t rank = out.rank(0).value_or(2);
  Operands more = {Centered(out, scaled ? 3 : 1, w_zero_point, kFloat64, rank - 1)};
  if (out.node().HasInput(8)) more.emplace_back(Term(out, 8).As(kFloat64));
  const Term sums = Centered(out, 0, 2, kFloat64, 0).Op("Conv", more, out.node().attributes);
  return ReturnProduct(out, sums.Op("Round"), 0, rank - 2);
}

}  // namespace

std::vector<Decomposition> QuantizationDecompositions() {
  return {
      {"QuantizeLinear", Decomposition::kRanks, DecomposeQuantize},
      {"DequantizeLinear", Decomposition::kRanks, DecomposeDequantize},
      {"DynamicQuantizeLinear", Decomposition::kTypes, DecomposeDynamicQuantize},
      {"MatMulInteger", Decomposition::kRanks, DecomposeMatMul},
      {"QLinearMatMul", Decomposition::kRanks, DecomposeMatMul},
      {"ConvInteger", Decomposition::kRanks, DecomposeConv},
      {"QLinearConv", Decomposition::kRanks, DecomposeConv},
  };
}

}  // namespace braid::engine
