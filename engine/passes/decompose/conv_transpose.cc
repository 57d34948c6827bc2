// ConvTranspose, as plain convolutions. No zero is put among the weights, since its product with an
// infinite input would be NaN.

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/core/floats.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/moves.h"

namespace braid::engine {
namespace {

// Far beyond any model, and small enough that the table of taps is cheap.
constexpr int64_t kMaxSpread = 1 << 20;
constexpr int64_t kMaxConvs = 256;

// Consecutive phases whose taps lie alike, so that one Conv computes them all as filters.
struct PhaseGroup {
  int64_t first_phase = 0;
  int64_t phases = 1;
  int64_t first_tap = 0;
  int64_t taps = 0;  // With none, the phases get only the bias.
};

// One axis of a transposed convolution of stride s. Pixel q s + r of the result is the sum over t
// of x[q - t] w[t s + r], so each phase r is a plain convolution, with no product wasted on the
// zeros between pixels. The phases are then interleaved.
struct Phases {
  Phases(const Node& node, size_t axis, size_t rank)
      : kernel(node.Ints("kernel_shape")[axis]),
        count(node.Ints("strides")[axis]),
        gap(count > 1 ? node.Ints("dilations")[axis] : 1),
        dilation(count > 1 ? 1 : node.Ints("dilations")[axis]),
        taps((kernel - 1) * gap / count + 1),
        step(gap / std::gcd(gap, count)),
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

  // The weight that a phase has at a tap, or -1.
  int64_t Source(int64_t phase, int64_t tap) const {
    const int64_t position = (taps - 1 - tap) * count + phase;
    return position % gap == 0 && position / gap < kernel ? position / gap : -1;
  }

  void FindGroups() {
    for (int64_t phase = 0; phase < count; ++phase) {
      PhaseGroup own{.first_phase = phase};
      for (int64_t tap = 0; tap < taps; ++tap) {
        if (Source(phase, tap) >= 0 && own.taps++ == 0) own.first_tap = tap;
      }
      if (phase > 0 && groups.back().taps == own.taps && groups.back().first_tap == own.first_tap) {
        ++groups.back().phases;
      } else {
        groups.push_back(own);
      }
    }
  }

  // The padding of a group's Conv, at both ends. Where it is negative, the result is cropped.
  std::pair<int64_t, int64_t> Pads(const PhaseGroup& group) const {
    const int64_t last_tap = group.first_tap + (group.taps - 1) * step;
    return {pad_before - group.first_tap * dilation, pad_after - (taps - 1 - last_tap) * dilation};
  }

  int64_t kernel;
  int64_t count;
  int64_t gap;       // A dilation that spreads the weights over the phases,
  int64_t dilation;  // and one that the Conv can take over.
  int64_t taps;      // The span of the longest phase.
  int64_t step;      // Between the taps of a phase that have a weight.
  int64_t head;      // What is cut from each end after interleaving.
  int64_t tail = 0;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  std::vector<PhaseGroup> groups;  // The first has taps.
};

ValueId Cropped(Decomposer& out, ValueId id, int64_t axis, int64_t head, int64_t tail) {
  if (head == 0 && tail == 0) return id;
  return Sliced(out, id, axis, head, tail > 0 ? -tail : std::numeric_limits<int64_t>::max());
}

// Works channels-last, in which a Conv's result on one axis is interleaved as it lies. Extents are
// read at run time, so the weights are rearranged once for every input shape.
class PhaseDecomposer {
 public:
  PhaseDecomposer(Decomposer& out, std::vector<Phases> axes)
      : out_(out),
        axes_(std::move(axes)),
        rank_(std::ssize(axes_)),
        groups_(out.node().Int("group")),
        channels_(out.shape(1)[0] / groups_),
        filters_(out.shape(1)[1]) {}

  absl::StatusOr<ValueId> Decompose() {
    BRAID_ASSIGN_OR_RETURN(ValueId result, Interleaved());
    for (int64_t i = 0; i < rank_; ++i) {
      result = Cropped(out_, result, i + 2, axes_[i].head, axes_[i].tail);
    }
    return result;
  }

 private:
  absl::StatusOr<ValueId> Interleaved() {
    if (std::ranges::all_of(axes_, [](const Phases& axis) { return axis.count == 1; })) {
      for (const Phases& axis : axes_) chosen_.push_back(axis.groups[0]);
      return Convolve();
    }
    BRAID_ASSIGN_OR_RETURN(const ValueId joined, Join());
    Shape factors = {1};
    Shape back = {0, rank_ + 1};
    for (int64_t i = 0; i < rank_; ++i) {
      factors.push_back(axes_[i].count);
      back.push_back(1 + i);
    }
    const ValueId shape = Followed(out_.Op("Mul", {extents_, out_.Ints(factors)}),  //
                                   {groups_ * filters_});
    return Permuted(out_, out_.Op("Reshape", {joined, shape}, {{"allowzero", 1}}), back);
  }

