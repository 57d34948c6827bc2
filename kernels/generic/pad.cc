#include "kernels/generic/pad.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "engine/core/host_tensor.h"
#include "kernels/generic/families.h"

namespace braid::generic {
namespace {

// Grows the finished box of the result by one axis at a time, from what the box already holds.
class Padder {
 public:
  Padder(const engine::Node& node, TensorDesc box, int64_t origin)
      : node_(node), box_(std::move(box)), origin_(origin) {}

  void Add(int source, const Shape& strides, int64_t offset) {
    Add({source, {box_.dtype, box_.shape, strides}, offset, box_, origin_});
  }

  absl::Status Grow(int64_t axis, int64_t before, int64_t after) {
    if (before == 0 && after == 0) return absl::OkStatus();
    const std::string& mode = node_.String("mode");
    const int64_t kept = box_.shape[axis];
    if (mode == "constant") {
      Fill(axis, -before, before);
      Fill(axis, kept, after);
    } else if (kept == 0) {
      return engine::Invalid("axis ", axis, " has no element to pad with in mode ", mode);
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
    return absl::OkStatus();
  }

  std::vector<PadCopy> Finish() && { return std::move(copies_); }

 private:
  // Positions count from the box's start.
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
  };

  void Add(PadCopy copy) {
    if (copy.to.size() > 0) copies_.push_back(std::move(copy));
  }

  void Write(int64_t axis, int64_t begin, int64_t count, int source, const Shape& strides,
             int64_t offset) {
    const Shape shape = With(box_.shape, axis, count);
    Add({source,
         {box_.dtype, shape, strides},
         offset,
         {box_.dtype, shape, box_.strides},
         origin_ + begin * box_.strides[axis]});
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
  std::vector<PadCopy> copies_;
};

}  // namespace

absl::StatusOr<std::vector<PadCopy>> PlanPad(PrepareContext& context) {
  constexpr int kPads = 1;
  constexpr int kAxes = 3;
  const Shape order = FollowInput(context);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  const std::vector<int64_t> pads = engine::ReadInts(context.constant(kPads));
  context.IgnoreInput(kPads);
  Shape axes = engine::RowMajorOrder(x.rank());
  if (context.node().HasInput(kAxes)) {
    axes = engine::ToShape(engine::ReadInts(context.constant(kAxes)));
    context.IgnoreInput(kAxes);
  }

  // A negative pad crops, before the other end is padded.
  TensorDesc kept = y;
  Shape leads(x.rank(), 0);
  int64_t first = 0;
  int64_t origin = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i] < 0 ? axes[i] + x.rank() : axes[i];
    const int64_t cropped = std::clamp<int64_t>(-pads[i], 0, x.shape[axis]);
    const int64_t end = x.shape[axis] + std::min<int64_t>(pads[i + axes.size()], 0);
    kept.shape[axis] = std::max<int64_t>(end - cropped, 0);
    leads[axis] = std::clamp<int64_t>(pads[i], 0, y.shape[axis]);
    first += cropped * x.strides[axis];
    origin += leads[axis] * y.strides[axis];
  }
  Padder padder(context.node(), kept, origin);
  padder.Add(0, x.strides, first);
  // The inner axes go first, so that the outer ones' padding is contiguous.
  for (int64_t axis : std::views::reverse(order)) {
    BRAID_RETURN_IF_ERROR(
        padder.Grow(axis, leads[axis], y.shape[axis] - leads[axis] - kept.shape[axis]));
  }
  return std::move(padder).Finish();
}

double PadValue(const engine::Node& node) { return node.Has("value") ? node.Float("value") : 0; }

Passes Pad(PrepareContext& context) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<PadCopy> copies, PlanPad(context));
  const double value = AsElement(PadValue(context.node()), context.output(0).dtype);
  const Shape order = FollowInput(context);
  std::vector<Pass> passes;
  passes.reserve(copies.size());
  for (const PadCopy& copy : copies) {
    passes.push_back({LoopOver(copy.to.shape, {copy.to.strides, copy.from.strides}, order),
                      CopyBox{copy.source, copy.from_offset, copy.to_offset, value}});
  }
  return passes;
}

}  // namespace braid::generic
