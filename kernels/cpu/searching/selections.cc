// The kernels behind NonZero, Compress, Unique and NonMaxSuppression.
// kernels/generic/bodies/searching.h says what they give.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/searching/families.h"
#include "kernels/cpu/simd/filters.h"
#include "kernels/cpu/simd/sort.h"
#include "kernels/generic/recipe.h"

namespace braid::cpu {
namespace {

// Threads count and list the true elements of a mask by blocks of this many.
constexpr int64_t kMaskBlock = 4096;

// Fills the other two rows of GroupSlices' result, as it reads the order from the sorted entries.
template <class Key, class Position>
void WriteGroups(int64_t slices, Key key, Position position, int64_t* result) {
  int64_t* const leaders = result + slices;
  int64_t* const counts = leaders + slices;
  std::fill_n(counts, slices, 0);
  for (int64_t place = 0, leader = 0, count = 0; place < slices; ++place) {
    const int64_t slice = position(place);
    const bool leads = place == 0 || key(place) != key(place - 1);
    leader = leads ? slice : leader;
    count = leads ? 1 : count + 1;
    result[place] = slice;
    leaders[slice] = leader;
    counts[leader] = count;
  }
}

// Sorts each element's key along with its position: in 64 bits, where the two fit.
void GroupElements(const generic::Operands& operands, int64_t count) {
  const generic::ThreadIo io(operands);
  auto* const result = static_cast<int64_t*>(operands.of[generic::kResult].data);
  auto* const keys = reinterpret_cast<uint64_t*>(result);
  // A key has the digits of a double, and narrower floats differ in the leading ones.
  const int unused = io.IsFloat(0) && operands.of[0].size() < 8 ? 29 : 0;
  uint64_t least = UINT64_MAX;
  uint64_t most = 0;
  for (int64_t i = 0; i < count; ++i) {
    keys[i] = io.Rank(0, i) >> unused;
    least = std::min(least, keys[i]);
    most = std::max(most, keys[i]);
  }
  const int position_bits = std::bit_width(static_cast<uint64_t>(count));
  if (std::bit_width(most - least) + position_bits <= 64) {
    auto* const entries = static_cast<uint64_t*>(operands.scratch);
    for (int64_t i = 0; i < count; ++i) entries[i] = (keys[i] - least) << position_bits | i;
    simd::SortFront(entries, count, count);
    const uint64_t mask = (uint64_t{1} << position_bits) - 1;
    WriteGroups(
        count, [=](int64_t i) { return entries[i] >> position_bits; },
        [=](int64_t i) { return static_cast<int64_t>(entries[i] & mask); }, result);
    return;
  }
  auto* const entries = static_cast<hwy::uint128_t*>(operands.scratch);
  for (int64_t i = 0; i < count; ++i) entries[i] = {.lo = static_cast<uint64_t>(i), .hi = keys[i]};
  simd::SortFront(entries, count, count);
  WriteGroups(
      count, [=](int64_t i) { return entries[i].hi; },
      [=](int64_t i) { return static_cast<int64_t>(entries[i].lo); }, result);
}

// A float32 exceeds the result just when it exceeds `bound`.
float RoundedDown(double bound) {
  const auto nearest = static_cast<float>(bound);
  return nearest > bound ? std::nextafter(nearest, -HUGE_VALF) : nearest;
}

struct Suppression {
  // A slot's scratch has the candidates, and then a row for each field of the kept boxes.
  int64_t Row() const { return portable::RoundUp(body.boxes, kLineFloats) + kLineFloats / 2; }
  int64_t ScratchWords() const { return (1 + simd::kBoxFields) * Row(); }

  // Writes the positions of a list's survivors to `kept`, and returns how many there are.
  int64_t Keep(const generic::Operands& operands, int64_t list, uint64_t* scratch,
               int64_t* kept) const {
    const generic::TypedIo<generic::FixedTypes<generic::kResult>> io(operands);
    const double* const limits = io.Doubles(2);
    const float least_score = body.limits_scores ? RoundedDown(limits[2]) : 0;
    uint64_t* const candidates = scratch;
    auto* const fields = reinterpret_cast<double*>(scratch + Row());
    const int64_t waiting =
        filters->list_scores(static_cast<const float*>(operands.of[1].data) + list * body.boxes,
                             body.boxes, body.limits_scores ? &least_score : nullptr, candidates);
    const int64_t image = list / classes * 4 * body.boxes;
    int64_t count = 0;
    for (int64_t i = 0, sorted = 0; i < waiting && static_cast<double>(count) < limits[0]; ++i) {
      // The best few often fill the list, so the rest are sorted only when they are needed.
      if (i == sorted) {
        const auto wanted = static_cast<int64_t>(std::min<double>(2 * limits[0], body.boxes));
        sorted += simd::SortFront(candidates + i, waiting - i, std::max(wanted, 3 * i) + 16);
      }
      const int64_t best = static_cast<uint32_t>(candidates[i]);
      const auto [low, high] = body.Read(io, image + 4 * best);
      const double box[simd::kBoxFields] = {low[0], low[1], high[0], high[1],
                                            (high[0] - low[0]) * (high[1] - low[1])};
      if (filters->overlaps(box, fields, Row(), count, static_cast<float>(limits[1]))) continue;
      for (int field = 0; field < simd::kBoxFields; ++field) {
        // Whole vectors are read, and stale denormal numbers in them would be slow.
        double* const place = fields + field * Row() + count;
        if (count % (kLineFloats / 2) == 0) std::fill_n(place, kLineFloats / 2, 0);
        *place = box[field];
      }
      kept[count++] = list * body.boxes + best;
    }
    return count;
  }

