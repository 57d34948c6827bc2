// DequantizeWeights. A piece of the result gets its levels, and is scaled while it is in the
// first-level cache.

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>

#include "engine/ops/fused_operands.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/quantized/families.h"

namespace braid::cpu {
namespace {

using engine::WeightsOperand;

constexpr int64_t kPiece = 4096;

// `first` is a multiple of kPerByte.
template <int kPerByte>
void LookUpLevels(const uint8_t* codes, const float* levels, int64_t first, int64_t count,
                  float* to) {
  codes += first / kPerByte;
  const int64_t whole = count / kPerByte;
#pragma GCC unroll 8
  for (int64_t i = 0; i < whole; ++i) {
    std::memcpy(to + i * kPerByte, levels + codes[i] * kPerByte, kPerByte * sizeof(float));
  }
  for (int64_t i = whole * kPerByte; i < count; ++i) {
    to[i] = levels[codes[whole] * kPerByte + i % kPerByte];
  }
}

// The flip of a ByteFormat whose steps are the levels, if they are those of an 8-bit integer.
std::optional<uint8_t> FlipOfIntegers(const Tensor& table) {
  const std::span<const float> levels = table.values<float>();
  for (const int flip : {0, 128}) {
    bool holds = levels.size() == 256;
    for (int byte = 0; holds && byte < 256; ++byte) {
      holds = levels[byte] == static_cast<float>((byte ^ flip) - flip);
    }
    if (holds) return flip;
  }
  return std::nullopt;
}

class WeightDequantizer {
 public:
  WeightDequantizer(const engine::PrepareContext& context, int threads)
      : per_byte_(context.input(WeightsOperand::kLevels).shape[1]),
        flip_(FlipOfIntegers(context.constant(WeightsOperand::kLevels))),
        partition_(context.output(0).size(), 0.3, threads, 4 * kLineFloats) {
    const engine::Shape& extents = context.output(0).shape;
    const engine::Shape& scales = context.input(WeightsOperand::kScales).shape;
    const int64_t block = context.node().Int("block_size");
    // A row of the result is then cut into runs that have one scale, or one for each element.
    is_list_ = extents[2] > 1 ? scales[2] > 1 : block == 1;
    row_ = extents[1] * extents[2];
    row_scales_ = scales[0] > 1 ? scales[1] * scales[2] : 0;
    run_ = !is_list_ ? block * extents[2] : extents[2] > 1 ? extents[2] : row_;
    runs_in_block_ = is_list_ ? block : 1;
  }

  void operator()(engine::Context& device, const engine::LaunchArgs& args) const {
    partition_.Run(device, [&](const Chunk& chunk) {
      for (int64_t first = chunk.begin; first < chunk.end; first += kPiece) {
        const int64_t end = std::min(first + kPiece, chunk.end);
        WriteLevels(args, first, end - first);
        Scale(args, first, end);
      }
    });
  }

 private:
  void WriteLevels(const engine::LaunchArgs& args, int64_t first, int64_t count) const {
    const auto* const codes = args.input<uint8_t>(WeightsOperand::kCodes);
    float* const to = args.output<float>(0) + first;
    if (flip_) return bytes_.dequantize(codes + first, count, {1, *flip_, *flip_}, to);
    const auto look_up = per_byte_ == 1   ? LookUpLevels<1>
                         : per_byte_ == 2 ? LookUpLevels<2>
                                          : LookUpLevels<4>;
    look_up(codes, args.input<float>(WeightsOperand::kLevels), first, count, to);
  }

  void Scale(const engine::LaunchArgs& args, int64_t first, int64_t end) const {
    const auto* const levels = args.input<float>(WeightsOperand::kLevels);
    const auto* const scales = args.input<float>(WeightsOperand::kScales);
    const auto* const zeros = args.input<uint8_t>(WeightsOperand::kZeros);
    int64_t row = first / row_;
    int64_t run = first % row_ / run_;
    while (first < end) {
      const int64_t start = row * row_ + run * run_;
      const int64_t count = std::min({start + run_, (row + 1) * row_, end}) - first;
      const int64_t at =
          row * row_scales_ + (is_list_ ? run / runs_in_block_ * run_ + first - start : run);
      float* const x = args.output<float>(0) + first;
      for (int64_t i = 0; is_list_ && zeros != nullptr && i < count; ++i) {
        x[i] -= levels[zeros[at + i] * per_byte_];
      }
      const float zero = !is_list_ && zeros != nullptr ? levels[zeros[at] * per_byte_] : 0;
      bytes_.rescale(x, count, zero, {scales + at, is_list_});
      first += count;
      if (++run * run_ >= row_) {
        run = 0;
        ++row;
      }
    }
  }

  const simd::ByteFunctions& bytes_ = simd::Bytes();
  int64_t per_byte_;
  std::optional<uint8_t> flip_;
  Partition partition_;
  bool is_list_ = false;
  int64_t row_ = 0;  // The elements of the last two axes, and their scales.
  int64_t row_scales_ = 0;
  int64_t run_ = 0;
  int64_t runs_in_block_ = 1;
};

}  // namespace

engine::KernelOr PrepareDequantizeWeights(engine::PrepareContext& context, int threads) {
  for (int input = 0; input < WeightsOperand::kAfter; ++input) {
    if (context.node().HasInput(input)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  }
  return MakeKernel(WeightDequantizer(context, threads));
}

}  // namespace braid::cpu
