// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, with one scale for a whole tensor,
// and ByteLookup.

#include <algorithm>
#include <cmath>

#include "engine/ops/per_tensor.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/quantized/families.h"

namespace braid::cpu {
namespace {

// The result is laid out like the input, so both are one row.
absl::StatusOr<Partition> ShareElements(engine::PrepareContext& context, int threads) {
  const engine::TensorDesc& x = context.input(0);
  const engine::Shape order = x.DenseOrder().value_or(engine::RowMajorOrder(x.rank()));
  BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, order));
  context.SetOutputOrder(0, order);
  return Partition(context.input(0).size(), 0.15, threads, 4 * kLineFloats);
}

void QuantizeAll(const simd::ByteFunctions& bytes, const Partition& partition,
                 engine::Context& device, const engine::LaunchArgs& args,
                 const simd::ByteFormat& format) {
  partition.Run(device, [&](const Chunk& chunk) {
    bytes.quantize(args.input<float>(0) + chunk.begin, chunk.end - chunk.begin, format,
                   args.output<uint8_t>(0) + chunk.begin);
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
      QuantizeAll(bytes, partition, device, args, ReadByteFormat(args, 1, type));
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

engine::KernelOr PrepareDynamicQuantize(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const Partition partition, ShareElements(context, threads));
  context.SetScratchBytes(partition.ScratchBytes<simd::Interval>(1));
  return MakeKernel(
      [partition, &bytes = simd::Bytes()](engine::Context& device, const engine::LaunchArgs& args) {
        const auto of_slot = [&](int slot) -> simd::Interval& {
          return *Partition::Scratch<simd::Interval>(args, slot, 1);
        };
        for (int slot = 0; slot < partition.slots(); ++slot) of_slot(slot) = {};
        partition.Run(device, [&](const Chunk& chunk) {
          of_slot(chunk.slot) =
              Hull(of_slot(chunk.slot),
                   bytes.measure(args.input<float>(0) + chunk.begin, chunk.end - chunk.begin));
        });
        simd::Interval all;
        for (int slot = 0; slot < partition.slots(); ++slot) all = Hull(all, of_slot(slot));
        const float scale = all.high == all.low ? 1 : (all.high - all.low) / 255;
        const float steps = std::nearbyint(-all.low / scale);
        const int zero = steps > 0 ? static_cast<int>(std::min(steps, 255.0F)) : 0;
        if (auto* const output = args.output<float>(1)) *output = scale;
        if (auto* const output = args.output<uint8_t>(2)) *output = static_cast<uint8_t>(zero);
        QuantizeAll(bytes, partition, device, args, {scale, zero});
      });
}

}  // namespace braid::cpu
