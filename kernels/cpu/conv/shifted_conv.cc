// Convolution as a sum over the taps. Each tap is a matmul of those pixels, read where they lie,
// for which it falls inside the image. So nothing is gathered, and no padding is multiplied.

#include <algorithm>
#include <array>

#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/matmul/panels.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

// The output positions for which a tap falls inside the input.
Chunk PositionsInside(const WindowAxis& axis, int64_t tap) {
  const auto first_from = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(position + axis.pad_before - tap * axis.dilation, 0);
    return std::min(portable::CeilDiv(distance, axis.stride), axis.output);
  };
  return {first_from(0), first_from(axis.input)};
}

// A task takes a block of pixels through one panel of filters, and keeps its sums on the stack.
class ShiftedConv final : public engine::Kernel {
 public:
  ShiftedConv(const engine::PrepareContext& context, const Convolution& conv, int threads)
      : conv_(conv),
        down_(conv.window.size() == 2 ? conv.window.front() : WindowAxis()),
        across_(conv.window.back()),
        x_(context.input(0)),
        y_(context.output(0)),
        pieces_(portable::CeilDiv(across_.output, kBlockPixels)),
        width_(portable::CeilDiv(across_.output, pieces_)),
        bands_(portable::CeilDiv(down_.output, kBlockPixels / width_)),
        height_(portable::CeilDiv(down_.output, bands_)),
        panels_(portable::CeilDiv(conv.filters, tiles_.panel_width)),
        partition_(conv.images * bands_ * pieces_ * panels_,
                   static_cast<double>(width_ * height_ * tiles_.panel_width * conv.channels) *
                       down_.kernel * across_.kernel / kMultiplyAddsPerNs,
                   threads) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const int64_t block = task / panels_;
        const int64_t left = block % pieces_ * width_;
        const int64_t top = block / pieces_ % bands_ * height_;
        RunTask(args,
                {block / pieces_ / bands_,
                 {top, std::min(top + height_, down_.output)},
                 {left, std::min(left + width_, across_.output)}},
                task % panels_ * tiles_.panel_width);
      }
    });
    return absl::OkStatus();
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  static constexpr int64_t kBlockPixels = 16 * simd::kTileRows;
  // So much of a panel stays in the first-level cache for all lines.
  static constexpr int64_t kPassChannels = 256;

  struct Block {
    int64_t image = 0;
    Chunk rows;
    Chunk columns;
  };

  void RunTask(const engine::LaunchArgs& args, const Block& block, int64_t filter) const {
    alignas(64) std::array<float, kBlockPixels * simd::kMostPanelWidth> sums;
    const int64_t filters = std::min(tiles_.panel_width, conv_.filters - filter);
    const int64_t width = portable::RoundUp(filters, tiles_.lanes);
    std::fill_n(sums.begin(), height_ * width_ * width, 0.0F);
    const int64_t taps = down_.kernel * across_.kernel;
    const float* const panel = args.input<float>(1) + filter * taps * conv_.channels;
    for (int64_t tap = 0; tap < taps; ++tap) {
      AddTap(args, block, tap, panel + tap * conv_.channels * width, width, sums.data());
    }

    const auto* const bias = args.input<float>(kBiasInput);
    const auto* const residual = args.input<float>(kResidualInput);
    const int64_t pixels = block.columns.end - block.columns.begin;
    for (int64_t row = block.rows.begin; row < block.rows.end; ++row) {
      const int64_t offset = block.image * y_.strides[kBatchAxis] +
                             row * y_.strides[kFirstSpatialAxis] +
                             block.columns.begin * y_.strides.back() + filter;
      float* const y = args.output<float>(0) + offset;
      tiles_.finish({.rows = pixels,
                     .columns = filters,
                     .c = y,
                     .c_row_stride = y_.strides.back(),
                     .bias = bias != nullptr ? bias + filter : nullptr,
                     .addend = residual != nullptr ? residual + offset : nullptr,
                     .bounds = conv_.activation.bounds()},
                    &sums[(row - block.rows.begin) * width_ * width], width);
      conv_.activation.Finish(args, {y, pixels, y_.strides.back(), filter, filters});
    }
  }

  void AddTap(const engine::LaunchArgs& args, const Block& block, int64_t tap, const float* weights,
              int64_t width, float* sums) const {
    const auto within = [](const Chunk& a, const Chunk& b) {
      return Chunk{std::max(a.begin, b.begin), std::min(a.end, b.end)};
    };
    const int64_t tap_row = tap / across_.kernel;
    const int64_t tap_column = tap % across_.kernel;
    const Chunk rows = within(block.rows, PositionsInside(down_, tap_row));
    const Chunk columns = within(block.columns, PositionsInside(across_, tap_column));
    if (columns.begin >= columns.end) return;
    const float* const x =
        args.input<float>(0) + block.image * x_.strides[kBatchAxis] +
        (across_.Start(columns.begin) + tap_column * across_.dilation) * x_.strides.back();
    simd::Strip strip{.rows = columns.end - columns.begin,
                      .columns = width,
                      .a_row_stride = across_.stride * x_.strides.back(),
                      .a_column_stride = 1,
                      .b_row_stride = width,
                      .c_row_stride = width};
    for (int64_t channel = 0; channel < conv_.channels; channel += kPassChannels) {
      strip.depth = std::min(kPassChannels, conv_.channels - channel);
      strip.b = weights + channel * width;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        strip.a = x +
                  (down_.Start(row) + tap_row * down_.dilation) * x_.strides[kFirstSpatialAxis] +
                  channel;
        strip.addend = strip.c =
            sums +
            ((row - block.rows.begin) * width_ + columns.begin - block.columns.begin) * width;
        strip.upcoming_size = strip.depth * width / (rows.end - rows.begin);
        strip.upcoming = strip.b + strip.depth * width + (row - rows.begin) * strip.upcoming_size;
        tiles_.multiply(strip);
      }
    }
  }

  const simd::TileFunctions& tiles_ = simd::Tiles();
  const Convolution conv_;
  const WindowAxis down_;
  const WindowAxis across_;
  const engine::TensorDesc x_;
  const engine::TensorDesc y_;
  // A line is cut into pieces, and the lines into bands.
  const int64_t pieces_;
  const int64_t width_;
  const int64_t bands_;
  const int64_t height_;
  const int64_t panels_;
  const Partition partition_;
};

}  // namespace

double ShareOfTapsInside(const Convolution& conv) {
  double share = 1;
  for (const WindowAxis& axis : conv.window) {
    double inside = 0;
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const Chunk positions = PositionsInside(axis, tap);
      inside += static_cast<double>(positions.end - positions.begin);
    }
    share *= inside / static_cast<double>(axis.kernel) / static_cast<double>(axis.output);
  }
  return share;
}

engine::KernelOr PrepareShiftedConv(engine::PrepareContext& context, int threads,
                                    const Convolution& conv) {
  BRAID_RETURN_IF_ERROR(SettleLayouts(context));
  const int64_t depth = context.input(1).size() / conv.filters;
  BRAID_RETURN_IF_ERROR(
      PackPanels(context, simd::Tiles(),
                 {.rows = depth, .columns = conv.filters, .taps = depth / conv.channels}));
  return std::make_unique<ShiftedConv>(context, conv, threads);
}

}  // namespace braid::cpu
