// FusedRotaryEmbedding on contiguous float32 rows. The generic kernel takes the rest.

#include <algorithm>

#include "kernels/cpu/element.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/generic/decoding.h"

namespace braid::cpu {

engine::KernelOr PrepareRotaryEmbedding(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const bool interleaved = node.Int("interleaved") != 0;
  const bool per_element = node.Int("per_element") != 0;
  if (context.output(0).dtype != kFloat32 || (interleaved && per_element)) {
    return PrepareGeneric(context, threads);
  }
  for (int input : {0, 1, 2}) {
    const engine::TensorDesc& desc = context.input(input);
    if (desc.shape.back() > 1 && desc.strides.back() != 1) {
      BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
    }
  }
  const generic::RotaryRows rows = generic::DescribeRotary(context);
  const generic::Rotate tables = rows.body;
  const simd::Rotation rotation{rows.pairs, interleaved, per_element ? rows.pairs : 0};
  const int64_t size = context.output(0).shape.back();
  const auto loop = rows.Over(context.output(0).shape, 1);
  const DType position_type = node.HasInput(3) ? context.input(3).dtype : kInt64;
  const Partition partition(loop.size, 5 + 0.2 * static_cast<double>(size), threads);
  return MakeKernel(
      [=, rotate = simd::Rows().rotate](engine::Context& device, const engine::LaunchArgs& args) {
        partition.Run(device, [&](const Chunk& chunk) {
          ForEach(loop, chunk.begin, chunk.end, [&](const generic::Position& at) {
            float* const y = args.output<float>(0) + at.of[0];
            const float* const x = args.input<float>(0) + at.of[1];
            int64_t row = 0;
            if (const std::byte* positions = args.input(3)) {
              row = position_type == kInt64 ? Load<int64_t>(positions, at.of[4])
                                            : Load<int32_t>(positions, at.of[4]);
            }
            if (!tables.Settle(row)) {
              args.faults.Report(engine::Fault::kIndexOutOfRange);
              std::fill_n(y, 2 * rotation.pairs, 0.0F);
            } else {
              rotate(rotation, x, args.input<float>(1) + at.of[2] + row * tables.row_strides[0],
                     args.input<float>(2) + at.of[3] + row * tables.row_strides[1], y);
            }
            if (x != y) std::copy(x + 2 * rotation.pairs, x + size, y + 2 * rotation.pairs);
          });
        });
      });
}

}  // namespace braid::cpu