  // All phases of the axes with no group chosen yet, as [batch, pixels and phases of each axis in
  // turn, groups, filters].
  absl::StatusOr<ValueId> Join() {
    const int64_t axis = std::ssize(chosen_);
    if (axis == rank_) return ChosenPhases();
    std::vector<ValueId> parts;
    for (const PhaseGroup& group : axes_[axis].groups) {
      chosen_.push_back(group);
      BRAID_ASSIGN_OR_RETURN(parts.emplace_back(), Join());
      chosen_.pop_back();
    }
    return parts.size() == 1 ? parts[0] : out_.Op("Concat", parts, {{"axis", 2 + 2 * axis}});
  }

  absl::StatusOr<ValueId> ChosenPhases() {
    Shape channels = {groups_};
    Shape order = {0};
    for (int64_t i = 0; i < rank_; ++i) {
      channels.push_back(chosen_[i].phases);
      order.insert(order.end(), {1 + i, rank_ + 2 + i});
    }
    channels.push_back(filters_);
    order.insert(order.end(), {rank_ + 1, 2 * rank_ + 2});
    if (std::ranges::count(chosen_, 0, &PhaseGroup::taps) > 0) {
      Shape biases(channels.size(), 1);
      biases.front() = groups_;
      biases.back() = filters_;
      const ValueId bias = out_.node().HasInput(2) ? out_.Reshape(out_.input(2), biases)
                                                   : out_.Scalar(0, out_.dtype(0));
      return Permuted(out_, out_.Op("Expand", {bias, Followed(extents_, channels)}), order);
    }
    BRAID_ASSIGN_OR_RETURN(const ValueId sums, Convolve());
    const ValueId pixels = Permuted(out_, sums, ChannelsLastOrder(static_cast<int>(rank_) + 2));
    if (extents_ == kNoValue) extents_ = out_.Op("Shape", {pixels}, {{"end", -1}});
    channels.insert(channels.begin(), rank_ + 1, 0);
    return Permuted(out_, out_.Reshape(pixels, channels), order);
  }

  // The Conv of the chosen groups. Its filters count through groups, then phases, then the filters
  // of a group.
  absl::StatusOr<ValueId> Convolve() {
    int64_t phases = 1;
    std::vector<int64_t> dilations;
    std::vector<int64_t> pads(2 * rank_);
    for (int64_t i = 0; i < rank_; ++i) {
      phases *= chosen_[i].phases;
      dilations.push_back(chosen_[i].taps > 1 ? axes_[i].dilation * axes_[i].step : 1);
      const auto [before, after] = axes_[i].Pads(chosen_[i]);
      pads[i] = std::max<int64_t>(before, 0);
      pads[i + rank_] = std::max<int64_t>(after, 0);
    }
    BRAID_ASSIGN_OR_RETURN(const ValueId weights, Weights());
    std::vector<ValueId> inputs = {out_.input(0), weights};
    if (out_.node().HasInput(2)) {
      const ValueId biases = out_.Reshape(out_.input(2), {groups_, 1, filters_});
      inputs.push_back(out_.Reshape(out_.Op("Expand", {biases, out_.Ints({phases, 1})}), {-1}));
    }
    ValueId sums =
        out_.Op("Conv", inputs, {{"group", groups_}, {"dilations", dilations}, {"pads", pads}});
    for (int64_t i = 0; i < rank_; ++i) {
      const auto [before, after] = axes_[i].Pads(chosen_[i]);
      sums = Cropped(out_, sums, i + 2, pads[i] - before, pads[i + rank_] - after);
    }
    return sums;
  }

  // From [channels, filters of a group, kernel...] to the weights of that Conv.
  absl::StatusOr<ValueId> Weights() {
    ValueId weights = out_.input(1);
    for (int64_t i = rank_; i-- > 0;) {
      const PhaseGroup& group = chosen_[i];
      const auto source = [&](int64_t at) {
        return axes_[i].Source(group.first_phase + at / group.taps,
                               group.first_tap + at % group.taps * axes_[i].step);
      };
      BRAID_ASSIGN_OR_RETURN(const ValueId sources,
                             IndexTable(out_, {group.phases, group.taps}, source));
      weights = out_.Op("Gather", {weights, sources}, {{"axis", i + 2}});
    }
    Shape parts = {groups_, channels_, filters_};
    Shape order = {0, 2, 1};
    Shape shape = {groups_ * filters_, channels_};
    for (int64_t i = 0; i < rank_; ++i) {
      parts.insert(parts.end(), {chosen_[i].phases, chosen_[i].taps});
      order.insert(order.begin() + 1 + i, 3 + 2 * i);
      order.push_back(4 + 2 * i);
      shape[0] *= chosen_[i].phases;
      shape.push_back(chosen_[i].taps);
    }
    return Reshaped(out_, Permuted(out_, Reshaped(out_, weights, parts), order), shape);
  }

