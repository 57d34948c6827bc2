// Deformable convolution, and the pooling operators that need no kernel.

#include <algorithm>
#include <span>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/moves.h"

namespace braid::engine {
namespace {

using Ints = std::vector<int64_t>;

absl::Status DecomposeDeformConv(Decomposer& out) {
  if (ReturnIfEmpty(out)) return absl::OkStatus();
  const Node& node = out.node();
  const Shape y = ResultShape(out);
  const int64_t groups = node.Int("group");
  const int64_t depth = ElementCount(out.shape(1)) / y[1];
  const int64_t places = ElementCount(std::span(y).subspan(2));
  std::vector<ValueId> sampled = {out.input(0), out.input(2)};
  if (node.HasInput(4)) sampled.push_back(out.input(4));
  const ValueId columns = out.Op("DeformedColumns", sampled, node.attributes);
  ValueId result = out.Op("MatMul", {Reshaped(out, out.input(1), {groups, y[1] / groups, depth}),
                                     Reshaped(out, columns, {y[0], groups, depth, places})});
  if (node.HasInput(3))
    result = out.Op("Add", {result, out.Reshape(out.input(3), {groups, -1, 1})});
  out.Return(Reshaped(out, result, y));
  return absl::OkStatus();
}

absl::Status DecomposeMaxPool(Decomposer& out) {
  const Node& node = out.node();
  if (!node.HasOutput(1)) return absl::OkStatus();
  out.Return(out.Op("MaxPool", node.inputs, node.attributes));
  out.Return(out.Op("MaxPoolIndices", node.inputs, node.attributes), 1);
  return absl::OkStatus();
}

// The indices count through the whole result, as MaxPool's do through its input.
absl::Status DecomposeMaxUnpool(Decomposer& out) {
  const Shape y = ResultShape(out);
  const Shape flat = {ElementCount(out.shape(0))};
  const ValueId given = out.Cast(Reshaped(out, out.input(1), flat), out.dtype(1), kInt64);
  // ScatterElements would count a negative index from the back, so it becomes one that fails.
  const ValueId indices =
      out.Op("Where", {out.Op("Less", {given, out.Ints({0})}), out.Ints({ElementCount(y)}), given});
  const ValueId scattered = out.Op("ScatterElements", {Zeros(out, out.dtype(0), {ElementCount(y)}),
                                                       indices, Reshaped(out, out.input(0), flat)});
  out.Return(Reshaped(out, scattered, y));
  return absl::OkStatus();
}

absl::Status DecomposeGlobalLpPool(Decomposer& out) {
  const Shape x = out.shape(0);
  out.Return(ElementCount(x) == 0 ? Zeros(out, out.dtype(0), ResultShape(out))
                                  : out.Op("LpPool", {out.input(0)},
                                           {{"kernel_shape", Ints(x.begin() + 2, x.end())},
                                            {"p", out.node().Int("p")}}));
  return absl::OkStatus();
}

}  // namespace

std::vector<Decomposition> WindowDecompositions() {
  return {
      {"DeformConv", Decomposition::kNumbers, DecomposeDeformConv},
      {"GlobalLpPool", Decomposition::kNumbers, DecomposeGlobalLpPool},
      {"MaxPool", Decomposition::kTypes, DecomposeMaxPool},
      {"MaxUnpool", Decomposition::kNumbers, DecomposeMaxUnpool},
  };
}

}  // namespace braid::engine
