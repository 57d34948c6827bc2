#include <numeric>
#include <vector>

#include "engine/passes/composites/families.h"

namespace braid::engine {
namespace {

// y = x * factor + (shift - mean * factor), where factor = scale / sqrt(variance + epsilon).
absl::Status SpellBatchNormalization(Speller& out) {
  const DType work = out.dtype(0) == kFloat64 ? kFloat64 : kFloat32;
  const auto input = [&](int index) { return out.Cast(out.input(index), out.dtype(index), work); };
  const ValueId epsilon = out.Scalar(out.node().Float("epsilon"), work);
  const ValueId deviation = out.Op("Sqrt", {out.Op("Add", {input(4), epsilon})});
  const ValueId factor = out.Op("Div", {input(1), deviation});
  const ValueId offset = out.Op("Sub", {input(2), out.Op("Mul", {input(3), factor})});
  Shape per_channel(out.rank(0).value_or(2) - 1, 1);
  per_channel[0] = -1;
  const ValueId product = out.Op("Mul", {input(0), out.Reshape(factor, per_channel)});
  const ValueId sum = out.Op("Add", {product, out.Reshape(offset, per_channel)});
  out.Return(out.Cast(sum, work, out.dtype(0)));
  return absl::OkStatus();
}

absl::Status SpellGlobalPool(Speller& out) {
  std::vector<int64_t> axes(out.rank(0).value_or(2) - 2);
  std::iota(axes.begin(), axes.end(), 2);
  out.Return(out.Op(out.node().op == "GlobalMaxPool" ? "ReduceMax" : "ReduceMean", {out.input(0)},
                    {{"axes", axes}, {"noop_with_empty_axes", 1}}));
  return absl::OkStatus();
}

absl::Status SpellFlatSoftmax(Speller& out) {
  const Node& node = out.node();
  if (!node.Has("flatten")) return absl::OkStatus();
  const Attributes axis = {{"axis", node.Int("axis")}};
  if (node.Int("flatten") == 0 || node.Int("axis") + 1 == out.rank(0)) {
    out.Return(out.Op(node.op, {out.input(0)}, axis));
    return absl::OkStatus();
  }
  const ValueId rows = out.Op(node.op, {out.Op("Flatten", {out.input(0)}, axis)});
  out.Return(out.Op("Reshape", {rows, out.Op("Shape", {out.input(0)})}, {{"allowzero", 1}}));
  return absl::OkStatus();
}

}  // namespace

std::vector<Spelling> NormalizationSpellings() {
  return {
      {"BatchNormalization", Spelling::kRanks, SpellBatchNormalization},
      {"GlobalAveragePool", Spelling::kRanks, SpellGlobalPool},
      {"GlobalMaxPool", Spelling::kRanks, SpellGlobalPool},
      {"Softmax", Spelling::kRanks, SpellFlatSoftmax},
      {"LogSoftmax", Spelling::kRanks, SpellFlatSoftmax},
  };
}

}  // namespace braid::engine