  ValueId Followed(ValueId extents, const Shape& more) {
    return out_.Op("Concat", {extents, out_.Ints(more)}, {{"axis", 0}});
  }

  Decomposer& out_;
  const std::vector<Phases> axes_;
  const int64_t rank_;
  const int64_t groups_;
  const int64_t channels_;  // These two are of one group.
  const int64_t filters_;
  std::vector<PhaseGroup> chosen_;  // One for each of the first axes.
  ValueId extents_ = kNoValue;      // The batch, and the pixels of a phase.
};

// The definition: each pixel times each tap, added where it lands. It is slower than the phases,
// but multiplies no padding.
ValueId SpreadProducts(Decomposer& out) {
  const Node& node = out.node();
  const Shape w = out.shape(1);
  const int64_t rank = std::ssize(w) - 2;
  const int64_t groups = node.Int("group");
  const Shape kernel(w.begin() + 2, w.end());
  const int64_t rows = w[1] * ElementCount(kernel);
  const ValueId weights =
      Permuted(out, Reshaped(out, out.input(1), {groups, w[0] / groups, rows}), {0, 2, 1});
  const ValueId products =
      out.Op("MatMul", {weights, out.Reshape(out.input(0), {0, groups, w[0] / groups, -1})});
  Shape rest;
  Shape pads(2 * w.size(), 0);
  for (int64_t i = 0; i < rank; ++i) {
    rest.push_back((kernel[i] - 1) * node.Ints("dilations")[i] + 1 - node.Ints("strides")[i]);
    pads[i + 2] = -node.Ints("crops")[i];
    pads[i + 2 + w.size()] = -node.Ints("crops")[i + rank];
  }
  const ValueId pixels = out.Op("Shape", {out.input(0)}, {{"start", 2}});
  const ValueId covered = out.Op(
      "Add", {out.Op("Mul", {pixels, out.Ints(ToShape(node.Ints("strides")))}), out.Ints(rest)});
  const ValueId sums =
      out.Op("Col2Im", {out.Reshape(products, {0, groups * rows, -1}), covered, out.Ints(kernel)},
             {{"strides", node.Ints("strides")}, {"dilations", node.Ints("dilations")}});
  const ValueId result = out.Op("Pad", {sums, out.Ints(pads)});
  if (!node.HasInput(2)) return result;
  Shape biases(rank + 1, 1);
  biases[0] = -1;
  return out.Op("Add", {result, out.Reshape(out.input(2), biases)});
}

absl::Status DecomposeConvTranspose(Decomposer& out) {
  const Node& node = out.node();
  const std::optional<Shape> w = ToNumbers(out.facts(1).shape.value());
  if (!w || node.Ints("crops").empty()) return absl::OkStatus();
  if ((*w)[1] == 0) return Invalid("the weights ", ShapeToString(*w), " have no filter");
  const size_t rank = w->size() - 2;
  std::vector<Phases> axes;
  int64_t count = 1;
  int64_t convs = 1;
  for (size_t i = 0; i < rank; ++i) {
    Phases& axis = axes.emplace_back(node, i, rank);
    count *= axis.count;
    if (count > kMaxSpread || axis.taps > kMaxSpread / axis.count) {
      return Unsupported("the strides or dilations are too large");
    }
    axis.FindGroups();
    convs *= std::ssize(axis.groups);
  }
  BRAID_RETURN_IF_ERROR(
      CheckedBytes(out.dtype(0), Shape{node.Int("group"), count, (*w)[1]}).status());
  // An infinite weight would make NaN of the phases' padding.
  bool has_phases = convs <= kMaxConvs;
  if (const Tensor weights = out.facts(1).constant; has_phases && weights.has_value()) {
    BRAID_ASSIGN_OR_RETURN(has_phases, AllFinite(weights));
  }
  BRAID_ASSIGN_OR_RETURN(const ValueId result,
                         has_phases ? PhaseDecomposer(out, std::move(axes)).Decompose()
                                    : absl::StatusOr<ValueId>(SpreadProducts(out)));
  out.Return(result);
  return absl::OkStatus();
}

}  // namespace

std::vector<Decomposition> ConvTransposeDecompositions() {
  return {{"ConvTranspose", Decomposition::kRanks, DecomposeConvTranspose}};
}

}  // namespace braid::engine
