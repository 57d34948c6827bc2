// How the tiled attention kernel finds the keys that a block of its rows must visit.

#ifndef BRAID_KERNELS_CUDA_BODIES_ATTENTION_RANGES_H_
#define BRAID_KERNELS_CUDA_BODIES_ATTENTION_RANGES_H_

#include <cstdint>

#include "kernels/cuda/bodies/attention_args.h"
#include "kernels/cuda/bodies/team.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

// `rows` walks `unmasked`, the mask and `keep`.
struct MaskSurveyArgs {
  ScoreRules rules;
  UnmaskedKeys* unmasked = nullptr;
  Walk<3> rows;
};

// Finds the keys that each distinct row of the masks leaves, with a warp for a row.
struct SurveyMasks {
  using Args = MaskSurveyArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachRow(thread, {kLanes, 1}, args.rows.size, [&](const Team<Thread>& team, int64_t row) {
      const portable::Offsets<3> at = args.rows.At(row);
      const int64_t keys = args.rules.limits.keys;
      portable::KeyRange range = {keys, 0};
      float seen = -INFINITY;
      float hidden = -INFINITY;
      team.ForEachColumn(keys, [&](int64_t key) {
        const float level = args.rules.Masked(0, at.of[1], at.of[2], key);
        if (level <= portable::kHiddenLevel) {
          hidden = ::fmaxf(hidden, level);
        } else {
          seen = ::fmaxf(seen, level);
          range = {portable::Min{}(range.begin, key), key + 1};
        }
      });
      const auto across = [&](auto own, auto combine) {
        return team.Reduce(kLanes, own, combine, [&](int64_t /*lane*/) { return own; });
      };
      range = {across(range.begin, portable::Min{}), across(range.end, portable::Max{})};
      seen = across(seen, portable::Max{});
      hidden = across(hidden, portable::Max{});
      if (team.leads()) args.unmasked[at.of[0]] = {range, portable::LevelGap(seen, hidden)};
    });
  }
};

struct MagnitudeArgs {
  Operand operands[3];     // q, k and v.
  float* parts = nullptr;  // kMagnitudeParts for each.
  Walk<1> elements[3];
};

// Finds the largest magnitude, or a NaN, in each part of each operand, with a block for a part.
struct MeasureMagnitudes {
  using Args = MagnitudeArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const auto measure = [&](const Team<Thread>& team, int64_t task) {
      const Operand& operand = args.operands[task / kMagnitudeParts];
      const Walk<1>& elements = args.elements[task / kMagnitudeParts];
      const int64_t share = portable::CeilDiv(elements.size, kMagnitudeParts);
      const int64_t first = task % kMagnitudeParts * share;
      const float largest = team.Reduce(
          portable::Min{}(share, elements.size - first), 0.0F, portable::Max{},
          [&](int64_t i) { return ::fabsf(Floats::Load(operand, elements.At(first + i).of[0])); });
      if (team.leads()) args.parts[task] = largest;
    };
    ForEachRow(thread, {kLanes, kBlockWarps}, int64_t{3} * kMagnitudeParts, measure);
  }
};

// The keys that some row of a band sees. Every thread of the block makes this call, and gets the
// same answer.
template <class Thread>
BRAID_HOST_DEVICE portable::KeyRange KeysOfBand(const Thread& thread, const AttentionArgs& args,
                                                const AttentionArgs::Start& start, int64_t band) {
  const int64_t top = band * args.warps * kWarpRows;
  const int64_t rows = portable::Min{}(int64_t{args.warps} * kWarpRows, args.rows.value - top);
  if (args.unmasked == nullptr) {
    int64_t head = top;
    const int64_t query = args.queries.Split(head);
    // A band that reaches into the next head has a last query and a first one.
    const bool wraps = query + rows > args.queries.value;
    return {args.RangeOf(start, wraps ? 0 : query).begin,
            args.RangeOf(start, wraps ? args.queries.value - 1 : query + rows - 1).end};
  }
  const Team<Thread> warp{thread, {kLanes, 1}, thread.index % kLanes};
  const auto of = [&](int64_t row) {
    return args.unmasked[args.RowAt(start, top + row).of[AttentionArgs::kUnmasked]];
  };
  float largest[3];
  for (int i = 0; i < 3; ++i) {
    largest[i] = warp.Reduce(kMagnitudeParts, 0.0F, portable::Max{}, [&](int64_t part) {
      return args.magnitudes[int64_t{i} * kMagnitudeParts + part];
    });
  }
  const float gap =
      warp.Reduce(rows, INFINITY, portable::Min{}, [&](int64_t row) { return of(row).gap; });
  if (!portable::MaySkipHidden(gap, args.rules.scale, args.q.length, largest[0], largest[1],
                               largest[2])) {
    return {0, args.keys};
  }
  return {warp.Reduce(rows, args.keys, portable::Min{},
                      [&](int64_t row) { return of(row).range.begin; }),
          warp.Reduce(rows, int64_t{0}, portable::Max{},
                      [&](int64_t row) { return of(row).range.end; })};
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ATTENTION_RANGES_H_
