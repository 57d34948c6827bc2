// Local response normalization, across the channels of each pixel.

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/pooling.h"
#include "kernels/cpu/window.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

template <class T>
void NormalizePlainly(const simd::Response& response, const std::byte* x, std::byte* y,
                      int64_t channels) {
  for (int64_t i = 0; i < channels; ++i) {
    double squares = 0;
    const int64_t end = std::min(i + response.after + 1, channels);
    for (int64_t j = std::max<int64_t>(i - response.before, 0); j < end; ++j) {
      const double neighbour = Load<T>(x, j);
      squares += neighbour * neighbour;
    }
    const double base = response.bias + response.scale * squares;
    Store<T>(Load<T>(x, i) / std::pow(base, double{response.beta}), y, i);
  }
}

// Along the pixels of a row-major image. A task is a block of one channel.
engine::KernelOr PrepareRowMajorLrn(const engine::TensorDesc& x, const simd::Response& response,
                                    int threads) {
  constexpr int64_t kBlock = 4096;
  const int64_t channels = x.shape[kChannelAxis];
  const int64_t planes = x.shape[kBatchAxis] * channels;
  const int64_t area = x.size() / planes;
  const double pixel_ns = 0.6 + 0.05 * static_cast<double>(response.before + response.after);
  const Partition partition(planes * portable::CeilDiv(area, kBlock),
                            20 + pixel_ns * static_cast<double>(std::min(area, kBlock)), threads);
  const auto normalize = simd::Pools().normalize_pixels;
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const int64_t plane = task % planes;
        const int64_t first = task / planes * kBlock;
        simd::Response own = response;
        own.before = std::min(own.before, plane % channels);
        own.after = std::min(own.after, channels - 1 - plane % channels);
        normalize(own, args.input<float>(0) + plane * area + first, area,
                  args.output<float>(0) + plane * area + first, std::min(kBlock, area - first));
      }
    });
  });
}

}  // namespace

engine::KernelOr PrepareLrn(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const int64_t channels = context.input(0).shape[kChannelAxis];
  const int64_t size = node.Int("size");
  const simd::Response response{.before = std::min((size - 1) / 2, channels - 1),
                                .after = std::min(size / 2, channels - 1),
                                .bias = node.Float("bias"),
                                .scale = double{node.Float("alpha")} / static_cast<double>(size),
                                .beta = node.Float("beta")};
  const bool has_vectors = context.input(0).dtype == kFloat32 && response.bias > 0 &&
                           response.beta > 0 && response.scale >= 0;
  if (const engine::TensorDesc& x = context.input(0);
      has_vectors && x.IsDense(engine::RowMajorOrder(x.rank())) &&
      x.size() >= x.shape[kBatchAxis] * channels * simd::Pools().lanes) {
    return PrepareRowMajorLrn(x, response, threads);
  }
  BRAID_RETURN_IF_ERROR(UseContiguousChannels(context));
  const engine::TensorDesc x = context.input(0);
  engine::Shape order = engine::ChannelsLastOrder(x.rank());
  order.pop_back();
  const auto pixels = portable::MakeLoop<2>({context.output(0), x}, order);
  const int64_t window = response.before + 1 + response.after;

  if (!has_vectors) {
    const auto normalize = VisitFloatType(
        x.dtype, []<class T>(std::type_identity<T>) { return &NormalizePlainly<T>; });
    const int64_t bytes = DTypeSize(x.dtype);
    const Partition partition(pixels.size, (20.0 + window) * channels, threads);
    return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
      partition.Run(device, [&](const Chunk& chunk) {
        ForEach(pixels, chunk.begin, chunk.end, [&](const auto& at) {
          normalize(response, args.input(0) + at.of[1] * bytes, args.output(0) + at.of[0] * bytes,
                    channels);
        });
      });
    });
  }

  const Partition partition(pixels.size, 20 + (0.6 + 0.05 * window) * channels, threads);
  const int64_t slot_size = portable::RoundUp(channels + window, kLineFloats);
  context.SetScratchBytes(partition.ScratchBytes<float>(slot_size));
  context.AllowInPlace(0);
  const auto normalize = simd::Pools().normalize_channels;
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      float* squares = Partition::Scratch<float>(args, chunk.slot, slot_size);
      ForEach(pixels, chunk.begin, chunk.end, [&](const auto& at) {
        normalize(response, args.input<float>(0) + at.of[1], squares,
                  args.output<float>(0) + at.of[0], channels);
      });
    });
  });
}

}  // namespace braid::cpu
