#include "kernels/generic/pad.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <string>
#include <utility>

#include "engine/core/host_tensor.h"
#include "kernels/generic/families.h"

namespace braid::generic {
namespace {

constexpr int kPadsInput = 1;
constexpr int kPadAxesInput = 3;

// Grows the finished box of the result by one axis at a time, from what the box already holds.
class Padder {
 public:
  Padder(const engine::Node& node, TensorDesc box, int64_t origin, Shape order)
      : node_(node), box_(std::move(box)), origin_(origin), order_(std::move(order)) {}

  void CopyInput(const Shape& strides, int64_t offset) {
    Add(box_.shape, origin_, 0, strides, offset);
  }

  void Grow(int64_t axis, int64_t before, int64_t after) {
    if (before == 0 && after == 0) return;
    const std::string& mode = node_.String("mode");
    const int64_t kept = box_.shape[axis];
    if (mode == "constant") {
      Fill(axis, -before, before);
      Fill(axis, kept, after);
    } else if (mode == "edge" || kept == 1) {
      Repeat(axis, -before, before, 0, 0);
      Repeat(axis, kept, after, kept - 1, 0);
    } else if (mode == "wrap") {
      Extend(axis, kept, {0, kept}, {-before, kept + after});
    } else {
      const Range mirrored = {-std::min(before, kept - 1), kept + std::min(after, kept - 1)};
      Repeat(axis, mirrored.begin, -mirrored.begin, -mirrored.begin, -1);
      Repeat(axis, kept, mirrored.end - kept, kept - 2, -1);
      Extend(axis, 2 * (kept - 1), mirrored, {-before, kept + after});
    }
    box_.shape[axis] += before + after;
    origin_ -= before * box_.strides[axis];
  }

  std::vector<Pass> Finish() && { return std::move(passes_); }

 private:
  // Positions count from the box's start.
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
  };

  void Add(const Shape& shape, int64_t to, int source, const Shape& strides, int64_t from) {
    if (engine::ElementCount(shape) == 0) return;
    passes_.push_back({LoopOver(shape, {box_.strides, strides}, order_),
                       CopyBox{source, from, to, AsElement(PadValue(node_), box_.dtype)}});
  }

  void Write(int64_t axis, int64_t begin, int64_t count, int source, const Shape& strides,
             int64_t offset) {
    Add(With(box_.shape, axis, count), origin_ + begin * box_.strides[axis], source, strides,
        offset);
  }

  void Fill(int64_t axis, int64_t begin, int64_t count) {
    Write(axis, begin, count, node_.HasInput(kPadValueInput) ? kPadValueInput : CopyBox::kValue,
          Shape(box_.rank(), 0), 0);
  }

  // From the positions `from`, `from + step` and so on.
  void Repeat(int64_t axis, int64_t begin, int64_t count, int64_t from, int64_t step) {
    const int64_t stride = box_.strides[axis];
    Write(axis, begin, count, kResult, With(box_.strides, axis, step * stride),
          origin_ + from * stride);
  }

  // Continues a periodic pattern. Each copy takes all the whole periods that are there.
  void Extend(int64_t axis, int64_t period, Range done, Range wanted) {
    while (done.begin > wanted.begin || done.end < wanted.end) {
      const int64_t shift = (done.end - done.begin) / period * period;
      const int64_t before = std::min(shift, done.begin - wanted.begin);
      const int64_t after = std::min(shift, wanted.end - done.end);
      Repeat(axis, done.begin - before, before, done.begin - before + shift, 1);
      Repeat(axis, done.end, after, done.end - shift, 1);
      done = {done.begin - before, done.end + after};
    }
  }

  const engine::Node& node_;
  TensorDesc box_;
  int64_t origin_;
  const Shape order_;
  std::vector<Pass> passes_;
};

}  // namespace

absl::StatusOr<PadBox> FindPadBox(const PrepareContext& context) {
  const Shape& x = context.input(0).shape;
  const Shape& y = context.output(0).shape;
  const int rank = context.input(0).rank();
  const std::string& mode = context.node().String("mode");
  const std::vector<int64_t> pads = engine::ReadInts(context.constant(kPadsInput));
  const Shape axes = context.node().HasInput(kPadAxesInput)
                         ? engine::ToShape(engine::ReadInts(context.constant(kPadAxesInput)))
                         : engine::RowMajorOrder(rank);
  // A negative pad crops, before the other end is padded.
  PadBox box{y, Shape(rank, 0), Shape(rank, 0)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i] < 0 ? axes[i] + rank : axes[i];
    const int64_t end = x[axis] + std::min<int64_t>(pads[i + axes.size()], 0);
    box.firsts[axis] = std::clamp<int64_t>(-pads[i], 0, x[axis]);
    box.kept[axis] = std::max<int64_t>(end - box.firsts[axis], 0);
    box.leads[axis] = std::clamp<int64_t>(pads[i], 0, y[axis]);
    if (box.kept[axis] == 0 && mode != "constant") {
      return engine::Invalid("axis ", axis, " has no element to pad with in mode ", mode);
    }
  }
  return box;
}

Shape SettlePad(PrepareContext& context) {
  context.IgnoreInput(kPadsInput);
  if (context.node().HasInput(kPadAxesInput)) context.IgnoreInput(kPadAxesInput);
  return FollowInput(context);
}

double PadValue(const engine::Node& node) { return node.Has("value") ? node.Float("value") : 0; }

Passes Pad(PrepareContext& context) {
  BRAID_ASSIGN_OR_RETURN(const PadBox box, FindPadBox(context));
  const Shape order = SettlePad(context);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  const auto offset = [](const Shape& index, const Shape& strides) {
    return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
  };
  Padder padder(context.node(), {y.dtype, box.kept, y.strides}, offset(box.leads, y.strides),
                order);
  padder.CopyInput(x.strides, offset(box.firsts, x.strides));
  // The inner axes go first, so that the outer ones' padding is contiguous.
  for (int64_t axis : std::views::reverse(order)) {
    padder.Grow(axis, box.leads[axis], y.shape[axis] - box.leads[axis] - box.kept[axis]);
  }
  return std::move(padder).Finish();
}

}  // namespace braid::generic
