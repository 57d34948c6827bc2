#include "kernels/cpu/conv/depthwise.h"

#include <algorithm>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {

bool DepthwiseLines::Suits(const Convolution& conv) {
  return conv.channels == 1 && conv.filters == 1 && conv.groups > 1 && conv.window.size() <= 2;
}

absl::Status DepthwiseLines::Pack(engine::PrepareContext& context, int input) {
  const simd::TileFunctions& tiles = simd::Tiles();
  const int64_t channels = context.input(input).shape[0];
  const int64_t taps = context.input(input).size() / channels;
  const auto pack = [=, &tiles, weights = context.constant(input)](std::byte* packed) {
    for (int64_t first = 0; first < channels; first += tiles.lanes) {
      tiles.pack(weights.values<float>().data() + first * taps, taps,
                 std::min(tiles.lanes, channels - first), 1, taps,
                 reinterpret_cast<float*>(packed) + first * taps);
    }
    return absl::OkStatus();
  };
  return context.PackConstant(
      input, absl::StrCat("depthwise ", channels, "x", taps, " by ", tiles.lanes),
      portable::RoundUp(channels, tiles.lanes) * taps * sizeof(float), pack);
}

DepthwiseLines::DepthwiseLines(const Convolution& conv, int64_t row_stride, int64_t column_stride,
                               const simd::Bounds& bounds, int64_t ring_rows)
    : down_(conv.window.size() == 2 ? conv.window.front() : WindowAxis()),
      across_(conv.window.back()),
      row_stride_(row_stride),
      ring_rows_(ring_rows),
      lanes_(simd::Tiles().lanes),
      convolve_(simd::FindDepthwise(across_.kernel, across_.stride, across_.dilation)),
      line_{.channels = conv.groups,
            .row_stride = down_.dilation * row_stride_,
            .column_stride = column_stride,
            .kernel = across_.kernel,
            .stride = across_.stride,
            .dilation = across_.dilation,
            .taps = down_.kernel * across_.kernel,
            .bounds = bounds} {
  if (ring_rows > 0) line_.ring = ring_rows * row_stride;
}

double DepthwiseLines::PixelNs() const {
  return static_cast<double>(std::max(line_.channels, lanes_)) *
         (0.1 + static_cast<double>(line_.taps) / kMultiplyAddsPerNs);
}

void DepthwiseLines::Run(const Operands& operands, int64_t row, int64_t column, int64_t pixels,
                         float* y, int64_t y_stride, const float* residual) const {
  const WindowAxis::Taps rows = down_.Inside(row);
  simd::DepthwiseLine line = line_;
  line.pixels = pixels;
  line.x = operands.x;
  line.first_row = (ring_rows_ > 0 ? rows.position % ring_rows_ : rows.position) * row_stride_;
  line.columns = std::min(across_.input, operands.end_column) - operands.first_column;
  line.rows = rows.count;
  line.start = across_.Start(column) - operands.first_column;
  line.weights = operands.weights + rows.first * across_.kernel * lanes_;
  line.y = y;
  line.y_stride = y_stride;
  line.bias = operands.bias;
  line.residual = residual;
  convolve_(line);
}

engine::KernelOr PrepareDepthwiseConv(engine::PrepareContext& context, int threads,
                                      const Convolution& conv) {
  BRAID_RETURN_IF_ERROR(SettleLayouts(context));
  BRAID_RETURN_IF_ERROR(DepthwiseLines::Pack(context, 1));
  const engine::TensorDesc& y = context.output(0);
  const engine::Shape& strides = context.input(0).strides;
  const DepthwiseLines lines(conv, strides[kFirstSpatialAxis], strides.back(),
                             conv.activation.bounds());
  // A piece of a line is still in the cache for its activation.
  constexpr int64_t kPiece = 8 * simd::kDepthwisePixels;
  const int64_t width = lines.across().output;
  const int64_t pieces = portable::CeilDiv(width, kPiece);
  const Partition partition(conv.images * lines.down().output * pieces,
                            static_cast<double>(std::min(width, kPiece)) *
                                (lines.PixelNs() + conv.groups * conv.activation.element_ns()),
                            threads);
  return MakeKernel(
      [=, activation = conv.activation, channels = conv.groups,
       x_image = context.input(0).strides[kBatchAxis], y_image = y.strides[kBatchAxis],
       y_row = y.strides[kFirstSpatialAxis],
       y_column = y.strides.back()](engine::Context& device, const engine::LaunchArgs& args) {
        partition.Run(device, [&](const Chunk& chunk) {
          const auto* const residual = args.input<float>(kResidualInput);
          for (int64_t task = chunk.begin; task < chunk.end; ++task) {
            const int64_t column = task % pieces * kPiece;
            const int64_t row = task / pieces % lines.down().output;
            const int64_t image = task / pieces / lines.down().output;
            const int64_t offset = image * y_image + row * y_row + column * y_column;
            const int64_t pixels = std::min(kPiece, width - column);
            float* const result = args.output<float>(0) + offset;
            lines.Run({args.input<float>(0) + image * x_image, args.input<float>(1),
                       args.input<float>(kBiasInput)},
                      row, column, pixels, result, y_column,
                      residual != nullptr ? residual + offset : nullptr);
            activation.Finish(args, {result, pixels, y_column, 0, channels});
          }
        });
      },
      conv.activation.heap_bytes());
}

}  // namespace braid::cpu
