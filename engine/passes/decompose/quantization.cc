// Quantizing and dequantizing. They compute in floats that hold their integers exactly, and rely on
// a Cast to an integer saturating.

#include "engine/passes/decompose/quantization.h"

#include <vector>

#include "engine/passes/decompose/blocks.h"
#include "engine/passes/decompose/families.h"

namespace braid::engine {
namespace {

// The operands of a QuantizeLinear or a DequantizeLinear, shaped to broadcast together.
class LinearOperands {
 public:
  static bool AreReady(const Decomposer& out) {
    return out.node().Int("block_size") != 0 || KnowsSizes(out, {1, 2});
  }

  explicit LinearOperands(Decomposer& out)
      : out_(out),
        rank_(out.rank(0).value()),
        axis_(out.node().Int("axis")),
        size_(out.node().Int("block_size")),
        blocks_({out, 0}, rank_, axis_, size_ > 0 ? KnownExtent(out, 0, axis_) : std::nullopt,
                size_) {}

  const QuantizedBlocks& blocks() const { return blocks_; }

  Term ParameterAs(int index, DType dtype) const {
    if (size_ == 0) return Parameter(out_, index, rank_ - axis_ - 1).As(dtype);
    return blocks_.Spread(Term(out_, index).As(dtype));
  }

 private:
  Decomposer& out_;
  const int64_t rank_;
  const int64_t axis_;
  const int64_t size_;
  const QuantizedBlocks blocks_;
};

absl::Status DecomposeQuantize(Decomposer& out) {
  if (!LinearOperands::AreReady(out)) return absl::OkStatus();
  const LinearOperands operands(out);
  const auto precision = static_cast<DType>(out.node().Int("precision"));
  const DType to = out.output_facts().dtype;
  const std::optional<IntegerRange> range = RangeOfInteger(to);
  const Term x = operands.blocks().Values().As(precision).Wide();
  Term steps = (x / operands.ParameterAs(1, precision).Wide()).As(precision).Wide();
  if (range) steps = steps.Op("Round");
  if (out.node().HasInput(2)) steps = steps + operands.ParameterAs(2, steps.dtype());
  if (!IsForStorage(to)) return Return(operands.blocks().Join(steps.As(to)));
  // A Cast to these integers wraps around.
  if (range) steps = steps.Op("Max", {range->lowest}).Op("Min", {range->highest});
  const ValueId y =
      out.Op("Cast", {steps.id()}, {{"to", int64_t{to}}, {"saturate", out.node().Int("saturate")}});
  return Return(operands.blocks().Join({out, y, to}));
}

absl::Status DecomposeDequantize(Decomposer& out) {
  if (!LinearOperands::AreReady(out)) return absl::OkStatus();
  const LinearOperands operands(out);
  const DType work = ScalingType(out.dtype(1));
  Term x = operands.blocks().Values().As(work);
  if (out.node().HasInput(2)) x = x - operands.ParameterAs(2, work);
  return Return(operands.blocks().Join(x * operands.ParameterAs(1, work)));
}

absl::Status DecomposeDynamicQuantize(Decomposer& out) {
  const Term x(out, 0);
  const Term low = x.ReduceAll("ReduceMin").Op("Min", {0});
  const Term range = x.ReduceAll("ReduceMax").Op("Max", {0}) - low;
  const Term scale = Where(range.Test("Equal", {0}), 1, range / 255);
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