  generic::Suppress body;
  int64_t classes = 0;
  const simd::FilterFunctions* filters = nullptr;
};

}  // namespace

engine::KernelOr PrepareTruePositions(engine::PrepareContext& context, int threads) {
  if (DTypeSize(context.input(0).dtype) != 1) return PrepareGeneric(context, threads);
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  const simd::FilterFunctions& filters = simd::Filters();
  const int64_t size = context.input(0).size();
  const int64_t blocks = portable::CeilDiv(size, kMaskBlock);
  const Partition partition(blocks, 0.15 * kMaskBlock, threads);
  if (partition.slots() > 1) context.SetScratchBytes((blocks + 1) * 8);
  return MakeKernel([=, &filters](engine::Context& device, const engine::LaunchArgs& args) {
    const auto* const mask = args.input<uint8_t>(0);
    auto* const positions = args.output<int64_t>(0);
    if (partition.slots() == 1) {
      positions[size] = filters.list_true(mask, 0, size, positions);
      return;
    }
    auto* const before = reinterpret_cast<int64_t*>(args.scratch.data);
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        before[i + 1] =
            filters.count_true(mask + i * kMaskBlock, std::min(kMaskBlock, size - i * kMaskBlock));
      }
    });
    before[0] = 0;
    std::partial_sum(before, before + blocks + 1, before);
    positions[size] = before[blocks];
    partition.Run(device, [&](const Chunk& chunk) {
      filters.list_true(mask, chunk.begin * kMaskBlock, std::min(chunk.end * kMaskBlock, size),
                        positions + before[chunk.begin]);
    });
  });
}

engine::KernelOr PrepareGroupSlices(engine::PrepareContext& context, int threads) {
  const int64_t count = context.output(0).shape[1];
  if (context.input(0).size() != count) return PrepareGeneric(context, threads);
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  context.SetScratchBytes(count * int64_t{sizeof(hwy::uint128_t)});
  return MakeKernel([count, types = generic::TypesOf(context)](engine::Context& /*device*/,
                                                               const engine::LaunchArgs& args) {
    GroupElements(generic::Bind(types, args), count);
  });
}

engine::KernelOr PrepareKeptBoxes(engine::PrepareContext& context, int threads) {
  const engine::TensorDesc scores = context.input(1);
  if (scores.dtype != kFloat32 || scores.size() == 0 || scores.shape[2] > INT32_MAX) {
    return PrepareGeneric(context, threads);
  }
  BRAID_ASSIGN_OR_RETURN(const auto body, generic::FirstBody<generic::Suppress>(context));
  const Suppression plan{.body = body, .classes = scores.shape[1], .filters = &simd::Filters()};
  const Partition partition(body.lists, 20 * static_cast<double>(body.boxes), threads);
  const int64_t counts_offset = partition.ScratchBytes<uint64_t>(plan.ScratchWords());
  context.SetScratchBytes(counts_offset + body.lists * 8);
  return MakeKernel([=, types = generic::TypesOf(context)](engine::Context& device,
                                                           const engine::LaunchArgs& args) {
    const generic::Operands operands = generic::Bind(types, args);
    auto* const counts = reinterpret_cast<int64_t*>(args.scratch.data + counts_offset);
    auto* const result = args.output<int64_t>(0);
    partition.Run(device, [&](const Chunk& chunk) {
      auto* const scratch = Partition::Scratch<uint64_t>(args, chunk.slot, plan.ScratchWords());
      for (int64_t list = chunk.begin; list < chunk.end; ++list) {
        counts[list] = plan.Keep(operands, list, scratch, result + list * body.boxes);
      }
    });
    int64_t total = 0;
    for (int64_t list = 0; list < body.lists; total += counts[list++]) {
      std::memmove(result + total, result + list * body.boxes, counts[list] * sizeof(int64_t));
    }
    result[body.lists * body.boxes] = total;
  });
}

}  // namespace braid::cpu
