// CountGrams. A thread counts whole rows, so it needs no atomic additions.

#include "kernels/generic/grams.h"

#include <algorithm>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/searching/families.h"

namespace braid::cpu {
namespace {

template <class Token>
void CountRowsOfGrams(const generic::GramPool& sizes, const engine::LaunchArgs& args,
                      const Chunk& chunk) {
  const generic::GramPool pool = sizes;
  const generic::GramTables tables{args.input<int64_t>(1), args.input<int64_t>(2),
                                   args.input<int64_t>(3)};
  for (int64_t row = chunk.begin; row < chunk.end; ++row) {
    float* const counts = args.output<float>(0) + row * pool.width;
    std::fill_n(counts, pool.width, 0.0F);
    const Token* const tokens = args.input<Token>(0) + row * pool.tokens;
    for (int64_t first = 0; first < pool.tokens; ++first) {
      pool.FindFrom(
          tables, first, [tokens](int64_t i) -> int64_t { return tokens[i]; },
          [counts](int64_t column) { ++counts[column]; });
    }
  }
}

}  // namespace

engine::KernelOr PrepareCountGrams(engine::PrepareContext& context, int threads) {
  const generic::GramPool pool = generic::ReadGramPool(context);
  const int64_t rows = context.output(0).size() / pool.width;
  // A float counts exactly up to 2^24. A row with over 2^20 n-grams is also better shared by its
  // tokens.
  const auto steps = static_cast<double>(std::min(pool.skips, pool.tokens) + 1);
  if (steps * static_cast<double>(pool.tokens) * static_cast<double>(pool.longest) > 0x1p20) {
    return PrepareGeneric(context, threads);
  }
  for (int input = 0; input < 4; ++input) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  const auto count =
      context.input(0).dtype == kInt64 ? CountRowsOfGrams<int64_t> : CountRowsOfGrams<int32_t>;
  const Partition partition(rows, 0.05 * pool.width + 4.0 * pool.tokens * pool.longest, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) { count(pool, args, chunk); });
  });
}

}  // namespace braid::cpu
