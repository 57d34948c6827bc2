// QuantizedConv with one channel and one filter in each group. A task computes a band of rows for
// a few vectors of channels.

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
using Q = engine::QuantizedOperand;

// So many pixels' sums stay in the first-level cache until they are requantized.
constexpr int64_t kSummedPixels = 64;

WindowAxis VerticalAxis(const Convolution& conv) {
  return conv.window.size() == 2 ? conv.window.front() : WindowAxis();
}

// What both kernels share: the geometry, and its tasks.
struct DepthwiseTasks {
  struct Task {
    int64_t image = 0;
    Chunk rows;
    int64_t channel = 0;
  };

  DepthwiseTasks(const Convolution& conv, const engine::TensorDesc& x, int64_t block, int threads)
      : x_type(x.dtype),
        image_stride(x.strides[kBatchAxis]),
        strip{.down = VerticalAxis(conv),
              .across = conv.window.back(),
              .row_stride = x.strides[kFirstSpatialAxis],
              .column_stride = x.strides.back()},
        channels(conv.groups),
        block(block),
        band_rows(BandRows(conv.images, threads)),
        partition(conv.images * bands * blocks,
                  100 + static_cast<double>(band_rows * strip.across.output * (4 + taps)) / 2,
                  threads) {}

  // Each band reads the rows that it shares with the next again, and all its channels should stay
  // in the second-level cache.
  int64_t BandRows(int64_t images, int threads) const {
    constexpr int64_t kFewestRows = 7;
    constexpr int64_t kMostRows = 28;
    const int64_t rows = strip.down.output;
    int64_t count = portable::CeilDiv(rows, kMostRows);
    if (images * count % threads != 0 && rows >= threads * kFewestRows) {
      count = portable::RoundUp(count, threads);
    }
    return portable::CeilDiv(rows, count);
  }

  // Calls `visit(task, strip)` for each of the chunk's, with the strip's members up to `flip`.
  void ForEach(const engine::LaunchArgs& args, const Chunk& chunk, const auto& visit) const {
    const simd::ByteFormat format = ReadByteFormat(args, Q::kAScale, x_type);
    DepthwiseStrip own = strip;
    own.zero = format.zero;
    own.flip = format.flip;
    for (int64_t index = chunk.begin; index < chunk.end; ++index) {
      const int64_t top = index / blocks % bands * band_rows;
      const Task task{index / blocks / bands,
                      {top, std::min(top + band_rows, strip.down.output)},
                      index % blocks * block};
      own.channels = std::min(block, channels - task.channel);
      own.x = args.input<uint8_t>(Q::kA) + task.image * image_stride + task.channel;
      visit(task, own);
    }
  }

  // The sums of `pixels`, from a row and a column of the result.
  simd::SumBlock Sums(const Task& task, int32_t* sums, int64_t row, int64_t column,
                      int64_t pixels) const {
    return {.sums = sums,
            .stride = block,
            .first_row = (task.image * strip.down.output + row) * strip.across.output + column,
            .rows = pixels,
            .first_column = task.channel,
            .columns = std::min(block, channels - task.channel)};
  }

  const DType x_type;
  const int64_t image_stride;
  const DepthwiseStrip strip;  // The geometry alone.
  const int64_t channels;
  const int64_t block;  // The channels of a task.
  const int64_t taps = strip.down.kernel * strip.across.kernel;
  const int64_t blocks = portable::CeilDiv(channels, block);
  const int64_t band_rows;
  const int64_t bands = portable::CeilDiv(strip.down.output, band_rows);
  // Short rows are requantized together.
  const int64_t summed_rows = std::max<int64_t>(kSummedPixels / strip.across.output, 1);
  const Partition partition;
};

// For VNNI, and signed weights with no zero point.
class DepthwiseByQuads final : public engine::Kernel {
 public:
  DepthwiseByQuads(const Convolution& conv, const engine::TensorDesc& x, const Epilogue& epilogue,
                   int threads)
      : epilogue_(epilogue), tasks_(conv, x, 4 * simd::Tiles().lanes, threads) {}

  int64_t ScratchBytes() const { return tasks_.partition.ScratchBytes<float>(slot_size_); }
  int64_t held_bytes() const override { return sizeof(*this); }

