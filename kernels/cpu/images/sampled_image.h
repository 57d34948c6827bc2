// What the samplers share: how they read their image, and how they write row-major results.

#ifndef BRAID_KERNELS_CPU_IMAGES_SAMPLED_IMAGE_H_
#define BRAID_KERNELS_CPU_IMAGES_SAMPLED_IMAGE_H_

#include <algorithm>
#include <cstdint>
#include <limits>

#include "engine/device/kernel.h"
#include "kernels/cpu/simd/samples.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/cpu/window.h"

namespace braid::cpu {

// Whether the vector loops can read input 0.
inline bool HasSampleLoops(const engine::PrepareContext& context) {
  const engine::TensorDesc& x = context.input(0);
  const engine::TensorDesc::Span span = x.ByteSpan();
  const int64_t floats = std::max(x.size(), (span.end - span.begin) / int64_t{sizeof(float)});
  return x.dtype == kFloat32 && context.input(1).dtype == kFloat32 && x.size() > 0 &&
         floats <= std::numeric_limits<int32_t>::max();
}

// Makes the channels of input 0 contiguous if that pays for so many reads of an element. Gathering
// one takes about as long as transposing one.
inline absl::Status TransposeIfWorthwhile(engine::PrepareContext& context, double reads) {
  const engine::TensorDesc& x = context.input(0);
  if (x.strides[kChannelAxis] == 1 || x.shape[kChannelAxis] < simd::Samplers().lanes ||
      reads <= static_cast<double>(x.size())) {
    return absl::OkStatus();
  }
  return context.RequireInputOrder(0, engine::ChannelsLastOrder(x.rank()));
}

// Points' channels on their way to a result in which the points are contiguous.
struct ChannelTile {
  static constexpr int64_t kPoints = simd::PointBlock::kPoints;
  static constexpr int64_t kChannels = 64;

  void Transpose(const simd::TileFunctions& tiles, int64_t points, int64_t channels, float* y,
                 int64_t channel_stride) const {
    tiles.transpose(rows[0], kChannels, channels, points, y, channel_stride);
  }

  alignas(64) float rows[kPoints][kChannels];
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_IMAGES_SAMPLED_IMAGE_H_
