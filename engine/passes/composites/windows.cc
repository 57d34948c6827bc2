// Transposed and deformable convolutions, and the pooling operators that need no kernel.

#include <algorithm>
#include <limits>
#include <span>

#include "engine/passes/composites/families.h"
#include "engine/passes/composites/moves.h"

namespace braid::engine {
namespace {

using Ints = std::vector<int64_t>;

// Far beyond any model, and small enough that the table of taps is cheap.
constexpr int64_t kMaxSpread = 1 << 20;

// One axis of a transposed convolution of stride s. Pixel q s + r of the result is the sum over t
// of x[q - t] w[t s + r], so each phase r is a plain convolution. One Conv computes all the phases
// as filters, with no product wasted on the zeros between pixels, and they are then interleaved.
struct Phases {
  Phases(const Node& node, size_t axis, size_t rank)
      : kernel(node.Ints("kernel_shape")[axis]),
        count(node.Ints("strides")[axis]),
        gap(count > 1 ? node.Ints("dilations")[axis] : 1),
        dilation(count > 1 ? 1 : node.Ints("dilations")[axis]),
        taps((kernel - 1) * gap / count + 1),
        head(node.Ints("crops")[axis]) {
    const int64_t reach = (taps - 1) * dilation;
    // With `reach` of padding at both ends, the phases would have this much too many at the end.
    const int64_t excess =
        (reach + 1) * count - ((kernel - 1) * gap * dilation + 1) + node.Ints("crops")[axis + rank];
    const int64_t skipped = std::min(reach, head / count);
    const int64_t dropped = excess < 0 ? (excess + 1) / count - 1 : std::min(reach, excess / count);
    pad_before = reach - skipped;
    pad_after = reach - dropped;
    head -= skipped * count;
    tail = excess - dropped * count;
  }

  // The weight for an element of [count, taps], or `kernel` where that is a zero.
  int64_t Source(int64_t element) const {
    const int64_t position = (taps - 1 - element % taps) * count + element / taps;
    return position % gap == 0 ? std::min(position / gap, kernel) : kernel;
  }

