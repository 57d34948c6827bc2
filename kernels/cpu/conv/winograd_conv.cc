// 3x3 convolution by Winograd's F(2x2, 3x3). A task takes a block of tiles through one panel of
// filters. Each thread transforms the inputs of its own blocks, so all that it writes but the
// result stays in its own cache, and a step needs only one parallel loop.

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/cpu/simd/winograd.h"

namespace braid::cpu {
namespace {

using portable::CeilDiv;
using portable::RoundUp;
using simd::kInputEdge;
using simd::kOutputEdge;
using simd::kPositions;
using simd::kTaps;

// Narrower layers spend what they save on the transforms.
constexpr int64_t kFewestChannels = 16;
// With fewer tiles the time goes to reading the weights, of which there are 16 for every 9.
constexpr int64_t kFewestTiles = 16;
// Every block reads all the weights. While those fit in the second-level cache, small blocks keep
// everything else there too.
constexpr int64_t kCachedWeights = 96 * 1024;
constexpr int64_t kSmallBlock = 3 * simd::kTileRows;
constexpr int64_t kLargeBlock = 10 * simd::kTileRows;

int64_t TilesAlong(const WindowAxis& axis) { return CeilDiv(axis.output, kOutputEdge); }

int64_t TileCount(const Convolution& conv) {
  return conv.images * TilesAlong(conv.window[0]) * TilesAlong(conv.window[1]);
}

// For each panel of filters and each position, a dense matrix of channels by filters. After them
// all, one more for each panel has the taps' signs. The first may follow again, in pairs.
void PackWeights(const float* weights, int64_t channels, int64_t filters,
                 const simd::TileFunctions& products, const simd::WinogradFunctions& transforms,
                 float* packed) {
  std::vector<float> taps(channels * kTaps * products.panel_width);
  float* const signs = packed + kPositions * channels * RoundUp(filters, products.lanes);
  for (int64_t first = 0; first < filters; first += products.panel_width) {
    const int64_t count = std::min(products.panel_width, filters - first);
    const int64_t width = RoundUp(count, products.lanes);
    products.pack(weights + first * channels * kTaps, channels * kTaps, count, 1, channels * kTaps,
                  taps.data());
    for (int64_t channel = 0; channel < channels; ++channel) {
      transforms.transform_weights(&taps[channel * kTaps * width], width,
                                   packed + first * channels * kPositions + channel * width,
                                   channels * width, signs + first * channels + channel * width);
    }
  }
}

class WinogradConv final : public engine::Kernel {
 public:
  WinogradConv(const Convolution& conv, engine::PrepareContext& context, int threads)
      : conv_(conv),
        x_(context.input(0)),
        y_(context.output(0)),
        panel_width_(std::min(products_.panel_width, RoundUp(conv.filters, products_.lanes))),
        panels_(CeilDiv(conv.filters, panel_width_)),
        tiles_(TileCount(conv)),
        blocks_(BlockCount(context, threads)),
        block_tiles_(CeilDiv(tiles_, blocks_)),
        padded_channels_(RoundUp(conv.channels, kLineFloats)),
        // The extra line keeps the positions out of one another's cache sets.
        inputs_stride_(block_tiles_ * padded_channels_ + kLineFloats),
        sums_stride_(block_tiles_ * RoundUp(panel_width_, kLineFloats) + kLineFloats),
        slot_size_(padded_channels_ + kPositions * (inputs_stride_ + sums_stride_)),
        partition_(blocks_ * panels_,
                   kPositions * block_tiles_ * conv.channels * panel_width_ / kMultiplyAddsPerNs,
                   threads) {}

  int64_t ScratchBytes() const { return partition_.ScratchBytes<float>(slot_size_); }
  bool pairs() const { return pairs_; }
  int64_t PairsStart() const { return PackedSize() / kPositions * (kPositions + 1); }
  int64_t PackedBytes() const {
    return (PairsStart() + (pairs_ ? PackedSize() / 2 : 0)) * sizeof(float);
  }
  // Of the positions alone.
  int64_t PackedSize() const {
    return kPositions * conv_.channels * RoundUp(conv_.filters, products_.lanes);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      float* zeros = Partition::Scratch<float>(args, chunk.slot, slot_size_);
      float* inputs = zeros + padded_channels_;
      float* sums = inputs + kPositions * inputs_stride_;
      std::fill_n(zeros, padded_channels_, 0.0F);
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const int64_t block = task / panels_;
        const int64_t filter = task % panels_ * panel_width_;
        const Chunk tiles{tiles_ * block / blocks_, tiles_ * (block + 1) / blocks_};
        if (task == chunk.begin || filter == 0) TransformInputs(args, tiles, zeros, inputs);
        Multiply(args, tiles, filter, inputs, sums);
        TransformOutputs(args, tiles, filter, sums, zeros);
        const int64_t end = std::min(filter + panel_width_, conv_.filters);
        if (conv_.activation.has_pass() && (end == conv_.filters || task + 1 == chunk.end)) {
          Activate(args, tiles, std::max<int64_t>(chunk.begin - block * panels_, 0) * panel_width_,
                   end);
        }
      }
    });
    return absl::OkStatus();
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  int64_t BlockCount(engine::PrepareContext& context, int threads) const {
    int64_t blocks = CeilDiv(tiles_, PackedSize() <= kCachedWeights ? kSmallBlock : kLargeBlock);
    while (!SharesEvenly(blocks * panels_, threads) && tiles_ / (blocks + 1) >= simd::kTileRows) {
      ++blocks;
    }
    return CeilDiv(tiles_, context.Choose({.name = "tiles",
                                           .preferred = CeilDiv(tiles_, blocks),
                                           .least = 1,
                                           .most = std::min(tiles_, 2 * kLargeBlock),
                                           .extent = tiles_}));
  }

