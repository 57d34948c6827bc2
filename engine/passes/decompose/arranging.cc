// Cropping, repeating and masking, as views, copies and Where.

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/moves.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

// Pads of zero alone need no kernel.
absl::Status DecomposePad(Decomposer& out) {
  const std::optional<Dims> pads = out.facts(1).elements;
  if (pads && std::ranges::count(*pads, Dim(0)) == std::ssize(*pads)) out.Return(out.input(0));
  return absl::OkStatus();
}

// One of the `count` numbers that an input lists.
Term Listed(Decomposer& out, int index, int64_t count, int64_t position) {
  return Term(out, index).As(kInt64).Reshape({count}).Slice(0, position, position + 1);
}

absl::Status DecomposeCenterCropPad(Decomposer& out) {
  const Term x(out, 0);
  const std::vector<int64_t>& axes = out.node().Ints("axes");
  if (axes.empty()) return Return(x);
  Operands shape;
  for (int64_t axis = 0; axis < out.rank(0).value(); ++axis) shape.emplace_back(x.Extent(axis));
  std::vector<Term> growths;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Term size = Listed(out, 1, std::ssize(axes), i);
    shape[axes[i]] = size;
    growths.push_back(size - x.Extent(axes[i]));
  }
  const Term growth = Concat(growths, 0);
  const Term before = growth / 2;
  const Term pads = Concat({before, growth - before}, 0);
  const ValueId padded = out.Op("Pad", {x.id(), pads.id(), kNoValue, out.Ints(ToShape(axes))});
  // Inference cannot follow that division, so this tells it the extents again.
  return Return(Term(out, padded, x.dtype()).Reshape(shape));
}

// Each repeat is an axis of stride 0, so one copy makes the result.
absl::Status DecomposeTile(Decomposer& out) {
  const Term x(out, 0);
  const int64_t rank = out.rank(0).value();
  const std::optional<Dims> known = out.facts(1).elements;
  Operands narrow;
  Operands wide;
  Operands shape;
  std::vector<Term> growths;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Term repeats = Listed(out, 1, rank, axis);
    const Term extent = x.Extent(axis);
    shape.emplace_back(extent * repeats);
    growths.push_back(extent * (repeats - 1));
    if (!known || (*known)[axis] != 1) {
      narrow.emplace_back(1);
      wide.emplace_back(repeats);
    }
    if (KnownExtent(out, 0, axis) != 1) {
      narrow.emplace_back(extent);
      wide.emplace_back(extent);
    }
  }
  if (std::ssize(wide) <= kMaxRank) return Return(x.Reshape(narrow).Expand(wide).Reshape(shape));
  growths.insert(growths.begin(), {out, out.Ints(Shape(rank, 0)), kInt64});
  return Return(x.Op("Pad", {Concat(growths, 0)}, {{"mode", "wrap"}}));
}

ValueId CountTo(Decomposer& out, ValueId limit) {
  return out.Op("Range", {out.Ints({0}), limit, out.Ints({1})});
}

// The numbers of the rows, as a column, and of the columns, over the last two axes of input 0.
ValueId RowNumbers(Decomposer& out) {
  const ValueId rows = out.Op("Shape", {out.input(0)}, {{"start", -2}, {"end", -1}});
  return out.Op("Unsqueeze", {CountTo(out, rows), out.Ints({1})});
}

ValueId ColumnNumbers(Decomposer& out) {
  return CountTo(out, out.Op("Shape", {out.input(0)}, {{"start", -1}}));
}

absl::Status DecomposeTrilu(Decomposer& out) {
  const ValueId k = out.node().HasInput(1)
                        ? out.Cast(out.Reshape(out.input(1), {}), out.dtype(1), kInt64)
                        : out.Ints({0});
  const ValueId diagonals = out.Op("Sub", {ColumnNumbers(out), RowNumbers(out)});
  const ValueId kept =
      out.Op(out.node().Int("upper") != 0 ? "GreaterOrEqual" : "LessOrEqual", {diagonals, k});
  out.Return(out.Op("Where", {kept, out.input(0), out.Scalar(0, out.dtype(0))}));
  return absl::OkStatus();
}

