// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, with one scale for a whole tensor,
// and ByteLookup.

#include <algorithm>
#include <cmath>

#include "engine/ops/per_tensor.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/quantized/dynamic_quantizer.h"
#include "kernels/cpu/quantized/families.h"

namespace braid::cpu {
namespace {

Partition CutElements(int64_t count, int threads) {
  return {count, 0.15, threads, 4 * kLineFloats};
}

// The result is laid out like the input, so both are one row.
absl::StatusOr<Partition> ShareElements(engine::PrepareContext& context, int threads) {
  const engine::TensorDesc& x = context.input(0);
  const engine::Shape order = x.DenseOrder().value_or(engine::RowMajorOrder(x.rank()));
  BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, order));
  context.SetOutputOrder(0, order);
  return CutElements(context.input(0).size(), threads);
}

void QuantizeAll(const simd::ByteFunctions& bytes, const Partition& partition,
                 engine::Context& device, const float* x, const simd::ByteFormat& format,
                 uint8_t* y) {
  partition.Run(device, [&](const Chunk& chunk) {
    bytes.quantize(x + chunk.begin, chunk.end - chunk.begin, format, y + chunk.begin);
  });
}

simd::Interval Hull(const simd::Interval& a, const simd::Interval& b) {
  return std::isnan(b.low) ? b : simd::Interval{std::min(a.low, b.low), std::max(a.high, b.high)};
}

}  // namespace

bool SupportsQuantize(const engine::Graph& graph, const engine::Node& node) {
  return engine::PerTensor::Of(graph, node).has_value();
}

engine::KernelOr PrepareQuantize(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const Partition partition, ShareElements(context, threads));
  const simd::ByteFunctions& bytes = simd::Bytes();
  if (const DType type = context.output(0).dtype; type != kFloat32) {
    return MakeKernel([=, &bytes](engine::Context& device, const engine::LaunchArgs& args) {
      QuantizeAll(bytes, partition, device, args.input<float>(0), ReadByteFormat(args, 1, type),
                  args.output<uint8_t>(0));
    });
  }
  const DType type = context.input(0).dtype;
  return MakeKernel([=, &bytes](engine::Context& device, const engine::LaunchArgs& args) {
    const simd::ByteFormat format = ReadByteFormat(args, 1, type);
    partition.Run(device, [&](const Chunk& chunk) {
      bytes.dequantize(args.input<uint8_t>(0) + chunk.begin, chunk.end - chunk.begin, format,
                       args.output<float>(0) + chunk.begin);
    });
  });
}

engine::KernelOr PrepareByteLookup(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const Partition partition, ShareElements(context, threads));
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(1));
  context.AllowInPlace(0);
  return MakeKernel(
      [partition, &bytes = simd::Bytes()](engine::Context& device, const engine::LaunchArgs& args) {
        partition.Run(device, [&](const Chunk& chunk) {
          bytes.look_up(args.input<uint8_t>(0) + chunk.begin, chunk.end - chunk.begin,
                        args.input<uint8_t>(1), args.output<uint8_t>(0) + chunk.begin);
        });
      });
}

DynamicQuantizer::DynamicQuantizer(int64_t count, int threads)
    : elements_(CutElements(count, threads)) {}

simd::ByteFormat DynamicQuantizer::Measure(engine::Context& device, const engine::LaunchArgs& args,
                                           const float* x) const {
  const auto of_slot = [&](int slot) -> simd::Interval& {
    return *Partition::Scratch<simd::Interval>(args, slot, 1);
  };
  for (int slot = 0; slot < elements_.slots(); ++slot) of_slot(slot) = {};
  elements_.Run(device, [&](const Chunk& chunk) {
    of_slot(chunk.slot) =
        Hull(of_slot(chunk.slot), bytes_.measure(x + chunk.begin, chunk.end - chunk.begin));
  });
  simd::Interval all;
  for (int slot = 0; slot < elements_.slots(); ++slot) all = Hull(all, of_slot(slot));
  const float scale = all.high == all.low ? 1 : (all.high - all.low) / 255;
  const float steps = std::nearbyint(-all.low / scale);
  return {scale, steps > 0 ? static_cast<int>(std::min(steps, 255.0F)) : 0};
}

void DynamicQuantizer::Quantize(engine::Context& device, const float* x,
                                const simd::ByteFormat& format, uint8_t* y) const {
  QuantizeAll(bytes_, elements_, device, x, format, y);
}

engine::KernelOr PrepareDynamicQuantize(engine::PrepareContext& context, int threads) {
  BRAID_RETURN_IF_ERROR(ShareElements(context, threads).status());
  const DynamicQuantizer quantizer(context.input(0).size(), threads);
  context.SetScratchBytes(quantizer.scratch_bytes());
  return MakeKernel([quantizer](engine::Context& device, const engine::LaunchArgs& args) {
    const simd::ByteFormat format = quantizer.Measure(device, args, args.input<float>(0));
    if (auto* const scale = args.output<float>(1)) *scale = format.scale;
    if (auto* const zero = args.output<uint8_t>(2)) *zero = static_cast<uint8_t>(format.zero);
    quantizer.Quantize(device, args.input<float>(0), format, args.output<uint8_t>(0));
  });
}

}  // namespace braid::cpu