  // Calls `visit(index in the block, image, row, column)` with each tile's first output pixel.
  template <class Visitor>
  void ForEachTile(const Chunk& tiles, Visitor visit) const {
    const int64_t down = TilesAlong(conv_.window[0]);
    const int64_t across = TilesAlong(conv_.window[1]);
    for (int64_t tile = tiles.begin; tile < tiles.end;) {
      const int64_t line = tile / across;
      const int64_t image = line / down;
      const int64_t row = line % down;
      for (int64_t column = tile % across; column < across && tile < tiles.end; ++column, ++tile) {
        visit(tile - tiles.begin, image, row * kOutputEdge, column * kOutputEdge);
      }
    }
  }

  // Finds the pixels under a tile, given its first output pixel.
  auto TileFinder(const engine::LaunchArgs& args, const float* zeros) const {
    return [zeros, down = conv_.window[0], across = conv_.window[1],
            image_stride = x_.strides[kBatchAxis], row_stride = x_.strides[kFirstSpatialAxis],
            column_stride = x_.strides[kFirstSpatialAxis + 1],
            x = args.input<float>(0)](int64_t image, int64_t top, int64_t left) {
      simd::InputTile tile;
#pragma GCC unroll 16
      for (int position = 0; position < kPositions; ++position) {
        const int64_t row = top + position / kInputEdge - down.pad_before;
        const int64_t column = left + position % kInputEdge - across.pad_before;
        const bool inside = row >= 0 && row < down.input && column >= 0 && column < across.input;
        tile[position] =
            inside ? x + image * image_stride + row * row_stride + column * column_stride : zeros;
      }
      return tile;
    };
  }

  void TransformInputs(const engine::LaunchArgs& args, const Chunk& tiles, const float* zeros,
                       float* inputs) const {
    const auto find_tile = TileFinder(args, zeros);
    ForEachTile(tiles, [&](int64_t index, int64_t image, int64_t top, int64_t left) {
      transforms_.transform_input(find_tile(image, top, left), conv_.channels,
                                  inputs + index * padded_channels_, inputs_stride_);
    });
    for (int position = 0; pairs_ && position < kPositions; ++position) {
      float* const own = inputs + position * inputs_stride_;
      products_.pair_columns(own, (tiles.end - tiles.begin) * padded_channels_, own);
    }
  }

  void Multiply(const engine::LaunchArgs& args, const Chunk& tiles, int64_t filter,
                const float* inputs, float* sums) const {
    const int64_t width = RoundUp(std::min(panel_width_, conv_.filters - filter), products_.lanes);
    const int64_t per_element = pairs_ ? 2 : 1;
    const int64_t depth = conv_.channels / per_element;
    const int64_t matrix_size = depth * width;
    const float* const weights = args.input<float>(1) + (pairs_ ? PairsStart() : 0);
    const float* const end = weights + PackedSize() / per_element;
    simd::Strip strip{.rows = tiles.end - tiles.begin,
                      .columns = width,
                      .depth = depth,
                      .a_row_stride = padded_channels_ / per_element,
                      .a_column_stride = 1,
                      .b = weights + filter * depth * kPositions,
                      .b_row_stride = width,
                      .c_row_stride = panel_width_};
    for (int position = 0; position < kPositions; ++position, strip.b += matrix_size) {
      strip.a = inputs + position * inputs_stride_;
      strip.c = sums + position * sums_stride_;
      strip.upcoming = strip.b + matrix_size;
      strip.upcoming_size = std::min<int64_t>(matrix_size, end - strip.upcoming);
      (pairs_ ? products_.multiply_pairs : products_.multiply)(strip);
    }
  }