absl::Status DecomposeEyeLike(Decomposer& out) {
  const ValueId shifted = out.Op("Add", {RowNumbers(out), out.Ints({out.node().Int("k")})});
  const ValueId ones = out.Op("Equal", {ColumnNumbers(out), shifted});
  out.Return(out.Cast(ones, kBool, out.output_facts().dtype));
  return absl::OkStatus();
}

absl::Status DecomposeOneHot(Decomposer& out) {
  const int64_t axis = out.node().Int("axis");
  const ValueId depth = out.Cast(out.Reshape(out.input(1), {}), out.dtype(1), kInt64);
  const ValueId given = out.Cast(out.input(0), out.dtype(0), kInt64);
  const ValueId negative = out.Op("Less", {given, out.Scalar(0, kInt64)});
  const ValueId indices = out.Op("Where", {negative, out.Op("Add", {given, depth}), given});
  Shape along(out.rank(0).value() + 1 - axis, 1);
  along[0] = -1;
  const ValueId hot = out.Op("Equal", {out.Op("Unsqueeze", {indices, out.Ints({axis})}),
                                       out.Reshape(CountTo(out, depth), along)});
  out.Return(out.Op("Where",
                    {hot, Sliced(out, out.input(2), 0, 1, 2), Sliced(out, out.input(2), 0, 0, 1)}));
  return absl::OkStatus();
}

// DepthToSpace and SpaceToDepth.
absl::Status DecomposeBlocks(Decomposer& out) {
  const Term x(out, 0);
  const Term images = x.Extent(0);
  const int64_t b = out.node().Int("blocksize");
  const bool channels_first = out.node().String("mode") == "CRD";
  if (out.node().op == "SpaceToDepth") {
    const Term rows = x.Extent(2) / b;
    const Term columns = x.Extent(3) / b;
    const Term parts = x.Reshape({images, x.Extent(1), rows, b, columns, b});
    const Term moved =
        channels_first ? parts.Transpose({0, 1, 3, 5, 2, 4}) : parts.Transpose({0, 3, 5, 1, 2, 4});
    return Return(moved.Reshape({images, x.Extent(1) * (b * b), rows, columns}));
  }
  const Term channels = x.Extent(1) / (b * b);
  const Term moved =
      channels_first
          ? x.Reshape({images, channels, b, b, x.Extents(2)}).Transpose({0, 1, 4, 2, 5, 3})
          : x.Reshape({images, b, b, channels, x.Extents(2)}).Transpose({0, 3, 4, 1, 5, 2});
  return Return(moved.Reshape({images, channels, x.Extents(2) * b}));
}

absl::Status DecomposeScatter(Decomposer& out) {
  out.Return(out.Op("ScatterElements", out.node().inputs, out.node().attributes));
  return absl::OkStatus();
}

// Drops the empty lists that PyTorch joins to tensors of a higher rank.
absl::Status DecomposeConcat(Decomposer& out) {
  const Node& node = out.node();
  int64_t rank = 0;
  for (int i = 0; i < std::ssize(node.inputs); ++i) rank = std::max(rank, out.rank(i).value());
  std::vector<ValueId> parts;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (out.rank(i) == rank) parts.push_back(out.input(i));
  }
  if (parts.size() < node.inputs.size()) out.Return(out.Op("Concat", parts, node.attributes));
  return absl::OkStatus();
}

}  // namespace

std::vector<Decomposition> ArrangingDecompositions() {
  return {
      {"CenterCropPad", Decomposition::kRanks, DecomposeCenterCropPad},
      {"Concat", Decomposition::kRanks, DecomposeConcat},
      {"DepthToSpace", Decomposition::kRanks, DecomposeBlocks},
      {"EyeLike", Decomposition::kRanks, DecomposeEyeLike},
      {"OneHot", Decomposition::kRanks, DecomposeOneHot},
      {"Pad", Decomposition::kTypes, DecomposePad},
      {"Scatter", Decomposition::kTypes, DecomposeScatter},
      {"SpaceToDepth", Decomposition::kRanks, DecomposeBlocks},
      {"Tile", Decomposition::kRanks, DecomposeTile},
      {"Trilu", Decomposition::kRanks, DecomposeTrilu},
  };
}

}  // namespace braid::engine
