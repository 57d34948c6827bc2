// EmbeddingBag of float32. A thread takes whole bags, and fetches the rows of later entries while
// it adds up the present ones.

#include <algorithm>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/indexing/lookup.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/totals.h"
#include "kernels/generic/recipe.h"

namespace braid::cpu {
namespace {

using generic::ReduceBag;

// Each group of rows is summed apart, which also bounds the rounding of a large bag.
constexpr int64_t kBagGroup = 32;
constexpr int64_t kBagLookahead = 16;

// Says whether an index was out of range.
template <class Types>
bool ReduceBags(const ReduceBag& given, const generic::Operands& bound,
                simd::TotalFunctions::Reduce reduce, const Chunk& chunk) {
  const ReduceBag body = given;
  const generic::Operands operands = bound;
  generic::TypedIo<Types> io(operands);
  // A later entry may be in no bag, and then its index is no fault.
  generic::TypedIo<Types> scout(operands);
  const auto* const table = static_cast<const float*>(operands.of[ReduceBag::kTable].data);
  const float* rows[kBagGroup];
  float scales[kBagGroup];
  for (int64_t number = chunk.begin; number < chunk.end; ++number) {
    float* const y = static_cast<float*>(operands.of[generic::kResult].data) + number * body.width;
    const ReduceBag::Bag bag = body.Find(io, number);
    simd::BagRows group{.rows = rows, .scales = scales, .width = body.width};
    int64_t taken = 0;
    for (int64_t i = 0; i < bag.count; ++i) {
      const int64_t entry = bag.PickAt(i);
      if (entry + kBagLookahead < body.indices) {
        const int64_t later = body.RowOf(scout, entry + kBagLookahead);
        if (later >= 0)
          PrefetchRow(table + later * body.width, body.width * int64_t{sizeof(float)});
      }
      const int64_t row = body.RowOf(io, entry);
      if (row < 0) continue;
      if (group.count == kBagGroup) {
        reduce(group, y);
        group.count = 0;
        group.continues = true;
      }
      rows[group.count] = table + row * body.width;
      scales[group.count++] =
          body.weights < 0 ? 1 : static_cast<float>(io.Real(ReduceBag::kWeights, bag.ScaleAt(i)));
      ++taken;
    }
    if (taken == 0) {
      std::fill_n(y, body.width, static_cast<float>(body.OfNothing()));
    } else {
      group.divisor = static_cast<float>(body.Divisor(bag, taken));
      reduce(group, y);
    }
  }
  return io.out_of_range();
}

}  // namespace

engine::KernelOr PrepareEmbeddingBag(engine::PrepareContext& context, int threads) {
  if (context.input(0).dtype != kFloat32) return PrepareGeneric(context, threads);
  BRAID_ASSIGN_OR_RETURN(const auto body, generic::FirstBody<ReduceBag>(context));
  const generic::Operands types = generic::TypesOf(context);
  const int64_t bags = context.output(0).shape[0];
  const auto reduce =
      body.mode == ReduceBag::kMax ? simd::Totals().max_bag : simd::Totals().sum_bag;
  const double entries = static_cast<double>(body.indices < 0 ? body.rows : body.indices) / bags;
  const Partition partition(bags, 15 + entries * (4 + 0.15 * body.width), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    using Usual = generic::FixedTypes<ReduceBag::kBounds, ReduceBag::kIndices>;
    const generic::Operands operands = generic::Bind(types, args);
    const auto run = Usual::Fit(operands) ? ReduceBags<Usual> : ReduceBags<generic::AnyTypes>;
    partition.Run(device, [&](const Chunk& chunk) {
      if (run(body, operands, reduce, chunk)) args.faults.Report(engine::Fault::kIndexOutOfRange);
    });
  });
}

}  // namespace braid::cpu
