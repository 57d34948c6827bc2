// QuantizedConv with one channel and one filter in each group. A task computes a band of rows for
// two vectors of channels.

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/ops/fused_operands.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/quantized/families.h"
#include "kernels/cpu/simd/integer.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

using simd::DepthwiseStrip;

WindowAxis VerticalAxis(const Convolution& conv) {
  return conv.window.size() == 2 ? conv.window.front() : WindowAxis();
}

class DepthwiseConv final : public engine::Kernel {
 public:
  DepthwiseConv(const Convolution& conv, const engine::TensorDesc& x, const Epilogue& epilogue,
                int threads)
      : epilogue_(epilogue),
        x_type_(x.dtype),
        image_stride_(x.strides[kBatchAxis]),
        strip_{.down = VerticalAxis(conv),
               .across = conv.window.back(),
               .row_stride = x.strides[kFirstSpatialAxis],
               .column_stride = x.strides.back()},
        channels_(conv.groups),
        band_rows_(BandRows(conv.images, threads)),
        partition_(conv.images * bands_ * blocks_,
                   100 + static_cast<double>(band_rows_ * strip_.across.output * (4 + taps_)) / 2,
                   threads) {}

  int64_t ScratchBytes() const { return partition_.ScratchBytes<float>(slot_size_); }
  int64_t held_bytes() const override { return sizeof(*this); }

  // The packed weights are signed, and have a row of channels for each tap.
  absl::Status PackWeights(engine::PrepareContext& context) const {
    const int64_t stride = blocks_ * block_;
    const auto pack = [&, w = context.constant(Q::kB)](std::byte* packed) {
      std::memset(packed, 0, taps_ * stride);
      const auto* from = static_cast<const std::byte*>(w.data());
      const auto flip = static_cast<std::byte>(w.dtype() == kUInt8 ? 128 : 0);
      for (int64_t channel = 0; channel < channels_; ++channel) {
        for (int64_t tap = 0; tap < taps_; ++tap) packed[tap * stride + channel] = *from++ ^ flip;
      }
      return absl::OkStatus();
    };
    return context.PackConstant(Q::kB, absl::StrCat("taps by ", block_), taps_ * stride, pack);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    simd::Requantization how = epilogue_.ForLaunch(args);
    // The sums are made without the zero points.
    const simd::ByColumn<uint8_t> zeros = std::exchange(how.b_zero, {});
    const bool is_unsigned = std::exchange(how.b_was_unsigned, false);
    const simd::ByteFormat format = ReadByteFormat(args, Q::kAScale, x_type_);
    partition_.Run(context, [&](const Chunk& chunk) {
      float* const weights = Partition::Scratch<float>(args, chunk.slot, slot_size_);
      DepthwiseStrip strip = strip_;
      strip.zero = format.zero;
      strip.flip = format.flip;
      strip.weights = weights;
      strip.staged = weights + taps_ * block_;
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const int64_t channel = task % blocks_ * block_;
        const int64_t image = task / blocks_ / bands_;
        strip.channels = std::min(block_, channels_ - channel);
        strip.x = args.input<uint8_t>(Q::kA) + image * image_stride_ + channel;
        std::array<float, simd::kMostPanelWidth> own_zeros = {};
        for (int64_t i = 0; epilogue_.has_b_zero() && i < strip.channels; ++i) {
          const int zero = zeros.data != nullptr ? zeros.data[zeros.is_list ? channel + i : 0] : 0;
          own_zeros[i] = static_cast<float>((is_unsigned ? zero : zero ^ 128) - 128);
        }
        integers_.center_taps(args.input<int8_t>(Q::kB) + channel, blocks_ * block_, taps_,
                              own_zeros.data(), weights);
        RunBand(how, strip, image, task / blocks_ % bands_ * band_rows_, channel);
      }
    });
    return absl::OkStatus();
  }

 private:
  using Q = engine::QuantizedOperand;

  // Each band stages the rows that it shares with the next again, and all its channels should stay
  // in the second-level cache.
  int64_t BandRows(int64_t images, int threads) const {
    constexpr int64_t kFewestRows = 7;
    constexpr int64_t kMostRows = 28;
    const int64_t rows = strip_.down.output;
    int64_t bands = portable::CeilDiv(rows, kMostRows);
    if (images * bands % threads != 0 && rows >= threads * kFewestRows) {
      bands = portable::RoundUp(bands, threads);
    }
    return portable::CeilDiv(rows, bands);
  }

  void RunBand(const simd::Requantization& how, DepthwiseStrip& strip, int64_t image, int64_t first,
               int64_t channel) const {
    std::ranges::fill(strip.staged_rows, -1);
    auto* const sums = reinterpret_cast<int32_t*>(strip.staged + staged_size_);
    const int64_t width = strip.across.output;
    const int64_t end = std::min(first + band_rows_, strip.down.output);
    for (int64_t row = first; row < end; row += summed_rows_) {
      const int64_t rows = std::min(summed_rows_, end - row);
      for (int64_t i = 0; i < rows; ++i) {
        integers_.convolve_depthwise(strip, row + i, sums + i * width * block_);
      }
      bytes_.requantize(how, {.sums = sums,
                              .stride = block_,
                              .first_row = (image * strip.down.output + row) * width,
                              .rows = rows * width,
                              .first_column = channel,
                              .columns = strip.channels});
    }
  }

  const simd::IntegerFunctions& integers_ = simd::Integers();
  const simd::ByteFunctions& bytes_ = simd::Bytes();
  const int64_t block_ = 2 * simd::Tiles().lanes;
  const Epilogue epilogue_;
  const DType x_type_;
  const int64_t image_stride_;
  const DepthwiseStrip strip_;  // The geometry alone.
  const int64_t channels_;
  const int64_t taps_ = strip_.down.kernel * strip_.across.kernel;
  const int64_t blocks_ = portable::CeilDiv(channels_, block_);
  const int64_t band_rows_;
  const int64_t bands_ = portable::CeilDiv(strip_.down.output, band_rows_);
  // Short rows are requantized together.
  static constexpr int64_t kSummedPixels = 64;
  const int64_t summed_rows_ = std::max<int64_t>(kSummedPixels / strip_.across.output, 1);
  // A slot's scratch: the weights, the staged rows, and the sums.
  const int64_t staged_size_ =
      strip_.down.kernel * DepthwiseStrip::StagedPixels(strip_.across) * block_;
  const int64_t slot_size_ =
      staged_size_ +
      (taps_ + std::max(kSummedPixels, strip_.across.output) + DepthwiseStrip::kPixels) * block_;
  const Partition partition_;
};

}  // namespace

bool SuitsDepthwise(const Convolution& conv) {
  constexpr int64_t kMostTaps = 256;
  const WindowAxis down = VerticalAxis(conv);
  const WindowAxis& across = conv.window.back();
  // Huge strides and pads would make a staged row of hardly anything but padding.
  return conv.window.size() <= 2 && conv.groups > 1 && conv.channels == 1 && conv.filters == 1 &&
         down.kernel <= DepthwiseStrip::kMostKernelRows &&
         down.kernel * across.kernel <= kMostTaps &&
         DepthwiseStrip::StagedPixels(across) <= 4 * across.input + kMostTaps;
}

engine::KernelOr PrepareDepthwise(engine::PrepareContext& context, int threads,
                                  const Convolution& conv, const Epilogue& epilogue) {
  auto kernel = std::make_unique<DepthwiseConv>(conv, context.input(0), epilogue, threads);
  BRAID_RETURN_IF_ERROR(kernel->PackWeights(context));
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
