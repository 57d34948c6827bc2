// GridSample and DeformedColumns in float32. A thread locates a block of points once, and then
// blends all their channels.

#include <algorithm>
#include <cmath>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/images/sampled_image.h"
#include "kernels/cpu/launch.h"
#include "kernels/generic/images.h"

namespace braid::cpu {
namespace {

using simd::PointBlock;

struct Blender {
  bool HasVectorsOfChannels() const { return x_stride == 1 && channels >= loops->lanes; }

  double BlockNs(double taps) const {
    return PointBlock::kPoints * (2 + taps * (0.5 + static_cast<double>(channels) *
                                                        (HasVectorsOfChannels() ? 0.06 : 0.5)));
  }

  void Run(const PointBlock& block, const float* x, float* y) const {
    if (!HasVectorsOfChannels()) {
      for (int64_t i = 0; i < channels; ++i) {
        loops->blend_points(block, x + i * x_stride, y + i * y_stride);
      }
    } else if (y_point_stride != 1) {
      loops->blend_channels(block, x, channels, y, y_point_stride);
    } else {
      ChannelTile tile;
      for (int64_t next = 0; next < channels; next += ChannelTile::kChannels) {
        const int64_t first = std::min(next, channels - loops->lanes);
        const int64_t count = std::min(ChannelTile::kChannels, channels - first);
        loops->blend_channels(block, x + first, count, tile.rows[0], ChannelTile::kChannels);
        tile.Transpose(*tiles, block.count, count, y + first * y_stride, y_stride);
      }
    }
  }

  int64_t channels;
  int64_t x_stride;  // Of the channels.
  int64_t y_stride = 0;
  int64_t y_point_stride = 1;
  const simd::SampleFunctions* loops = &simd::Samplers();
  const simd::TileFunctions* tiles = &simd::Tiles();
};

// Calls `visit(outer, first_point, block)` for each block of `points` of each outer iteration.
template <class Visitor>
void ForEachPointBlock(const Chunk& chunk, int64_t points, Visitor visit) {
  const int64_t blocks = portable::CeilDiv(points, PointBlock::kPoints);
  PointBlock block;
  for (int64_t task = chunk.begin; task < chunk.end; ++task) {
    const int64_t first = task % blocks * PointBlock::kPoints;
    block.count = std::min<int64_t>(PointBlock::kPoints, points - first);
    visit(task / blocks, first, block);
  }
}

// The points of the grid, as one axis if their strides allow it.
portable::Loop<1> PointsOf(const engine::TensorDesc& grid) {
  portable::Loop<1> points;
  for (int axis = grid.rank() - 2; axis > 0; --axis) {
    points.AddOuter({grid.shape[axis], {grid.strides[axis]}});
  }
  return points;
}

}  // namespace

engine::KernelOr PrepareGridSample(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const generic::SampleGrid given, generic::ReadGridSample(context));
  const double taps = std::pow(given.filter.width, given.image.rank);
  if (!HasSampleLoops(context) || taps > PointBlock::kMostTaps) {
    return PrepareGeneric(context, threads);
  }
  Blender blender{context.input(0).shape[kChannelAxis], context.input(0).strides[kChannelAxis]};
  if (blender.HasVectorsOfChannels()) {
    context.SetOutputOrder(0, engine::ChannelsLastOrder(context.input(0).rank()));
    blender.y_point_stride = blender.channels;
  }
  const int64_t size = context.output(0).size();
  BRAID_RETURN_IF_ERROR(TransposeIfWorthwhile(context, (taps - 0.5) * static_cast<double>(size)));
  if (PointsOf(context.input(1)).rank > 1) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(1));
  BRAID_ASSIGN_OR_RETURN(const generic::SampleGrid sampler, generic::ReadGridSample(context));

  const engine::TensorDesc& x = context.input(0);
  const portable::Loop<1>::Axis points = PointsOf(context.input(1)).axes[0];
  blender.x_stride = x.strides[kChannelAxis];
  blender.y_stride = points.extent;
  const int64_t x_step = x.strides[kBatchAxis];
  const int64_t grid_step = context.input(1).strides[kBatchAxis];
  const Partition partition(
      x.shape[kBatchAxis] * portable::CeilDiv(points.extent, PointBlock::kPoints),
      blender.BlockNs(taps), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      ForEachPointBlock(chunk, points.extent, [&](int64_t image, int64_t first, PointBlock& block) {
        blender.loops->locate_in_grid(
            sampler, args.input<float>(1) + image * grid_step + first * points.strides[0],
            points.strides[0], block);
        blender.Run(block, args.input<float>(0) + image * x_step,
                    args.output<float>(0) + image * blender.channels * points.extent +
                        first * blender.y_point_stride);
      });
    });
  });
}

// The result is [batch, channels, taps, places].
engine::KernelOr PrepareDeformedColumns(engine::PrepareContext& context, int threads) {
  if (!HasSampleLoops(context)) return PrepareGeneric(context, threads);
  const engine::TensorDesc y = context.output(0);
  const int64_t groups = context.node().Int("offset_group");
  const int64_t channels = y.shape[kChannelAxis] / groups;
  if (channels >= simd::Samplers().lanes) {
    BRAID_RETURN_IF_ERROR(TransposeIfWorthwhile(context, 3.5 * static_cast<double>(y.size())));
  }
  BRAID_ASSIGN_OR_RETURN(const generic::SampleShifted sampler,
                         generic::ReadDeformedColumns(context));
  const Blender blender{channels, context.input(0).strides[kChannelAxis], y.strides[kChannelAxis]};
  const int64_t x_step = context.input(0).strides[kBatchAxis];
  const int64_t taps = y.shape[2];
  const int64_t places = sampler.places;
  const Partition partition(
      y.shape[kBatchAxis] * groups * portable::CeilDiv(places, PointBlock::kPoints),
      static_cast<double>(taps) * blender.BlockNs(1 << sampler.window.rank), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      ForEachPointBlock(chunk, places, [&](int64_t group, int64_t first, PointBlock& block) {
        const float* const x = args.input<float>(0) + group / groups * x_step +
                               group % groups * channels * blender.x_stride;
        const float* const mask = args.input<float>(2);
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t row = (group * taps + tap) * places;
          blender.loops->locate_shifted(sampler, tap, first,
                                        args.input<float>(1) + row * sampler.window.rank + first,
                                        mask != nullptr ? mask + row + first : nullptr, block);
          blender.Run(block, x,
                      args.output<float>(0) + (group * channels * taps + tap) * places + first);
        }
      });
    });
  });
}

}  // namespace braid::cpu