  // Each channel's sum, and then the quads of each block of channels.
  absl::Status PackWeights(engine::PrepareContext& context) const {
    const int64_t width = tasks_.strip.across.kernel;
    const int64_t bytes = 4 * tasks_.blocks * tasks_.block * (1 + quads_);
    const auto pack = [&, w = context.constant(Q::kB)](std::byte* packed) {
      std::memset(packed, 0, bytes);
      auto* const sums = reinterpret_cast<int32_t*>(packed);
      const auto* from = static_cast<const int8_t*>(w.data());
      for (int64_t channel = 0; channel < tasks_.channels; ++channel) {
        const int64_t lane = channel % tasks_.block;
        auto* const own = reinterpret_cast<int8_t*>(sums + WeightsStart(channel - lane) + lane);
        for (int64_t row = 0; row < tasks_.strip.down.kernel; ++row) {
          for (int64_t tap = 0; tap < width; ++tap, ++from) {
            own[4 * (row / 4 * width + tap) * tasks_.block + row % 4] = *from;
            sums[channel] += *from;
          }
        }
      }
      return absl::OkStatus();
    };
    return context.PackConstant(Q::kB, absl::StrCat("quads of taps by ", tasks_.block), bytes,
                                pack);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    simd::Requantization how = epilogue_.ForLaunch(args);
    how.column_sums = args.input<int32_t>(Q::kB);
    how.a_zero = ReadByteFormat(args, Q::kAScale, tasks_.x_type).zero;
    const int64_t width = tasks_.strip.across.output;
    tasks_.partition.Run(context, [&](const Chunk& chunk) {
      float* const staged = Partition::Scratch<float>(args, chunk.slot, slot_size_);
      auto* const sums = reinterpret_cast<int32_t*>(staged + staged_size_);
      tasks_.ForEach(
          args, chunk, [&](const DepthwiseTasks::Task& task, const DepthwiseStrip& image) {
            const float* const weights = args.input<float>(Q::kB) + WeightsStart(task.channel);
            for (int64_t row = task.rows.begin; row < task.rows.end; row += tasks_.summed_rows) {
              const int64_t rows = std::min(tasks_.summed_rows, task.rows.end - row);
              for (int64_t column = 0; column < width; column += kSummedPixels) {
                const int64_t pixels = std::min(kSummedPixels, width - column);
                for (int64_t i = 0; i < rows; ++i) {
                  integers_.convolve_quads({&image, row + i, column, pixels, weights, staged},
                                           sums + i * width * tasks_.block);
                }
                bytes_.requantize(how, tasks_.Sums(task, sums, row, column, rows * pixels));
              }
            }
          });
    });
    return absl::OkStatus();
  }

 private:
  int64_t WeightsStart(int64_t channel) const {
    return tasks_.blocks * tasks_.block + channel * quads_;
  }

  int64_t StagedPixels() const {
    WindowAxis piece = tasks_.strip.across;
    piece.output = std::min(piece.output, kSummedPixels);
    return DepthwiseStrip::StagedPixels(piece);
  }

  const simd::IntegerFunctions& integers_ = simd::Integers();
  const simd::ByteFunctions& bytes_ = simd::Bytes();
  const Epilogue epilogue_;
  const DepthwiseTasks tasks_;
  const int64_t groups_ = simd::DepthwiseQuads::Groups(tasks_.strip.down);
  const int64_t quads_ = groups_ * tasks_.strip.across.kernel;  // Of a channel.
  // A slot's scratch: the staged quads, and the sums.
  const int64_t staged_size_ = groups_ * StagedPixels() * tasks_.block;
  const int64_t slot_size_ =
      staged_size_ + (kSummedPixels + DepthwiseStrip::kPixels) * tasks_.block;
};

class DepthwiseInFloats final : public engine::Kernel {
 public:
  DepthwiseInFloats(const Convolution& conv, const engine::TensorDesc& x, const Epilogue& epilogue,
                    int threads)
      : epilogue_(epilogue), tasks_(conv, x, 2 * simd::Tiles().lanes, threads) {}

  int64_t ScratchBytes() const { return tasks_.partition.ScratchBytes<float>(slot_size_); }
  int64_t held_bytes() const override { return sizeof(*this); }

