// The forms of Resize, and AffineGrid.

#include <optional>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

// Takes off the list the axes that surely stay as they are, so that the node may be sharded along
// them.
absl::Status DecomposeResize(Decomposer& out) {
  constexpr int kScales = 2;
  constexpr int kSizes = 3;
  const Node& node = out.node();
  const auto lists = [&](int index) {
    return node.HasInput(index) && out.facts(index).shape == Dims{std::ssize(node.Ints("axes"))};
  };
  const auto is_empty = [&](int index) {
    return !node.HasInput(index) || out.facts(index).shape == Dims{0};
  };
  const int list = is_empty(kScales) ? kSizes : kScales;
  if (node.String("coordinate_transformation_mode") == "tf_crop_and_resize" || !lists(list) ||
      !is_empty(kScales + kSizes - list)) {
    return absl::OkStatus();
  }
  const Dims x = out.facts(0).shape.value();
  const Facts given = out.facts(list);
  const std::vector<int64_t>& listed = node.Ints("axes");
  std::vector<int64_t> axes;
  Shape positions;
  for (int64_t i = 0; i < std::ssize(listed); ++i) {
    const bool stays = list == kScales
                           ? given.constant.has_value() && given.constant.values<float>()[i] == 1
                           : node.String("keep_aspect_ratio_policy") == "stretch" &&
                                 given.elements && (*given.elements)[i] == x[listed[i]];
    if (stays) continue;
    axes.push_back(listed[i]);
    positions.push_back(i);
  }
  if (axes.empty()) return Return({out, 0});
  if (axes.size() == listed.size()) return absl::OkStatus();
  std::vector<ValueId> inputs(list + 1, kNoValue);
  inputs[0] = out.input(0);
  if (list == kSizes) {
    inputs[list] = out.Op("Gather", {out.input(list), out.Ints(positions)});
  } else {
    // Inference needs these at once.
    BRAID_ASSIGN_OR_RETURN(const Tensor scales, AllocateTensor(kFloat32, Shape{std::ssize(axes)}));
    for (size_t i = 0; i < axes.size(); ++i) {
      scales.values<float>()[i] = given.constant.values<float>()[positions[i]];
    }
    inputs[list] = out.Constant(scales);
  }
  Attributes attributes = node.attributes;
  attributes["axes"] = axes;
  out.Return(out.Op(node.op, inputs, attributes));
  return absl::OkStatus();
}

absl::Status DecomposeUpsample(Decomposer& out) {
  out.Return(out.Op("Resize", {out.input(0), kNoValue, out.input(1)},
                    {{"mode", out.node().String("mode")},
                     {"coordinate_transformation_mode", "asymmetric"},
                     {"nearest_mode", "opset9"}}));
  return absl::OkStatus();
}

// The last column of theta, plus each other column times the coordinates along one axis.
absl::Status DecomposeAffineGrid(Decomposer& out) {
  const std::optional<Dims> grid = out.output_facts().shape;
  if (!grid) return absl::OkStatus();
  const int64_t rank = std::ssize(*grid) - 2;
  const Term theta = Term(out, 0).Wide();
  const Term size = Term(out, 1).As(kInt64);
  const Shape spatial = rank == 2 ? Shape{1, 2} : Shape{1, 2, 3};
  const auto column = [&](int64_t i) { return theta.At(2, i).Unsqueeze(spatial); };
  Term sum = column(rank);
  for (int64_t i = 0; i < rank; ++i) {
    const Term extent = size.Slice(0, rank + 1 - i, rank + 2 - i);
    const Term places = Iota(extent).As(kFloat64);
    const Term line = out.node().Int("align_corners") != 0
                          ? places * 2 / (extent - 1).Op("Max", {1}).As(kFloat64)
                          : (places * 2 + 1) / extent.As(kFloat64);
    sum = sum + column(i) * (line - 1).As(theta.dtype()).Trailed(i + 1);
  }
  return Return(sum);
}

}  // namespace

std::vector<Decomposition> SamplingDecompositions() {
  return {
      {"AffineGrid", Decomposition::kRanks, DecomposeAffineGrid},
      {"Resize", Decomposition::kRanks, DecomposeResize},
      {"Upsample", Decomposition::kTypes, DecomposeUpsample},
  };
}

}  // namespace braid::engine
