// Convolution of an image with few channels, such as RGB. In channels-last order, a row of taps is
// one run of memory, so a window needs no im2col. Each thread stages a padded patch of the image.

#include <algorithm>

#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/matmul/panels.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

// A task has so many lines of the result, and up to so many pixels of each.
constexpr int64_t kPatchLines = 4;
constexpr int64_t kPatchPixels = 32 * simd::kTileRows;

// The input positions under `outputs` neighbouring windows.
int64_t PatchExtent(const WindowAxis& axis, int64_t outputs) {
  return (outputs - 1) * axis.stride + axis.kernel;
}

class DirectConv final : public engine::Kernel {
 public:
  DirectConv(const engine::PrepareContext& context, const Convolution& conv, int threads)
      : conv_(conv),
        x_(context.input(0)),
        y_(context.output(0)),
        bands_(portable::CeilDiv(down().output, kPatchLines)),
        pieces_(portable::CeilDiv(across().output, kPatchPixels)),
        width_(portable::CeilDiv(across().output, pieces_)),
        pitch_(PatchExtent(across(), width_) * conv.channels),
        patch_size_(portable::RoundUp(PatchExtent(down(), kPatchLines) * pitch_, kLineFloats)),
        partition_(
            conv.images * bands_ * pieces_,
            static_cast<double>(kPatchLines * width_ * conv.filters) *
                (static_cast<double>(Depth()) / kMultiplyAddsPerNs + conv.activation.element_ns()),
            threads) {}

  int64_t Depth() const { return down().kernel * across().kernel * conv_.channels; }
  int64_t ScratchBytes() const { return partition_.ScratchBytes<float>(patch_size_); }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      float* const patch = Partition::Scratch<float>(args, chunk.slot, patch_size_);
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const int64_t left = task % pieces_ * width_;
        const int64_t top = task / pieces_ % bands_ * kPatchLines;
        const Block block{task / pieces_ / bands_, top, std::min(kPatchLines, down().output - top),
                          left, std::min(width_, across().output - left)};
        Stage(args.input<float>(0), block, patch);
        for (int64_t line = 0; line < block.lines; ++line) Multiply(args, block, line, patch);
      }
    });
    return absl::OkStatus();
  }

  int64_t held_bytes() const override { return sizeof(*this) + conv_.activation.heap_bytes(); }

 private:
  // Of the result.
  struct Block {
    int64_t image = 0;
    int64_t top = 0;
    int64_t lines = 0;
    int64_t left = 0;
    int64_t pixels = 0;
  };

  const WindowAxis& down() const { return conv_.window.front(); }
  const WindowAxis& across() const { return conv_.window.back(); }

  void Stage(const float* x, const Block& block, float* patch) const {
    const int64_t channels = conv_.channels;
    const int64_t start = across().Start(block.left);
    const int64_t extent = PatchExtent(across(), block.pixels);
    const int64_t before = std::clamp<int64_t>(-start, 0, extent);
    const int64_t inside = std::clamp<int64_t>(across().input - start, before, extent) - before;
    for (int64_t i = 0; i < PatchExtent(down(), block.lines); ++i, patch += pitch_) {
      const int64_t row = down().Start(block.top) + i;
      const int64_t pixels = row >= 0 && row < down().input ? inside : 0;
      std::fill_n(patch, before * channels, 0.0F);
      std::fill(patch + (before + pixels) * channels, patch + extent * channels, 0.0F);
      if (pixels == 0) continue;
      CopyPixels(x_,
                 x + block.image * x_.strides[kBatchAxis] + row * x_.strides[kFirstSpatialAxis] +
                     (start + before) * x_.strides.back(),
                 pixels, patch + before * channels);
    }
  }

  void Multiply(const engine::LaunchArgs& args, const Block& block, int64_t line,
                const float* patch) const {
    const auto* const bias = args.input<float>(kBiasInput);
    const auto* const residual = args.input<float>(kResidualInput);
    const int64_t offset = block.image * y_.strides[kBatchAxis] +
                           (block.top + line) * y_.strides[kFirstSpatialAxis] +
                           block.left * y_.strides.back();
    float* const y = args.output<float>(0) + offset;
    for (int64_t filter = 0; filter < conv_.filters; filter += tiles_.panel_width) {
      const int64_t filters = std::min(tiles_.panel_width, conv_.filters - filter);
      tiles_.multiply_runs({.rows = block.pixels,
                            .columns = filters,
                            .depth = across().kernel * conv_.channels,
                            .a = patch + line * down().stride * pitch_,
                            .a_row_stride = across().stride * conv_.channels,
                            .runs = down().kernel,
                            .run_stride = pitch_,
                            .b = args.input<float>(1) + filter * Depth(),
                            .b_row_stride = portable::RoundUp(filters, tiles_.lanes),
                            .c = y + filter,
                            .c_row_stride = y_.strides.back(),
                            .bias = bias != nullptr ? bias + filter : nullptr,
                            .addend = residual != nullptr ? residual + offset + filter : nullptr,
                            .bounds = conv_.activation.bounds(),
                            .fetches_c = true});
    }
    conv_.activation.Finish(args, {y, block.pixels, y_.strides.back(), 0, conv_.filters});
  }

  const simd::TileFunctions& tiles_ = simd::Tiles();
  const Convolution conv_;
  const engine::TensorDesc x_;
  const engine::TensorDesc y_;
  const int64_t bands_;
  const int64_t pieces_;
  const int64_t width_;
  const int64_t pitch_;  // From one row of a patch to the next.
  const int64_t patch_size_;
  const Partition partition_;
};

}  // namespace

bool SuitsDirectConv(const Convolution& conv) {
  constexpr int64_t kMostChannels = 4;
  constexpr int64_t kMostTaps = 11;
  // With a longer stride, a patch would have pixels that no window reads.
  const auto overlaps = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride < axis.kernel && axis.kernel <= kMostTaps;
  };
  return conv.groups == 1 && conv.channels <= kMostChannels && conv.window.size() == 2 &&
         std::ranges::all_of(conv.window, overlaps) &&
         conv.window.back().output >= 2 * simd::kTileRows;
}

engine::KernelOr PrepareDirectConv(engine::PrepareContext& context, int threads,
                                   const Convolution& conv) {
  BRAID_RETURN_IF_ERROR(SettleLayouts(context, /*reads_planes=*/true));
  auto kernel = std::make_unique<DirectConv>(context, conv, threads);
  const int64_t depth = kernel->Depth();
  BRAID_RETURN_IF_ERROR(
      PackPanels(context, simd::Tiles(),
                 {.rows = depth, .columns = conv.filters, .taps = depth / conv.channels}));
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
