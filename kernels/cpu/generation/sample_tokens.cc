#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include "engine/ops/generation.h"
#include "kernels/cpu/generation/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/extremes.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/portable/generation.h"

namespace braid::cpu {
namespace {

// The least weight that top-k and top-p keep. `spare` has room for all of them.
float LeastKept(std::span<const float> weights, const portable::Sampling& how, float* spare) {
  const auto k = static_cast<size_t>(how.top_k);
  float least = 0;
  if (k > 0 && k < weights.size()) {
    least = std::ranges::partial_sort_copy(weights, std::span(spare, k), std::greater()).out[-1];
  }
  if (how.top_p >= 1) return least;
  double total = 0;
  for (const float weight : weights) total += weight >= least ? weight : 0;
  // Those below this together weigh less than what top-p drops.
  const auto negligible =
      static_cast<float>(total * (1 - how.top_p) / static_cast<double>(weights.size()));
  float* const end =
      std::ranges::copy_if(weights, spare, [bar = std::max(least, negligible)](float weight) {
        return weight >= bar;
      }).out;
  std::sort(spare, end, std::greater());
  double sum = 0;
  for (const float* next = spare; next < end && sum < how.top_p * total; ++next)
    sum += least = *next;
  return least;
}

// `scratch` has room for two rows.
int64_t SampleRow(std::span<const float> logits, const portable::Sampling& how, const uint8_t* seen,
                  float* scratch) {
  const int64_t count = std::ssize(logits);
  const std::span own(scratch, logits.size());
  if (how.penalty != 1) {
    for (int64_t i = 0; i < count; ++i) own[i] = how.Penalized(logits[i], seen, i);
    logits = own;
  }
  int64_t best = 0;
  simd::FindExtremes(portable::kElementOf<float>)
      ->along({.length = count}, std::as_bytes(logits).data(), 1, &best);
  const float peak = logits[best];
  if (!std::isfinite(peak)) return -1;
  if (how.temperature == 0) return best;
  for (int64_t i = 0; i < count; ++i) own[i] = (logits[i] - peak) / how.temperature;
  simd::Rows().softmax(scratch, scratch, count);
  const float least = LeastKept(own, how, scratch + count);
  for (float& weight : own) weight = weight >= least ? weight : 0;
  double left = how.draw * simd::Rows().sum(scratch, count);
  for (int64_t i = 0; i < count; ++i) {
    left -= own[i];
    if (left < 0) return i;
  }
  return best;
}

}  // namespace

engine::KernelOr PrepareSampleTokens(engine::PrepareContext& context, int threads) {
  using Operand = engine::SampleOperand;
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(Operand::kLogits));
  const int64_t vocabulary = context.input(Operand::kLogits).shape[1];
  const int64_t seen_bytes = context.input(Operand::kSeen).shape[1];
  const Partition partition(context.output(0).size(), 0.2 * static_cast<double>(vocabulary),
                            threads);
  context.SetScratchBytes(partition.ScratchBytes<float>(2 * vocabulary));
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        args.output<int64_t>(0)[row] =
            SampleRow({args.input<float>(Operand::kLogits) + row * vocabulary,
                       static_cast<size_t>(vocabulary)},
                      args.input<portable::Sampling>(Operand::kSettings)[row],
                      args.input<uint8_t>(Operand::kSeen) + row * seen_bytes,
                      Partition::Scratch<float>(args, chunk.slot, 2 * vocabulary));
      }
    });
  });
}

}  // namespace braid::cpu