  void TransformOutputs(const engine::LaunchArgs& args, const Chunk& tiles, int64_t filter,
                        const float* sums, const float* zeros) const {
    const int64_t filters = std::min(panel_width_, conv_.filters - filter);
    const int64_t height = conv_.window[0].output;
    const int64_t width = conv_.window[1].output;
    const auto* residual = args.input<float>(kResidualInput);
    simd::OutputTile tile{.bounds = conv_.activation.bounds()};
    if (const auto* bias = args.input<float>(kBiasInput)) tile.bias = bias + filter;
    ForEachTile(tiles, [&](int64_t index, int64_t image, int64_t top, int64_t left) {
      for (int pixel = 0; pixel < kOutputEdge * kOutputEdge; ++pixel) {
        const int64_t row = top + pixel / kOutputEdge;
        const int64_t column = left + pixel % kOutputEdge;
        const int64_t offset = PixelOffset(image, row, column) + filter;
        const bool inside = row < height && column < width;
        tile.y[pixel] = inside ? args.output<float>(0) + offset : nullptr;
        tile.residual[pixel] = inside && residual != nullptr ? residual + offset : nullptr;
      }
      const int64_t finite =
          transforms_.transform_output(sums + index * panel_width_, sums_stride_, filters, tile);
      if (finite == filters) return;
      const float* packed = args.input<float>(1);
      const simd::WinogradPanel panel{.weights = packed + filter * conv_.channels * kPositions,
                                      .signs = packed + PackedSize() + filter * conv_.channels,
                                      .channels = conv_.channels,
                                      .width = RoundUp(filters, products_.lanes)};
      transforms_.convolve_directly(TileFinder(args, zeros)(image, top, left), panel, finite,
                                    filters, tile);
    });
  }

  // For the filters from `begin` up to `end`, a line of pixels at a time.
  void Activate(const engine::LaunchArgs& args, const Chunk& tiles, int64_t begin,
                int64_t end) const {
    ForEachTile(tiles, [&](int64_t index, int64_t image, int64_t top, int64_t left) {
      if (index > 0 && left > 0) return;
      const int64_t pixels =
          std::min((tiles.end - tiles.begin - index) * kOutputEdge, conv_.window[1].output - left);
      for (int64_t row = top; row < std::min(top + kOutputEdge, conv_.window[0].output); ++row) {
        conv_.activation.Apply(args, {args.output<float>(0) + PixelOffset(image, row, left) + begin,
                                      pixels, y_.strides.back(), begin, end - begin});
      }
    });
  }

  int64_t PixelOffset(int64_t image, int64_t row, int64_t column) const {
    return image * y_.strides[kBatchAxis] + row * y_.strides[kFirstSpatialAxis] +
           column * y_.strides.back();
  }

  const simd::TileFunctions& products_ = simd::Tiles();
  const simd::WinogradFunctions& transforms_ = simd::Winograd();
  const Convolution conv_;
  const bool pairs_ =
      conv_.channels % 2 == 0 && MultipliesPairs(conv_.operand_type, conv_.channels);
  const engine::TensorDesc x_;
  const engine::TensorDesc y_;
  const int64_t panel_width_;
  const int64_t panels_;
  const int64_t tiles_;
  const int64_t blocks_;
  const int64_t block_tiles_;
  // A slot's scratch: a pixel of zeros, then the transformed inputs and the sums of each position.
  const int64_t padded_channels_;
  const int64_t inputs_stride_;
  const int64_t sums_stride_;
  const int64_t slot_size_;
  const Partition partition_;
};

}  // namespace

bool SuitsWinograd(const Convolution& conv) {
  const auto suits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= kOutputEdge;
  };
  return conv.window.size() == 2 && std::ranges::all_of(conv.window, suits) && conv.groups == 1 &&
         std::min(conv.channels, conv.filters) >= kFewestChannels &&
         TileCount(conv) >= kFewestTiles;
}

engine::KernelOr PrepareWinogradConv(engine::PrepareContext& context, int threads,
                                     const Convolution& conv) {
  BRAID_RETURN_IF_ERROR(SettleLayouts(context));
  auto kernel = std::make_unique<WinogradConv>(conv, context, threads);
  const simd::TileFunctions& products = simd::Tiles();
  const auto pack = [&, weights = context.constant(1)](std::byte* bytes) {
    auto* const packed = reinterpret_cast<float*>(bytes);
    PackWeights(weights.values<float>().data(), conv.channels, conv.filters, products,
                simd::Winograd(), packed);
    for (int64_t first = 0; kernel->pairs() && first < conv.filters;
         first += products.panel_width) {
      const int64_t start = first * conv.channels * kPositions;
      products.pair_rows(
          packed + start, conv.channels * kPositions,
          RoundUp(std::min(products.panel_width, conv.filters - first), products.lanes),
          packed + kernel->PairsStart() + start / 2);
    }
    return absl::OkStatus();
  };
  const std::string layout =
      absl::StrCat(kernel->pairs() ? "paired " : "", "Winograd ", conv.channels, "x", conv.filters,
                   " by ", products.panel_width);
  BRAID_RETURN_IF_ERROR(context.PackConstant(1, layout, kernel->PackedBytes(), pack));
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