  int64_t kernel;
  int64_t count;
  int64_t gap;       // A dilation that becomes zeros among the weights,
  int64_t dilation;  // and one that the Conv can take over.
  int64_t taps;
  int64_t head;  // What is cut from each end after interleaving.
  int64_t tail = 0;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
};

// From [channels, filters of a group, kernel...] to the weights of the Conv, whose filters count
// through groups, then phases, then the filters of a group.
absl::StatusOr<ValueId> PhaseWeights(Speller& out, std::span<const Phases> axes) {
  const Shape w = out.shape(1);
  const int64_t groups = out.node().Int("group");
  const int64_t rank = std::ssize(axes);
  Shape one_more(2 * w.size(), 0);
  std::fill(one_more.end() - rank, one_more.end(), 1);
  ValueId weights = out.Op("Pad", {out.input(1), out.Ints(one_more)});
  for (int64_t i = rank; i-- > 0;) {
    const Phases& axis = axes[i];
    BRAID_ASSIGN_OR_RETURN(
        const ValueId sources,
        IndexTable(out, {axis.count, axis.taps}, [&](int64_t at) { return axis.Source(at); }));
    weights = out.Op("Gather", {weights, sources}, {{"axis", i + 2}});
  }
  Shape parts = {groups, w[0] / groups, w[1]};
  Shape order = {0, 2, 1};
  Shape shape = {groups * w[1], w[0] / groups};
  for (int64_t i = 0; i < rank; ++i) {
    parts.insert(parts.end(), {axes[i].count, axes[i].taps});
    order.insert(order.begin() + 1 + i, 3 + 2 * i);
    order.push_back(4 + 2 * i);
    shape[0] *= axes[i].count;
    shape.push_back(axes[i].taps);
  }
  return Reshaped(out, Permuted(out, Reshaped(out, weights, parts), order), shape);
}

// Works channels-last, in which a Conv's result on one axis is interleaved as it lies. Extents are
// read at run time, so the weights are rearranged once for every input shape.
ValueId Interleave(Speller& out, ValueId phases, std::span<const Phases> axes, int64_t groups,
                   int64_t filters) {
  const int64_t rank = std::ssize(axes);
  const ValueId pixels = Permuted(out, phases, ChannelsLastOrder(static_cast<int>(rank) + 2));
  Shape parts(rank + 1, 0);
  parts.push_back(groups);
  Shape order = {0};
  Shape factors = {1};
  Shape back = {0, rank + 1};
  for (int64_t i = 0; i < rank; ++i) {
    parts.push_back(axes[i].count);
    order.insert(order.end(), {1 + i, rank + 2 + i});
    factors.push_back(axes[i].count);
    back.push_back(1 + i);
  }
  parts.push_back(filters);
  order.insert(order.end(), {rank + 1, 2 * rank + 2});
  const ValueId extents =
      out.Op("Mul", {out.Op("Shape", {pixels}, {{"end", -1}}), out.Ints(factors)});
  const ValueId shape = out.Op("Concat", {extents, out.Ints({groups * filters})}, {{"axis", 0}});
  const ValueId merged = out.Op(
      "Reshape", {Permuted(out, out.Reshape(pixels, parts), order), shape}, {{"allowzero", 1}});
  return Permuted(out, merged, back);
}

absl::Status SpellConvTranspose(Speller& out) {
  const Node& node = out.node();
  const std::optional<Shape> w = ToNumbers(out.facts(1).shape.value());
  if (!w || node.Ints("crops").empty()) return absl::OkStatus();
  if ((*w)[1] == 0) return Invalid("the weights ", ShapeToString(*w), " have no filter");
  const size_t rank = w->size() - 2;
  const int64_t groups = node.Int("group");
  std::vector<Phases> axes;
  int64_t count = 1;
  Ints dilations;
  Ints pads(2 * rank);
  for (size_t i = 0; i < rank; ++i) {
    const Phases& axis = axes.emplace_back(node, i, rank);
    count *= axis.count;
    if (count > kMaxSpread || axis.taps > kMaxSpread / axis.count) {
      return Unsupported("the strides or dilations are too large");
    }
    dilations.push_back(axis.dilation);
    pads[i] = axis.pad_before;
    pads[i + rank] = axis.pad_after;
  }
  BRAID_RETURN_IF_ERROR(CheckedBytes(out.dtype(0), Shape{groups, count, (*w)[1]}).status());
  BRAID_ASSIGN_OR_RETURN(const ValueId weights, PhaseWeights(out, axes));
  std::vector<ValueId> inputs = {out.input(0), weights};
  if (node.HasInput(2)) {
    const ValueId biases = out.Reshape(out.input(2), {groups, 1, (*w)[1]});
    inputs.push_back(out.Reshape(out.Op("Expand", {biases, out.Ints({count, 1})}), {-1}));
  }
  ValueId result =
      out.Op("Conv", inputs, {{"group", groups}, {"dilations", dilations}, {"pads", pads}});
  if (count > 1) result = Interleave(out, result, axes, groups, (*w)[1]);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    if (axes[i].head == 0 && axes[i].tail == 0) continue;
    result = Sliced(out, result, i + 2, axes[i].head,
                    axes[i].tail > 0 ? -axes[i].tail : std::numeric_limits<int64_t>::max());
  }
  out.Return(result);
  return absl::OkStatus();
}

absl::Status SpellDeformConv(Speller& out) {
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

absl::Status SpellMaxPool(Speller& out) {
  const Node& node = out.node();
  if (!node.HasOutput(1)) return absl::OkStatus();
  out.Return(out.Op("MaxPool", node.inputs, node.attributes));
  out.Return(out.Op("MaxPoolIndices", node.inputs, node.attributes), 1);
  return absl::OkStatus();
}

// The indices count through the whole result, as MaxPool's do through its input.
absl::Status SpellMaxUnpool(Speller& out) {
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

absl::Status SpellGlobalLpPool(Speller& out) {
  const Shape x = out.shape(0);
  out.Return(ElementCount(x) == 0 ? Zeros(out, out.dtype(0), ResultShape(out))
                                  : out.Op("LpPool", {out.input(0)},
                                           {{"kernel_shape", Ints(x.begin() + 2, x.end())},
                                            {"p", out.node().Int("p")}}));
  return absl::OkStatus();
}

}  // namespace

std::vector<Spelling> WindowSpellings() {
  return {
      {"ConvTranspose", Spelling::kRanks, SpellConvTranspose},
      {"DeformConv", Spelling::kNumbers, SpellDeformConv},
      {"GlobalLpPool", Spelling::kNumbers, SpellGlobalLpPool},
      {"MaxPool", Spelling::kTypes, SpellMaxPool},
      {"MaxUnpool", Spelling::kNumbers, SpellMaxUnpool},
  };
}

}  // namespace braid::engine
