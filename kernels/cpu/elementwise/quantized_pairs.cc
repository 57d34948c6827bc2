#include "kernels/cpu/elementwise/quantized_pairs.h"

#include <algorithm>
#include <array>
#include <optional>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/byte_sums.h"

namespace braid::cpu {
namespace {

// Of a step that converts by a constant scale and zero point.
std::optional<simd::ByteFormat> ConstantFormat(const engine::PrepareContext& context,
                                               const engine::ChainStep& step, DType bytes) {
  std::array<const void*, 2> numbers = {};
  for (size_t i = 1; i < step.operands.size(); ++i) {
    if (step.operands[i] >= std::ssize(context.node().inputs)) return std::nullopt;
    const Tensor number = context.constant(step.operands[i]);
    if (!number.has_value() || number.data() == nullptr) return std::nullopt;
    numbers[i - 1] = number.data();
  }
  return simd::ByteFormat::Of(static_cast<const float*>(numbers[0]),
                              static_cast<const uint8_t*>(numbers[1]), bytes == kInt8 ? 128 : 0);
}

}  // namespace

std::unique_ptr<engine::Kernel> PrepareQuantizedPairs(engine::PrepareContext& context, int threads,
                                                      std::span<const engine::ChainStep> steps) {
  const int inputs = static_cast<int>(context.node().inputs.size());
  if (steps.size() != 4 || steps[0].op != "DequantizeLinear" || steps[1].op != "DequantizeLinear" ||
      (steps[2].op != "Add" && steps[2].op != "Mul") || steps[3].op != "QuantizeLinear" ||
      !std::ranges::is_permutation(steps[2].operands, std::array{inputs, inputs + 1}) ||
      steps[3].operands[0] != inputs + 2) {
    return nullptr;
  }
  const int a = steps[0].operands[0];
  const int b = steps[1].operands[0];
  const engine::TensorDesc& x = context.input(a);
  const engine::TensorDesc& y = context.output(0);
  const std::optional<engine::Shape> order = x.DenseOrder();
  const auto a_format = ConstantFormat(context, steps[0], x.dtype);
  const auto b_format = ConstantFormat(context, steps[1], context.input(b).dtype);
  const auto y_format = ConstantFormat(context, steps[3], y.dtype);
  const bool multiplies = steps[2].op == "Mul";
  if (!order || x.shape != y.shape || context.input(b).shape != x.shape ||
      context.input(b).strides != x.strides || !a_format || !b_format || !y_format ||
      !simd::BytePairs::Suit(a_format->scale, b_format->scale, y_format->scale, multiplies)) {
    return nullptr;
  }
  context.SetOutputOrder(0, *order);
  context.AllowInPlace(a);
  context.AllowInPlace(b);
  const auto combine = multiplies ? simd::ByteSums().multiply_pairs : simd::ByteSums().add_pairs;
  const Partition partition(y.size(), 0.15, threads, 4 * kLineFloats);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      combine({args.input<uint8_t>(a) + chunk.begin, args.input<uint8_t>(b) + chunk.begin,
               args.output<uint8_t>(0) + chunk.begin, chunk.end - chunk.begin, *a_format, *b_format,
               *y_format});
    });
  });
}

}  // namespace braid::cpu
