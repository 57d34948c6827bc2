// Resize of float32, and in nearest mode of any type. The rest, and crops, take the generic kernel.

#include "kernels/generic/resize.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/cpu/copy.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/resample.h"

namespace braid::cpu {
namespace {

using generic::ResizedAxis;
using simd::PlaceBlock;

// Writes a block's places. A pixel is a row of `width` elements.
using BlockResampler = void (*)(const PlaceBlock& block, const std::byte* x, int64_t width,
                                std::byte* y);

template <class Bits>
void PickPixels(const PlaceBlock& block, const std::byte* from, int64_t width, std::byte* to) {
  constexpr int64_t kShortRow = 8;
  const auto* const x = reinterpret_cast<const Bits*>(from);
  auto* const y = reinterpret_cast<Bits*>(to);
  const int64_t count = block.count;
  for (int64_t place = 0; width >= kShortRow && place < count; ++place) {
    std::memcpy(y + place * width, x + block.pixels[place] * width, width * sizeof(Bits));
  }
  for (int64_t i = 0; width < kShortRow && i < width; ++i) {
    for (int64_t place = 0; place < count; ++place) {
      y[place * width + i] = x[block.pixels[place] * width + i];
    }
  }
}

void BlendPixels(const PlaceBlock& block, const std::byte* x, int64_t width, std::byte* y) {
  simd::Resamplers().blend(block, reinterpret_cast<const float*>(x), width,
                           reinterpret_cast<float*>(y));
}

bool HasFastLoop(const ResizedAxis& axis, DType dtype) {
  constexpr int64_t kMostExtent = std::numeric_limits<int32_t>::max();
  if (axis.crops || axis.places > kMostExtent || axis.last > kMostExtent) return false;
  return axis.filter == ResizedAxis::kNearest ||
         (dtype == kFloat32 && PlaceBlock::MostPlaces(axis.taps) > 0);
}

// One stage, between dense tensors that it sees as [planes, pixels, width]. A task is one block of
// places in one plane. A thread works out a block's pixels on its stack, once for all its planes.
class AxisResizer {
 public:
  AxisResizer(const generic::ResizeStage& stage, const engine::Shape& order, DType dtype,
              int threads)
      : axis_(stage.settings),
        target_(stage.target),
        element_size_(DTypeSize(dtype)),
        width_(WidthOf(stage, order)),
        planes_(engine::ElementCount(stage.shape) / width_ / axis_.places),
        block_places_(std::clamp<int64_t>(
            kTaskElements / width_, 1, std::min(axis_.places, PlaceBlock::MostPlaces(axis_.taps)))),
        resample_(axis_.filter != ResizedAxis::kNearest
                      ? BlendPixels
                      : VisitBits(dtype,
                                  []<class Bits>(std::type_identity<Bits>) {
                                    return &PickPixels<Bits>;
                                  })),
        partition_(planes_ * portable::CeilDiv(axis_.places, block_places_),
                   5 + static_cast<double>(block_places_) * axis_.taps * (1 + 0.2 * width_),
                   threads) {}

  // Returns where it wrote.
  std::byte* Run(engine::Context& context, const engine::LaunchArgs& args,
                 const std::byte* x) const {
    std::byte* const y = target_ ? args.scratch.data + target_->offset : args.output(0);
    const int64_t pixel_bytes = width_ * element_size_;
    const int64_t pixels = static_cast<int64_t>(axis_.last) + 1;
    partition_.Run(context, [&](const Chunk& chunk) {
      PlaceBlock block;
      for (int64_t task = chunk.begin; task < chunk.end;) {
        const int64_t begin = task / planes_ * block_places_;
        block.count = std::min(block_places_, axis_.places - begin);
        simd::Resamplers().locate(axis_, begin, block);
        for (int64_t plane = task % planes_; plane < planes_ && task < chunk.end; ++plane, ++task) {
          resample_(block, x + plane * pixels * pixel_bytes, width_,
                    y + (plane * axis_.places + begin) * pixel_bytes);
        }
      }
    });
    return y;
  }

 private:
  static constexpr int64_t kTaskElements = 8192;

  static int64_t WidthOf(const generic::ResizeStage& stage, const engine::Shape& order) {
    int64_t width = 1;
    for (auto axis = order.rbegin(); *axis != stage.axis; ++axis) width *= stage.shape[*axis];
    return width;
  }

  ResizedAxis axis_;
  std::optional<generic::Temporary> target_;
  int64_t element_size_;
  int64_t width_;
  int64_t planes_;
  int64_t block_places_;
  BlockResampler resample_;
  Partition partition_;
};

}  // namespace

engine::KernelOr PrepareResize(engine::PrepareContext& context, int threads) {
  const generic::ResizePlan plan = generic::PlanResize(context);
  if (plan.stages.empty()) {
    context.AllowInPlace(0);
    const Copier copier(context.input(0), context.output(0), threads);
    return MakeKernel([copier](engine::Context& device, const engine::LaunchArgs& args) {
      if (args.input(0) != args.output(0)) copier.Run(device, args.input(0), args.output(0));
    });
  }
  const DType dtype = context.input(0).dtype;
  std::vector<AxisResizer> stages;
  stages.reserve(plan.stages.size());
  for (const generic::ResizeStage& stage : plan.stages) {
    if (!HasFastLoop(stage.settings, dtype)) return PrepareGeneric(context, threads);
    stages.emplace_back(stage, plan.order, dtype, threads);
  }
  BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, plan.order));
  context.SetScratchBytes(plan.temporary_bytes);
  return MakeKernel(
      [resizers = std::move(stages)](engine::Context& device, const engine::LaunchArgs& args) {
        const std::byte* x = args.input(0);
        for (const AxisResizer& resizer : resizers) x = resizer.Run(device, args, x);
      },
      plan.stages.size() * sizeof(AxisResizer));
}

}  // namespace braid::cpu
