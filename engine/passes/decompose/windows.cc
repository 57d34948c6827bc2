// Deformable convolution, and the pooling operators that need no kernel.

#include <optional>
#include <span>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

absl::Status DecomposeDeformConv(Decomposer& out) {
  const Node& node = out.node();
  const Dims weights = out.facts(1).shape.value();
  const std::optional<Shape> kernel = ToNumbers(std::span(weights).subspan(2));
  if (!kernel) return absl::OkStatus();
  Attributes attributes = node.attributes;
  attributes["kernel_shape"] = std::vector<int64_t>(kernel->begin(), kernel->end());
  const Term x(out, 0);
  const Term w(out, 1);
  const Term offsets(out, 2);
  const int64_t groups = node.Int("group");
  Operands more = {offsets};
  if (node.HasInput(4)) more.emplace_back(Term(out, 4));
  const Term columns = x.Op("DeformedColumns", more, attributes);
  const Term filters = w.Extent(0) / groups;
  const Term depth = w.Extent(1) * columns.Extent(2);
  Term result =
      w.Reshape({groups, filters, depth})
          .Op("MatMul", {columns.Reshape({x.Extent(0), groups, depth, columns.Extent(3)})});
  if (node.HasInput(3)) result = result + Term(out, 3).Reshape({groups, filters, 1});
  return Return(result.Reshape({x.Extent(0), w.Extent(0), offsets.Extents(2)}));
}

absl::Status DecomposeMaxPool(Decomposer& out) {
  const Node& node = out.node();
  if (!node.HasOutput(1)) return absl::OkStatus();
  out.Return(out.Op("MaxPool", node.inputs, node.attributes));
  out.Return(out.Op("MaxPoolIndices", node.inputs, node.attributes), 1);
  return absl::OkStatus();
}

Term UnpooledShape(Decomposer& out) {
  const Node& node = out.node();
  if (node.HasInput(2)) return Term(out, 2).As(kInt64);
  const Term x(out, 0);
  const std::vector<int64_t>& kernel = node.Ints("kernel_shape");
  std::vector<Term> extents = {x.Extents(0, 2)};
  for (size_t i = 0; i < kernel.size(); ++i) {
    const int64_t reach = (kernel[i] - 1) * node.Ints("dilations")[i] + 1;
    const int64_t padding = node.Ints("pads")[i] + node.Ints("pads")[i + kernel.size()];
    const Term rest(out, out.Ints({reach - padding}), kInt64);
    extents.push_back((x.Extent(i + 2) - 1) * node.Ints("strides")[i] + rest);
  }
  return Concat(extents, 0);
}

// The indices count through the whole result, as MaxPool's do through its input.
absl::Status DecomposeMaxUnpool(Decomposer& out) {
  const Term x(out, 0);
  const Term zeros = x.Like(0).Expand({UnpooledShape(out)});
  const Term given = Term(out, 1).As(kInt64).Reshape({x.Size()});
  // ScatterElements would count a negative index from the back, so it becomes one that fails.
  const Term indices = Where(given.Test("Less", {0}), kToTheEnd, given);
  return Return(zeros.Reshape({zeros.Size()})
                    .Op("ScatterElements", {indices, x.Reshape({x.Size()})})
                    .Reshape({zeros.Extents()}));
}

}  // namespace

std::vector<Decomposition> WindowDecompositions() {
  return {
      {"DeformConv", Decomposition::kRanks, DecomposeDeformConv},
      {"MaxPool", Decomposition::kTypes, DecomposeMaxPool},
      {"MaxUnpool", Decomposition::kRanks, DecomposeMaxUnpool},
  };
}

}  // namespace braid::engine