  // The packed weights are signed, and have a row of channels for each tap.
  absl::Status PackWeights(engine::PrepareContext& context) const {
    const int64_t stride = tasks_.blocks * tasks_.block;
    const auto pack = [&, w = context.constant(Q::kB)](std::byte* packed) {
      std::memset(packed, 0, tasks_.taps * stride);
      const auto* from = static_cast<const std::byte*>(w.data());
      const auto flip = static_cast<std::byte>(w.dtype() == kUInt8 ? 128 : 0);
      for (int64_t channel = 0; channel < tasks_.channels; ++channel) {
        for (int64_t tap = 0; tap < tasks_.taps; ++tap)
          packed[tap * stride + channel] = *from++ ^ flip;
      }
      return absl::OkStatus();
    };
    return context.PackConstant(Q::kB, absl::StrCat("taps by ", tasks_.block), tasks_.taps * stride,
                                pack);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    simd::Requantization how = epilogue_.ForLaunch(args);
    // The sums are made without the zero points.
    const simd::ByColumn<uint8_t> zeros = std::exchange(how.b_zero, {});
    const bool is_unsigned = std::exchange(how.b_was_unsigned, false);
    tasks_.partition.Run(context, [&](const Chunk& chunk) {
      float* const weights = Partition::Scratch<float>(args, chunk.slot, slot_size_);
      tasks_.ForEach(args, chunk, [&](const DepthwiseTasks::Task& task, DepthwiseStrip& strip) {
        strip.weights = weights;
        strip.staged = weights + tasks_.taps * tasks_.block;
        std::array<float, simd::kMostPanelWidth> own_zeros = {};
        for (int64_t i = 0; epilogue_.has_b_zero() && i < strip.channels; ++i) {
          const int zero =
              zeros.data != nullptr ? zeros.data[zeros.is_list ? task.channel + i : 0] : 0;
          own_zeros[i] = static_cast<float>((is_unsigned ? zero : zero ^ 128) - 128);
        }
        integers_.center_taps(args.input<int8_t>(Q::kB) + task.channel,
                              tasks_.blocks * tasks_.block, tasks_.taps, own_zeros.data(), weights);
        RunBand(how, strip, task);
      });
    });
    return absl::OkStatus();
  }

 private:
  void RunBand(const simd::Requantization& how, DepthwiseStrip& strip,
               const DepthwiseTasks::Task& task) const {
    std::ranges::fill(strip.staged_rows, -1);
    auto* const sums = reinterpret_cast<int32_t*>(strip.staged + staged_size_);
    const int64_t width = strip.across.output;
    for (int64_t row = task.rows.begin; row < task.rows.end; row += tasks_.summed_rows) {
      const int64_t rows = std::min(tasks_.summed_rows, task.rows.end - row);
      for (int64_t i = 0; i < rows; ++i) {
        integers_.convolve_depthwise(strip, row + i, sums + i * width * tasks_.block);
      }
      bytes_.requantize(how, tasks_.Sums(task, sums, row, 0, rows * width));
    }
  }

  const simd::IntegerFunctions& integers_ = simd::Integers();
  const simd::ByteFunctions& bytes_ = simd::Bytes();
  const Epilogue epilogue_;
  const DepthwiseTasks tasks_;
  // A slot's scratch: the weights, the staged rows, and the sums.
  const int64_t staged_size_ =
      tasks_.strip.down.kernel * DepthwiseStrip::StagedPixels(tasks_.strip.across) * tasks_.block;
  const int64_t slot_size_ =
      staged_size_ + (tasks_.taps + std::max(kSummedPixels, tasks_.strip.across.output) +
                      DepthwiseStrip::kPixels) *
                         tasks_.block;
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
  const auto prepare = [&](auto kernel) -> engine::KernelOr {
    BRAID_RETURN_IF_ERROR(kernel->PackWeights(context));
    context.SetScratchBytes(kernel->ScratchBytes());
    return kernel;
  };
  if (simd::Integers().convolve_quads != nullptr && !epilogue.has_b_zero()) {
    return prepare(std::make_unique<DepthwiseByQuads>(conv, context.input(0), epilogue, threads));
  }
  return prepare(std::make_unique<DepthwiseInFloats>(conv, context.input(0), epilogue, threads));
}

}  // namespace braid::cpu
