// What makes cuDNN's attention follow FusedAttention's rules. The masks and limits become one bias.
// Afterwards, any row for which a bias may not have been enough is computed again.

#ifndef BRAID_KERNELS_CUDA_BODIES_SDPA_ROWS_H_
#define BRAID_KERNELS_CUDA_BODIES_SDPA_ROWS_H_

#include <cstdint>

#include "kernels/cuda/bodies/attention.h"

namespace braid::cuda {

// What the masks and limits leave of a row. portable::kHiddenLevel says what a level is.
struct BiasSummary {
  int32_t best_key = 0;       // A kept key of the highest level, or -1 if it has none.
  float dropped = -INFINITY;  // The highest level among the keys that `keep` drops.
};

struct SdpaRowsArgs {
  // The places in `rows`. kBias counts rows, kQuery is the query's number, and the last three are
  // only for FinishSdpaRows. The staged result lies as q does, and v as k.
  enum : uint8_t { kBias, kMask, kKeep, kQuery, kOffsets, kLengths, kY, kQ, kK, kOperands };
  using Row = portable::Offsets<kOperands>;

  // A warp, so that rows can take different paths.
  BRAID_HOST_DEVICE static constexpr TeamShape Team() { return {kLanes, 1}; }

  BRAID_HOST_DEVICE portable::KeyRange RangeOf(const Row& at) const {
    return rules.limits.For(at.of[kQuery], at.of[kOffsets], at.of[kLengths]);
  }

  BRAID_HOST_DEVICE float Masked(float scaled, const Row& at, int64_t key) const {
    return rules.Masked(scaled, at.of[kMask], at.of[kKeep], key);
  }

  BRAID_HOST_DEVICE float Product(const Row& at, int64_t key, int64_t i) const {
    return Floats::Load(q, at.of[kQ] + i) * Floats::Load(k, at.of[kK] + key * size + i);
  }

  Operand q;  // These four are staged.
  Operand k;
  Operand v;
  Operand staged_y;
  Operand y;
  int64_t y_stride = 0;  // Within a row.
  int64_t size = 0;
  int64_t key_room = 0;
  float* bias = nullptr;  // Both are null if the node has no masks or limits.
  BiasSummary* summaries = nullptr;
  ScoreRules rules;
  Walk<kOperands> rows;
};

// A kept key's bias is its mask. Any other's is minus infinity, as is the padding's.
struct WriteSdpaBias {
  using Args = SdpaRowsArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachRow(thread, Args::Team(), args.rows.size, [&](const Team<Thread>& team, int64_t row) {
      const Args::Row at = args.rows.At(row);
      const portable::KeyRange range = args.RangeOf(at);
      float* bias = args.bias + at.of[Args::kBias] * args.key_room;
      float dropped = -INFINITY;
      const float best = team.Reduce(args.key_room, -INFINITY, portable::Max{}, [&](int64_t key) {
        if (key < range.begin || key >= range.end) return bias[key] = -INFINITY;
        const float level = args.Masked(0, at, key);
        if (args.rules.Keeps(at.of[Args::kKeep], key)) return bias[key] = level;
        dropped = portable::Max{}(dropped, level);
        return bias[key] = -INFINITY;
      });
      const BiasSummary summary = {
          team.Reduce(args.key_room, int32_t{-1}, portable::Max{},
                      [&](int64_t key) {
                        return best > -INFINITY && bias[key] == best ? static_cast<int32_t>(key)
                                                                     : -1;
                      }),
          team.Reduce(kLanes, -INFINITY, portable::Max{}, [&](int64_t) { return dropped; })};
      if (team.leads()) args.summaries[at.of[Args::kBias]] = summary;
    });
  }
};

// Copies each row of cuDNN's result to its place, or computes it again.
struct FinishSdpaRows {
  using Args = SdpaRowsArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachRow(thread, Args::Team(), args.rows.size, [&](const Team<Thread>& team, int64_t row) {
      const Args::Row at = args.rows.At(row);
      if (!CopyIfSound(team, args, at)) Compute(team, args, at);
    });
  }

  // cuDNN does not say what it makes of a row with no key, or whose scores are all huge, and it has
  // given the dropped keys no weight. One ordinary score, far above theirs, settles all three. A
  // NaN or an infinity, even one that a bias should have hidden, shows in the result.
  template <class Thread>
  BRAID_HOST_DEVICE static bool CopyIfSound(const Team<Thread>& team, const Args& args,
                                            const Args::Row& at) {
    constexpr float kUnderflow = 128;  // exp(-128) is 0.
    const BiasSummary summary =
        args.summaries != nullptr ? args.summaries[at.of[Args::kBias]] : BiasSummary{};
    if (summary.best_key < 0) return false;
    const float dot = team.Reduce(args.size, 0.0F, portable::Add{}, [&](int64_t i) {
      const float value = Floats::Load(args.staged_y, at.of[Args::kQ] + i);
      Floats::Store(args.y, at.of[Args::kY] + i * args.y_stride, value);
      return ::fabsf(value) < INFINITY ? args.Product(at, summary.best_key, i) : NAN;
    });
    const float score = args.Masked(dot * args.rules.scale, at, summary.best_key);
    return ::fabsf(score) < -portable::kHiddenLevel && summary.dropped + kUnderflow < score;
  }

  // Each lane scores one of kLanes keys at a time, and sums its own columns over all of them.
  template <class Thread>
  BRAID_HOST_DEVICE static void Compute(const Team<Thread>& team, const Args& args,
                                        const Args::Row& at) {
    constexpr int kColumns = kWidestSdpaHead / kLanes;
    const portable::KeyRange range = args.RangeOf(at);
    const auto score = [&](int64_t key) {
      float dot = 0;
      BRAID_NO_UNROLL
      for (int64_t i = 0; i < args.size; ++i) dot += args.Product(at, key, i);
      return args.Masked(dot * args.rules.scale, at, key);
    };
    const float shift = ShiftFor(team.Reduce(range.end - range.begin, -INFINITY, portable::Max{},
                                             [&](int64_t i) { return score(range.begin + i); }));
    const int lane = team.thread.index % kLanes;
    float total = 0;
    float sums[kColumns] = {};
    BRAID_NO_UNROLL
    for (int64_t first = range.begin; first < range.end; first += kLanes) {
      const float term = first + lane < range.end ? ExpOfShifted(score(first + lane) - shift) : 0;
      total += term;
      BRAID_NO_UNROLL
      for (int other = 0; other < kLanes; ++other) {
        const float weight = ZeroIfNan(other == 0 ? term : team.thread.Shuffle(term, other));
        const int64_t key = first + (lane ^ other);
        BRAID_UNROLL
        for (int i = 0; i < kColumns; ++i) {
          const int column = i * kLanes + lane;
          if (key >= range.end || column >= args.size) continue;
          sums[i] += weight * Floats::Load(args.v, at.of[Args::kK] + key * args.size + column);
        }
      }
    }
    const float sum = team.Reduce(kLanes, 0.0F, portable::Add{}, [&](int64_t) { return total; });
    const bool cleared = args.rules.IsCleared(sum, at.of[Args::kMask], at.of[Args::kKeep], range);
    BRAID_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      const int column = i * kLanes + lane;
      if (column >= args.size) continue;
      Floats::Store(args.y, at.of[Args::kY] + column * args.y_stride,
                    cleared ? 0 : sums[i] * args.rules.Normalizer(sum));
    }
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_SDPA_ROWS_H_
