// Operators that only move elements. Their gradients move back, and add up where they meet.

#include <algorithm>
#include <optional>

#include "engine/training/gradients/backward.h"

namespace braid::engine {
namespace {

// A list of integers that inference has followed, or `otherwise` if the input is omitted.
std::optional<Shape> ListAt(const Backward& back, int input, Shape otherwise) {
  if (!back.node().HasInput(input)) return otherwise;
  const std::optional<Dims> elements = back.decomposer().facts(input).elements;
  return elements ? ToNumbers(*elements) : std::nullopt;
}

// For any such operator. Run on the numbers of the elements of `moved`, it tells where each element
// of its result came from.
absl::Status ByPositions(Backward& back, const std::vector<int>& moved) {
  Decomposer& out = back.decomposer();
  Node node = back.node();
  std::vector<Term> starts = {{out, out.Ints({0}), kInt64}};
  for (int input : moved) {
    const Term x(out, input);
    // Numbers count from 1, since padding is 0.
    node.inputs[input] = (Iota(x.Size()) + (starts.back() + 1)).Reshape({x.Extents()}).id();
    starts.push_back(starts.back() + x.Size());
  }
  if (node.op == "Pad" && node.HasInput(2)) node.inputs[2] = kNoValue;
  const Term positions(out, out.Op(node.op, node.inputs, node.attributes), kInt64);
  const Term sums = AddAtPositions(back.g(), positions - 1, starts.back());
  for (size_t i = 0; i < moved.size(); ++i) {
    if (!back.Wants(moved[i])) continue;
    back.Give(moved[i],
              sums.Slice(0, starts[i], starts[i + 1]).Reshape({back.x(moved[i]).Extents()}));
  }
  return absl::OkStatus();
}

absl::Status OfAnyMove(Backward& back) { return ByPositions(back, {0}); }

absl::Status OfReshape(Backward& back) {
  back.Give(0, back.g().Reshape({back.x().Extents()}));
  return absl::OkStatus();
}

absl::Status OfIdentity(Backward& back) {
  back.Give(0, back.g());
  return absl::OkStatus();
}

absl::Status OfExpand(Backward& back) {
  back.GiveBroadcast(0, back.g());
  return absl::OkStatus();
}

absl::Status OfTranspose(Backward& back) {
  const std::vector<int64_t>& perm = back.node().Ints("perm");
  const Term g = back.g();
  if (const Node* last = back.TransposeOf(g.id()); last != nullptr && last->Ints("perm") == perm) {
    back.Give(0, {back.decomposer(), last->inputs[0], g.dtype()});
    return absl::OkStatus();
  }
  std::vector<int64_t> inverse(perm.size());
  for (int64_t axis = 0; axis < std::ssize(perm); ++axis) inverse[perm[axis]] = axis;
  back.Give(0, g.Transpose(inverse));
  return absl::OkStatus();
}

absl::Status OfConcat(Backward& back) {
  const int64_t axis = back.node().Int("axis");
  Term begin(back.decomposer(), back.decomposer().Ints({0}), kInt64);
  for (int input = 0; input < std::ssize(back.node().inputs); ++input) {
    const Term end = begin + back.x(input).Extent(axis);
    if (back.Wants(input)) {
      const Term slice = back.g().Slice(axis, begin, end);
      // An empty part may differ from the result in its other extents.
      Dims fitting = back.result_dims();
      fitting[axis] = back.dims(input)[axis];
      back.Give(input,
                back.dims(input) == fitting ? slice : slice.Reshape({back.x(input).Extents()}));
    }
    begin = end;
  }
  return absl::OkStatus();
}

absl::Status OfSplit(Backward& back) {
  std::vector<Term> parts;
  parts.reserve(back.node().outputs.size());
  for (int i = 0; i < std::ssize(back.node().outputs); ++i) parts.push_back(back.g(i));
  back.Give(0, Concat(parts, back.node().Int("axis")));
  return absl::OkStatus();
}

absl::Status OfSlice(Backward& back) {
  const std::optional<Dims> starts = back.decomposer().facts(1).elements;
  if (!starts) return OfAnyMove(back);
  const std::optional<Shape> axes = ListAt(back, 3, ToShape(AxesBetween(0, std::ssize(*starts))));
  if (!axes || ListAt(back, 4, Shape(axes->size(), 1)) != Shape(axes->size(), 1)) {
    return OfAnyMove(back);
  }
  Term g = back.g();
  for (int64_t i = 0; i < std::ssize(*axes); ++i) {
    const int64_t axis = (*axes)[i] < 0 ? (*axes)[i] + back.rank() : (*axes)[i];
    const Term zeros =
        g.Like(0).Expand({g.Extents(0, axis), back.x().Extent(axis), g.Extents(axis + 1)});
    const Term before = zeros.Slice(axis, 0, back.x(1).As(kInt64).Slice(0, i, i + 1));
    const Term after = zeros.Slice(axis, before.Extent(axis) + g.Extent(axis), kToTheEnd);
    g = Concat({before, g, after}, axis);
  }
  back.Give(0, g);
  return absl::OkStatus();
}

// The middle of the gradient, plus its edges where they were copied from.
Term FoldEdges(const Term& g, const std::string& mode, int64_t rank, int64_t axis, int64_t before,
               int64_t after) {
  if (before + after == 0) return g;
  const Term extent = g.Extent(axis) - (before + after);
  const auto edges = [&](const Term& term, int64_t along) {
    return Concat({term.Slice(along, 0, before), term.Slice(along, extent + before, kToTheEnd)},
                  along);
  };
  const Term pads(g.decomposer(), g.decomposer().Ints({before, after}), kInt64);
  const Term sources = edges(Iota(extent).Op("Pad", {pads}, {{"mode", mode}}), 0);
  const Term updates = edges(g, axis);
  return g.Slice(axis, before, extent + before)
      .Op("ScatterElements",
          {sources.Trailed(rank - 1 - axis).Expand({updates.Extents()}), updates},
          {{"axis", axis}, {"reduction", "add"}});
}

absl::Status OfPad(Backward& back) {
  const Node& node = back.node();
  Decomposer& out = back.decomposer();
  const ValueId axes = node.HasInput(3) ? out.input(3) : kNoValue;
  const auto pad = [&](const Term& term, const Term& pads) {
    return Term(out, out.Op("Pad", {term.id(), pads.id(), kNoValue, axes}), term.dtype());
  };
  const std::string& mode = node.String("mode");
  if (mode == "constant") {
    if (back.Wants(0)) back.Give(0, pad(back.g(), back.x(1).Op("Neg")));
    if (!back.Wants(2)) return absl::OkStatus();
    const Term is_data = Term(out, out.Scalar(1, kBool), kBool).Expand({back.x().Extents()});
    const Term sum = Where(pad(is_data, back.x(1)), 0, back.g()).ReduceAll("ReduceSum");
    back.Give(2, sum.Reshape({back.x(2).Extents()}));
    return absl::OkStatus();
  }
  if (!back.Wants(0)) return absl::OkStatus();
  const std::optional<Shape> pads = ListAt(back, 1, {});
  const std::optional<Shape> listed = ListAt(back, 3, ToShape(AxesBetween(0, back.rank())));
  if (!pads || !listed || std::ranges::any_of(*pads, [](int64_t count) { return count < 0; })) {
    return OfAnyMove(back);
  }
  Term g = back.g();
  for (size_t i = 0; i < listed->size(); ++i) {
    const int64_t axis = (*listed)[i] + ((*listed)[i] < 0 ? back.rank() : 0);
    g = FoldEdges(g, mode, back.rank(), axis, (*pads)[i], (*pads)[i + listed->size()]);
  }
  back.Give(0, g.Reshape({back.x().Extents()}));
  return absl::OkStatus();
}

// With the axis in front, the indices name whole slices.
absl::Status OfGather(Backward& back) {
  const std::optional<int64_t> picked = back.decomposer().rank(1);
  if (!picked) return Unsupported("the rank of the indices is not known");
  const int64_t axis = back.node().Int("axis");
  const auto rotated = [](const Term& term, int64_t rank, int64_t first, int64_t end) {
    if (first == 0 || first == end) return term;
    std::vector<int64_t> perm = AxesBetween(0, rank);
    std::rotate(perm.begin(), perm.begin() + first, perm.begin() + end);
    return term.Transpose(perm);
  };
  const int64_t rank = back.rank();
  const Term updates = rotated(back.g(), rank - 1 + *picked, axis, axis + *picked);
  const Term sums =
      ZerosLike(rotated(back.x(), rank, axis, axis + 1))
          .Op("ScatterND", {back.x(1).As(kInt64).Trailed(1), updates}, {{"reduction", "add"}});
  back.Give(0, rotated(sums, rank, 1, axis + 1));
  return absl::OkStatus();
}

// Also serves TopK, whose second output says what it gathered.
absl::Status OfGatherElements(Backward& back) {
  const Node& node = back.node();
  if (node.op == "TopK" && !node.HasOutput(1)) return Unsupported("the indices must be an output");
  const Term indices = node.op == "TopK" ? back.y(1) : back.x(1);
  back.Give(0, ZerosLike(back.x()).Op("ScatterElements", {indices, back.g()},
                                      {{"axis", node.Int("axis")}, {"reduction", "add"}}));
  return absl::OkStatus();
}

absl::Status OfScatter(Backward& back) {
  const Node& node = back.node();
  const std::string& reduction = node.String("reduction");
  if (reduction == "none") return ByPositions(back, {0, 2});
  if (reduction != "add") return Unsupported("the reduction \"", reduction, "\" has no gradient");
  if (back.Wants(0)) back.Give(0, back.g());
  if (!back.Wants(2)) return absl::OkStatus();
  back.Give(2, node.op == "ScatterND"
                   ? back.g().Op("GatherND", {back.x(1)})
                   : back.g().Op("GatherElements", {back.x(1)}, {{"axis", node.Int("axis")}}));
  return absl::OkStatus();
}

}  // namespace

std::vector<GradientRule> MovementRules() {
  return {{"Identity", OfIdentity},
          {"Reshape", OfReshape},
          {"Flatten", OfReshape},
          {"Squeeze", OfReshape},
          {"Unsqueeze", OfReshape},
          {"Expand", OfExpand},
          {"Transpose", OfTranspose},
          {"Concat", OfConcat},
          {"Split", OfSplit},
          {"Slice", OfSlice},
          {"Pad", OfPad},
          {"Gather", OfGather},
          {"GatherElements", OfGatherElements},
          {"TopK", OfGatherElements},
          {"ScatterElements", OfScatter},
          {"ScatterND", OfScatter},
          {"GatherND", OfAnyMove},
          {"ReverseSequence", OfAnyMove}};
}

}  // namespace braid::engine
