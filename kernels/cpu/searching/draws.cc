// RandomNormal and Multinomial in float32. They draw what the generic kernels do, with vectors for
// the logarithms, cosines and exponentials.

#include "kernels/cpu/simd/draws.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/searching/families.h"
#include "kernels/generic/recipe.h"

namespace braid::cpu {

engine::KernelOr PrepareRandomNormal(engine::PrepareContext& context, int threads) {
  constexpr int64_t kBlock = 256;
  if (context.output(0).dtype != kFloat32) return PrepareGeneric(context, threads);
  BRAID_ASSIGN_OR_RETURN(const auto body, generic::FirstBody<generic::DrawElement>(context));
  const simd::DrawFunctions& draws = simd::Draws();
  const Partition partition(context.output(0).size(), 8, threads, kLineFloats);
  return MakeKernel([=, &draws, types = generic::TypesOf(context)](engine::Context& device,
                                                                   const engine::LaunchArgs& args) {
    const generic::Operands operands = generic::Bind(types, args);
    const uint64_t key = generic::KeyNow(generic::ThreadIo(operands), body.key);
    partition.Run(device, [&](const Chunk& chunk) {
      double radii[kBlock];
      double turns[kBlock];
      for (int64_t first = chunk.begin; first < chunk.end; first += kBlock) {
        const int64_t count = std::min(kBlock, chunk.end - first);
        for (int64_t i = 0; i < portable::RoundUp(count, simd::kDrawLanes); ++i) {
          radii[i] = generic::Draw(key, 2 * (first + i));
          turns[i] = generic::Draw(key, 2 * (first + i) + 1);
        }
        draws.to_normal(radii, turns, count, body.scale, body.shift, args.output<float>(0) + first);
      }
    });
  });
}

engine::KernelOr PrepareMultinomial(engine::PrepareContext& context, int threads) {
  if (context.input(0).dtype != kFloat32) return PrepareGeneric(context, threads);
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  BRAID_ASSIGN_OR_RETURN(const auto body, generic::FirstBody<generic::DrawClass>(context));
  const simd::DrawFunctions& draws = simd::Draws();
  const int64_t samples = context.output(0).shape[1];
  const int64_t room = portable::RoundUp(body.classes, simd::kDrawLanes);
  const Partition partition(context.output(0).shape[0], 3.0 * body.classes + 25.0 * samples,
                            threads);
  context.SetScratchBytes(partition.ScratchBytes<double>(room));
  return MakeKernel([=, &draws, types = generic::TypesOf(context)](engine::Context& device,
                                                                   const engine::LaunchArgs& args) {
    const generic::Operands operands = generic::Bind(types, args);
    const generic::ThreadIo io(operands);
    partition.Run(device, [&](const Chunk& chunk) {
      auto* const sums = Partition::Scratch<double>(args, chunk.slot, room);
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        draws.weigh_classes(args.input<float>(0) + row * body.classes, body.classes, sums);
        std::partial_sum(sums, sums + body.classes, sums);
        for (int64_t i = 0; i < samples; ++i) body.Sample(io, row * samples + i, sums);
      }
    });
  });
}

}  // namespace braid::cpu
