// Quantizing and dequantizing. They compute in floats that hold their integers exactly, and rely on
// a Cast to an integer saturating.

#include "engine/passes/decompose/quantization.h"

#include <vector>

#include "engine/passes/decompose/families.h"

namespace braid::engine {
namespace {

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

}  // namespace

std::optional<bool> IsSingle(const Decomposer& out, int index) {
  const std::optional<Dims> shape = out.facts(index).shape;
  if (!shape || !Product(*shape).is_number()) return std::nullopt;
  return Product(*shape) == 1;
}

bool KnowsSizes(const Decomposer& out, std::initializer_list<int> parameters) {
  bool known = true;
  for (int index : parameters)
    known &= !out.node().HasInput(index) || IsSingle(out, index).has_value();
  return known;
}

Term Parameter(Decomposer& out, int index, int64_t trailing) {
  const Term parameter(out, index);
  if (IsSingle(out, index) == true) return parameter.Reshape({});
  return out.rank(index) == 1 ? parameter.Trailed(trailing) : parameter;
}

Term UnpackBits(const Term& bytes, int64_t bits, int64_t rank) {
  if (bits == 8) return bytes;
  const Term shifts = (Iota(bytes.decomposer(), 8 / bits) * bits).As(kUInt8);
  return bytes.Trailed(1)
      .Op("BitShift", {shifts}, {{"direction", "RIGHT"}})
      .Op("BitwiseAnd", {(1 << bits) - 1})
      .Reshape({bytes.Extents(0, rank - 1), bytes.Extent(-1) * (8 / bits)});
}

std::vector<Decomposition> QuantizationDecompositions() {
  return {
      {"QuantizeLinear", Decomposition::kRanks, DecomposeQuantize},
      {"DequantizeLinear", Decomposition::kRanks, DecomposeDequantize},
      {"DynamicQuantizeLinear", Decomposition::kTypes, DecomposeDynamicQuantize},
  };
}

}  // namespace braid::engine
