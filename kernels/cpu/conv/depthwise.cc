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

namespace {

// A row-major image is transposed line by line into a ring, which saves a pass over it. 0 if the
// ring would not stay in the cache, or the lines are too short to transpose in whole vectors.
int64_t TransposedRingRows(const engine::TensorDesc& x, const Convolution& conv) {
  constexpr int64_t kMostFloats = 96 * 1024;
  if (!x.IsRowMajor() || conv.window.size() != 2 || conv.groups < kLineFloats ||
      x.shape.back() < kLineFloats) {
    return 0;
  }
  const WindowAxis& down = conv.window.front();
  const int64_t reach = (down.kernel - 1) * down.dilation + 1;
  return reach <= kMostFloats / conv.groups / x.shape.back() && reach <= down.output / 4 ? reach
                                                                                         : 0;
}

class DepthwiseConv final : public engine::Kernel {
 public:
  DepthwiseConv(const engine::PrepareContext& context, const Convolution& conv, int64_t ring_rows,
                int threads)
      : x_(context.input(0)),
        y_(context.output(0)),
        activation_(conv.activation),
        channels_(conv.groups),
        ring_rows_(ring_rows),
        pitch_(ring_rows > 0 ? portable::RoundUp(x_.shape.back() * channels_, kLineFloats)
                             : x_.strides[kFirstSpatialAxis]),
        lines_(conv, pitch_, ring_rows > 0 ? channels_ : x_.strides.back(), activation_.bounds(),
               ring_rows),
        pieces_(portable::CeilDiv(lines_.across().output, kPiece)),
        // Each chunk fills a ring anew.
        partition_(conv.images * lines_.down().output * pieces_,
                   static_cast<double>(std::min(lines_.across().output, kPiece)) *
                       (lines_.PixelNs() + channels_ * activation_.element_ns()),
                   threads, std::max<int64_t>(2 * ring_rows * pieces_, 1)) {}

  int64_t ScratchBytes() const { return partition_.ScratchBytes<float>(ring_rows_ * pitch_); }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      float* const ring = Partition::Scratch<float>(args, chunk.slot, ring_rows_ * pitch_);
      const auto* const residual = args.input<float>(kResidualInput);
      int64_t staged = 0;
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const int64_t column = task % pieces_ * kPiece;
        const int64_t row = task / pieces_ % lines_.down().output;
        const int64_t image = task / pieces_ / lines_.down().output;
        const float* x = args.input<float>(0) + image * x_.strides[kBatchAxis];
        if (ring_rows_ > 0) {
          staged = FillRing(x, row, row + column == 0 ? 0 : staged, ring);
          x = ring;
        }
        const int64_t offset = image * y_.strides[kBatchAxis] +
                               row * y_.strides[kFirstSpatialAxis] + column * y_.strides.back();
        const int64_t pixels = std::min(kPiece, lines_.across().output - column);
        float* const y = args.output<float>(0) + offset;
        lines_.Run({x, args.input<float>(1), args.input<float>(kBiasInput)}, row, column, pixels, y,
                   y_.strides.back(), residual != nullptr ? residual + offset : nullptr);
        activation_.Finish(args, {y, pixels, y_.strides.back(), 0, channels_});
      }
    });
    return absl::OkStatus();
  }

  int64_t held_bytes() const override { return sizeof(*this) + activation_.heap_bytes(); }

 private:
  // A piece of a line is still in the cache for its activation.
  static constexpr int64_t kPiece = 8 * simd::kDepthwisePixels;

  // Adds the lines under a row of the result, from line `next` on. Returns the next again.
  int64_t FillRing(const float* image, int64_t row, int64_t next, float* ring) const {
    const int64_t start = lines_.down().Start(row);
    const int64_t end = std::min(start + ring_rows_, lines_.down().input);
    for (next = std::max(next, start); next < end; ++next) {
      CopyPixels(x_, image + next * x_.strides[kFirstSpatialAxis], x_.shape.back(),
                 ring + next % ring_rows_ * pitch_);
    }
    return next;
  }

  const engine::TensorDesc x_;
  const engine::TensorDesc y_;
  const Activation activation_;
  const int64_t channels_;
  const int64_t ring_rows_;
  const int64_t pitch_;
  const DepthwiseLines lines_;
  const int64_t pieces_;
  const Partition partition_;
};

}  // namespace

engine::KernelOr PrepareDepthwiseConv(engine::PrepareContext& context, int threads,
                                      const Convolution& conv) {
  const int64_t ring_rows = TransposedRingRows(context.input(0), conv);
  BRAID_RETURN_IF_ERROR(SettleLayouts(context, /*reads_planes=*/ring_rows > 0));
  BRAID_RETURN_IF_ERROR(DepthwiseLines::Pack(context, 1));
  auto kernel = std::make_unique<DepthwiseConv>(context, conv, ring_rows, threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
