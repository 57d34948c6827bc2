// Padding, repeating and masking, as views, copies and Where.

#include <algorithm>
#include <string>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/moves.h"

namespace braid::engine {
namespace {

// The element that stands at `position`, which is outside an axis of `extent`.
int64_t PaddingSource(std::string_view mode, int64_t position, int64_t extent) {
  if (mode == "edge" || extent == 1) return position < 0 ? 0 : extent - 1;
  const int64_t period = mode == "wrap" ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

// A negative pad crops, before the other end is padded. Updates `shape`.
absl::StatusOr<ValueId> PadAxis(Decomposer& out, ValueId x, Shape& shape, int64_t axis,
                                int64_t before, int64_t after) {
  const Node& node = out.node();
  const std::string& mode = node.String("mode");
  const int64_t total = shape[axis] + before + after;
  const int64_t first = std::max<int64_t>(-before, 0);
  const int64_t kept = std::max<int64_t>(shape[axis] + std::min<int64_t>(after, 0) - first, 0);
  if (kept != shape[axis]) x = Sliced(out, x, axis, first, first + kept);
  const auto padding = [&](int64_t start, int64_t count) -> absl::StatusOr<ValueId> {
    shape[axis] = count;
    if (mode == "constant") {
      const ValueId value =
          node.HasInput(2) ? out.Reshape(out.input(2), {})
                           : out.Scalar(node.Has("value") ? node.Float("value") : 0, out.dtype(0));
      return out.Op("Expand", {value, out.Ints(shape)});
    }
    if (kept == 0) return Invalid("axis ", axis, " has no element to pad with in mode ", mode);
    BRAID_ASSIGN_OR_RETURN(const ValueId sources, IndexTable(out, {count}, [&](int64_t i) {
                             return PaddingSource(mode, start + i, kept);
                           }));
    return out.Op("Gather", {x, sources}, {{"axis", axis}});
  };
  std::vector<ValueId> parts;
  const int64_t lead = std::clamp<int64_t>(before, 0, total);
  if (lead > 0) {
    BRAID_ASSIGN_OR_RETURN(parts.emplace_back(), padding(-lead, lead));
  }
  parts.push_back(x);
  if (lead + kept < total) {
    BRAID_ASSIGN_OR_RETURN(parts.emplace_back(), padding(kept, total - lead - kept));
  }
  shape[axis] = total;
  return parts.size() == 1 ? x : out.Op("Concat", parts, {{"axis", axis}});
}

absl::Status DecomposePad(Decomposer& out) {
  if (ReturnIfEmpty(out)) return absl::OkStatus();
  Shape shape = out.shape(0);
  const std::vector<int64_t> pads = ReadInts(out.facts(1).constant);
  const Shape axes = out.node().HasInput(3) ? ToShape(ReadInts(out.facts(3).constant))
                                            : RowMajorOrder(static_cast<int>(shape.size()));
  ValueId result = out.input(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i] < 0 ? axes[i] + std::ssize(shape) : axes[i];
    BRAID_ASSIGN_OR_RETURN(result,
                           PadAxis(out, result, shape, axis, pads[i], pads[i + axes.size()]));
  }
  out.Return(result);
  return absl::OkStatus();
}

absl::Status DecomposeCenterCropPad(Decomposer& out) {
  const Shape from = out.shape(0);
  const Shape to = ResultShape(out);
  Shape pads(2 * from.size());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    pads[axis] = (to[axis] - from[axis]) / 2;
    pads[axis + from.size()] = to[axis] - from[axis] - pads[axis];
  }
  out.Return(out.Op("Pad", {out.input(0), out.Ints(pads)}));
  return absl::OkStatus();
}

// Each repeat is an axis of stride 0, so one copy makes the result.
absl::Status DecomposeTile(Decomposer& out) {
  if (ReturnIfEmpty(out)) return absl::OkStatus();
  const Shape from = out.shape(0);
  const Shape to = ResultShape(out);
  Shape narrow;
  Shape wide;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (to[axis] != from[axis]) {
      narrow.push_back(1);
      wide.push_back(to[axis] / from[axis]);
    }
    if (from[axis] != 1) {
      narrow.push_back(from[axis]);
      wide.push_back(from[axis]);
    }
  }
  const ValueId copies = out.Op("Expand", {Reshaped(out, out.input(0), narrow), out.Ints(wide)});
  out.Return(Reshaped(out, copies, to));
  return absl::OkStatus();
}

ValueId CountTo(Decomposer& out, ValueId limit) {
  return out.Op("Range", {out.Ints({0}), limit, out.Ints({1})});
}

// Column minus row, over the last two axes of input 0.
ValueId Diagonals(Decomposer& out) {
  const ValueId x = out.input(0);
  const ValueId rows = CountTo(out, out.Op("Shape", {x}, {{"start", -2}, {"end", -1}}));
  const ValueId columns = CountTo(out, out.Op("Shape", {x}, {{"start", -1}}));
  return out.Op("Sub", {columns, out.Op("Unsqueeze", {rows, out.Ints({1})})});
}

absl::Status DecomposeTrilu(Decomposer& out) {
  const ValueId k = out.node().HasInput(1)
                        ? out.Cast(out.Reshape(out.input(1), {}), out.dtype(1), kInt64)
                        : out.Ints({0});
  const ValueId kept =
      out.Op(out.node().Int("upper") != 0 ? "GreaterOrEqual" : "LessOrEqual", {Diagonals(out), k});
  out.Return(out.Op("Where", {kept, out.input(0), out.Scalar(0, out.dtype(0))}));
  return absl::OkStatus();
}

absl::Status DecomposeEyeLike(Decomposer& out) {
  const ValueId ones = out.Op("Equal", {Diagonals(out), out.Ints({out.node().Int("k")})});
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
  const Shape x = out.shape(0);
  const Shape y = ResultShape(out);
  const int64_t b = out.node().Int("blocksize");
  const bool channels_first = out.node().String("mode") == "CRD";
  Shape parts = {x[0], x[1], y[2], b, y[3], b};
  Shape order = channels_first ? Shape{0, 1, 3, 5, 2, 4} : Shape{0, 3, 5, 1, 2, 4};
  if (out.node().op == "DepthToSpace") {
    parts =
        channels_first ? Shape{x[0], y[1], b, b, x[2], x[3]} : Shape{x[0], b, b, y[1], x[2], x[3]};
    order = channels_first ? Shape{0, 1, 4, 2, 5, 3} : Shape{0, 3, 4, 1, 5, 2};
  }
  out.Return(Reshaped(out, Permuted(out, Reshaped(out, out.input(0), parts), order), y));
  return absl::OkStatus();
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
      {"CenterCropPad", Decomposition::kNumbers, DecomposeCenterCropPad},
      {"Concat", Decomposition::kRanks, DecomposeConcat},
      {"DepthToSpace", Decomposition::kNumbers, DecomposeBlocks},
      {"EyeLike", Decomposition::kRanks, DecomposeEyeLike},
      {"OneHot", Decomposition::kRanks, DecomposeOneHot},
      {"Pad", Decomposition::kNumbers, DecomposePad},
      {"Scatter", Decomposition::kTypes, DecomposeScatter},
      {"SpaceToDepth", Decomposition::kNumbers, DecomposeBlocks},
      {"Tile", Decomposition::kNumbers, DecomposeTile},
      {"Trilu", Decomposition::kRanks, DecomposeTrilu},
  };
}

}  // namespace braid::engine
