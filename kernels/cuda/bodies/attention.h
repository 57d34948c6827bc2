// The bodies of FusedAttention.

#ifndef BRAID_KERNELS_CUDA_BODIES_ATTENTION_H_
#define BRAID_KERNELS_CUDA_BODIES_ATTENTION_H_

#include <cstdint>

#include "kernels/cuda/bodies/attention_args.h"
#include "kernels/cuda/bodies/attention_ranges.h"
#include "kernels/cuda/bodies/attention_tiles.h"
#include "kernels/cuda/bodies/team.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

// For x that is not positive. The GPU's short form loses digits only where the result is tiny.
BRAID_HOST_DEVICE inline float ExpOfShifted(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  return ::expf(x);
#endif
}

// A lane's share of its two rows' softmax so far. Terms are exp(score - ShiftFor(peak)), so when
// the peak rises, all that has been summed shrinks by one factor.
template <int kWidth>
struct RunningRows {
  // Turns a tile's scores into its terms.
  template <class Thread>
  BRAID_HOST_DEVICE void Absorb(const Thread& thread, float (&scores)[kKeyTiles][4]) {
    BRAID_UNROLL
    for (int half = 0; half < 2; ++half) {
      float peak = peaks[half];
      BRAID_UNROLL
      for (int key = 0; key < 2 * kKeyTiles; ++key) {
        peak = ::fmaxf(peak, scores[key / 2][2 * half + key % 2]);
      }
      peak = ::fmaxf(peak, thread.Shuffle(peak, 1));
      peak = ::fmaxf(peak, thread.Shuffle(peak, 2));
      const float shift = ShiftFor(peak);
      const float shrink = ExpOfShifted(peaks[half] - shift);
      peaks[half] = peak;
      totals[half] *= shrink;
      BRAID_UNROLL
      for (int column = 0; column < kWidth / 4; ++column) {
        sums[column / 2][2 * half + column % 2] *= ZeroIfNan(shrink);
      }
      BRAID_UNROLL
      for (int key = 0; key < 2 * kKeyTiles; ++key) {
        float& score = scores[key / 2][2 * half + key % 2];
        const float term = ExpOfShifted(score - shift);
        totals[half] += term;
        score = ZeroIfNan(term);
      }
    }
  }

  float peaks[2] = {-INFINITY, -INFINITY};
  float totals[2] = {};  // Of this lane's terms.
  float sums[kWidth / 8][4] = {};
};

// Attention whose scores never leave registers. A block passes tiles of keys and values through
// shared memory, and loads each while it computes on the other.
template <class Tiles>
struct TiledAttention {
  using Args = AttentionArgs;
  using Bits = typename Tiles::Bits;
  using Stored = typename Tiles::Stored;
  static constexpr int kWidth = Tiles::kWidth;
  static constexpr int kRun = Run<Bits>::kLength;
  static constexpr int kQueryRuns = kWidth / kRun / kQuad;

  static constexpr bool kCooperates = true;
  static constexpr int kOwnSharedBytes =
      kTileKeys * (Tiles::kKeyPitch + Tiles::kValuePitch) * sizeof(Bits);
  static constexpr int kResidentBlocks = kWidth * sizeof(Bits) <= 128 ? 2 : 1;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const int64_t tasks = args.batch.size * args.parts.value * args.bands.value;
    BRAID_NO_UNROLL
    for (int64_t task = thread.block; task < tasks; task += thread.blocks) {
      int64_t item = task;
      // The last bands of a causal head are the longest, so they start first.
      const int64_t band = args.bands.value - 1 - args.bands.Split(item);
      const int64_t part = args.parts.Split(item);
      Attend(thread, args, item, band, part);
    }
  }

  template <class Thread>
  BRAID_HOST_DEVICE static void Attend(const Thread& thread, const Args& args, int64_t item,
                                       int64_t band, int64_t part) {
    Bits* keys = static_cast<Bits*>(thread.Shared());
    Bits* values = keys + kTileKeys * Tiles::kKeyPitch;
    const Args::Start start = args.batch.At(item);
    const portable::KeyRange seen = KeysOfBand(thread, args, start, band);
    const int64_t begin =
        portable::Max{}(seen.begin / kTileKeys * kTileKeys, part * args.part_keys);
    const int64_t end = portable::Min{}(seen.end, (part + 1) * args.part_keys);
    const auto load_keys = [&](int64_t first) {
      Load<Tiles::kKeyPitch>(thread, args.k, start.of[Args::kK] + first * args.k_stride,
                             args.k_stride, end - first, keys);
    };
    if (begin < end) load_keys(begin);

    // Warps without rows only load. Neighbouring blocks leave the work to different schedulers.
    const int lane = thread.index % kLanes;
    const int warp = static_cast<int>((thread.index / kLanes + thread.block) % kBlockWarps);
    const int64_t top = (band * args.warps + warp) * kWarpRows;
    const bool computes = warp < args.warps && top < args.rows.value;
    Run<Bits> q[2][kQueryRuns] = {};
    int64_t masks[2] = {};
    int64_t keeps[2] = {};
    int begins[2] = {};
    int ends[2] = {};
    if (computes) {
      BRAID_UNROLL
      for (int half = 0; half < 2; ++half) {
        // Rows past the end repeat the last, and are not stored.
        const int64_t row = portable::Min{}(top + 8 * half + lane / kQuad, args.rows.value - 1);
        const portable::KeyRange own = args.RangeOf(start, row);
        begins[half] = static_cast<int>(own.begin);
        ends[half] = static_cast<int>(own.end);
        const Args::Row at = args.RowAt(start, row);
        masks[half] = at.of[Args::kMask];
        keeps[half] = at.of[Args::kKeep];
        BRAID_UNROLL
        for (int i = 0; i < kQueryRuns; ++i) {
          q[half][i] = LoadRun<Bits>(args.q, at.of[Args::kQ], (i * kQuad + lane % kQuad) * kRun);
        }
      }
    }

    RunningRows<kWidth> running;
    BRAID_NO_UNROLL
    for (int64_t first = begin; first < end; first += kTileKeys) {
      thread.AwaitCopies();
      thread.Barrier();  // The keys are in, and the last values are done with.
      Load<Tiles::kValuePitch>(thread, args.v, start.of[Args::kV] + first * args.v_stride,
                               args.v_stride, end - first, values);
      float scores[kKeyTiles][4] = {};
      if (computes) {
        Tiles::Score(thread, q, keys, args.k.length, scores);
        ApplyRules(args.rules, masks, keeps, first + 2 * (lane % kQuad), end, scores);
        if (args.rules.limits.any) {
          ApplyLimits(begins, ends, static_cast<int>(first) + 2 * (lane % kQuad), scores);
        }
      }
      thread.AwaitCopies();
      thread.Barrier();  // The values are in, and the keys are done with.
      if (first + kTileKeys < end) load_keys(first + kTileKeys);
      if (computes) {
        running.Absorb(thread, scores);
        Tiles::Mix(thread, scores, values, args.v.length, running.sums);
      }
    }
    if (computes) Store(thread, args, running, item, top, part);
  }

  // Starts to fill a tile from `count` vectors, and with zeros beyond them.
  template <int kPitch, class Thread>
  BRAID_HOST_DEVICE static void Load(const Thread& thread, const HeadVectors& vectors,
                                     int64_t offset, int64_t stride, int64_t count, Bits* tile) {
    constexpr int kRuns = kWidth / kRun;
    const int first = thread.index % kRuns * kRun;
    BRAID_NO_UNROLL
    for (int key = thread.index / kRuns; key < kTileKeys; key += kBlockThreads / kRuns) {
      Bits* target = tile + key * kPitch + first;
      const int64_t vector = offset + key * stride;
      if (key >= count || first >= vectors.length) {
        Run<Bits>{}.StoreAt(target);
      } else if (vectors.packed) {
        thread.StartCopy(target, static_cast<const Bits*>(vectors.data) + vector + first);
      } else {
        LoadRun<Bits>(vectors, vector, first).StoreAt(target);
      }
    }
  }

  // `first` is this lane's first key. Those from `end` on are padding, and get no weight.
  BRAID_HOST_DEVICE static void ApplyRules(const ScoreRules& rules, const int64_t (&masks)[2],
                                           const int64_t (&keeps)[2], int64_t first, int64_t end,
                                           float (&scores)[kKeyTiles][4]) {
    const int count = static_cast<int>(portable::Min{}(end - first, int64_t{kTileKeys}));
    const auto for_each = [&](auto change) {
      BRAID_UNROLL
      for (int i = 0; i < 4 * kKeyTiles; ++i) {
        const int key = i / 4 * 8 + i % 2;
        change(scores[i / 4][i % 4], i / 2 % 2, key, key < count);
      }
    };
    const auto add_mask = [&](const auto* mask) {
      mask += first * rules.mask_stride;
      for_each([&](float& score, int half, int key, bool real) {
        if (real) score += ConvertElement<float>(mask[masks[half] + key * rules.mask_stride]);
      });
    };
    for_each([&](float& score, int /*half*/, int /*key*/, bool real) {
      score = real ? score * rules.scale : -INFINITY;
    });
    if (rules.keep != nullptr) {
      const uint8_t* keep = rules.keep + first * rules.keep_stride;
      for_each([&](float& score, int half, int key, bool real) {
        if (real && keep[keeps[half] + key * rules.keep_stride] == 0) score = rules.fill;
      });
    }
    if (rules.mask.data == nullptr) return;
    if constexpr (!portable::kSame<Stored, float>) {
      if (rules.mask.element == kElementOf<Stored>) {
        return add_mask(static_cast<const Stored*>(rules.mask.data));
      }
    }
    add_mask(static_cast<const float*>(rules.mask.data));
  }

  // Hides the keys outside each row's range, which few tiles have.
  BRAID_HOST_DEVICE static void ApplyLimits(const int (&begins)[2], const int (&ends)[2], int first,
                                            float (&scores)[kKeyTiles][4]) {
    BRAID_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int begin = begins[half] - first;
      const int end = ends[half] - first;
      if (begin <= 0 && end >= kTileKeys) continue;
      BRAID_UNROLL
      for (int i = 0; i < 2 * kKeyTiles; ++i) {
        const int key = i / 2 * 8 + i % 2;
        if (key < begin || key >= end) scores[i / 2][2 * half + i % 2] = -INFINITY;
      }
    }
  }

  template <class Thread>
  BRAID_HOST_DEVICE static void Store(const Thread& thread, const Args& args,
                                      const RunningRows<kWidth>& running, int64_t item, int64_t top,
                                      int64_t part) {
    const int lane = thread.index % kLanes;
    const int width = args.y.length;
    BRAID_UNROLL
    for (int half = 0; half < 2; ++half) {
      float total = running.totals[half];
      total += thread.Shuffle(total, 1);
      total += thread.Shuffle(total, 2);
      const int64_t row = top + 8 * half + lane / kQuad;
      if (row >= args.rows.value) continue;
      if (args.records != nullptr) {
        float* record = args.records + ((item * args.rows.value + row) * args.parts.value + part) *
                                           (width + Args::kPartTail);
        BRAID_UNROLL
        for (int i = 0; i < kWidth / 4; ++i) {
          const int column = Tiles::Column(i / 2, lane) + i % 2;
          if (column < width) record[column] = running.sums[i / 2][2 * half + i % 2];
        }
        if (lane % kQuad != 0) continue;
        record[width] = running.peaks[half];
        record[width + 1] = total;
        continue;
      }
      const float normalizer = args.rules.Normalizer(total);
      const Args::Start start = args.batch.At(item);
      const bool cleared = args.IsCleared(total, start, row);
      Stored* y = static_cast<Stored*>(args.y.data) + args.RowAt(start, row).of[Args::kY];
      BRAID_UNROLL
      for (int tile = 0; tile < kWidth / 8; ++tile) {
        const int column = Tiles::Column(tile, lane);
        if (column >= width) continue;
        const Run<Stored, 2> pair = {
            {ConvertElement<Stored>(cleared ? 0 : running.sums[tile][2 * half] * normalizer),
             ConvertElement<Stored>(cleared ? 0 : running.sums[tile][2 * half + 1] * normalizer)}};
        if (args.y.packed) {
          pair.StoreAt(y + column);
        } else {
          y[column] = pair.of[0];
          if (column + 1 < width) y[column + 1] = pair.of[1];
        }
      }
    }
  }
};

// Makes the result of the records that TiledAttention left for the parts of the keys.
struct JoinAttentionParts {
  using Args = AttentionArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const int width = args.y.length;
    const int pitch = width + Args::kPartTail;
    ForEachItem(thread, args.batch.size * args.rows.value * width, [&](int64_t element) {
      int64_t item = element / width;
      const int64_t column = element - item * width;
      const float* records = args.records + item * args.parts.value * pitch;
      const int64_t row = args.rows.Split(item);
      float peak = -INFINITY;
      for (int64_t part = 0; part < args.parts.value; ++part) {
        peak = ::fmaxf(peak, records[part * pitch + width]);
      }
      float total = 0;
      float sum = 0;
      for (int64_t part = 0; part < args.parts.value; ++part) {
        const float* record = records + part * pitch;
        const float shrink = ExpOfShifted(record[width] - ShiftFor(peak));
        total += shrink * record[width + 1];
        sum += ZeroIfNan(shrink) * record[column];
      }
      const Args::Start start = args.batch.At(item);
      Floats::Store({args.y.data, args.element}, args.RowAt(start, row).of[Args::kY] + column,
                    args.IsCleared(total, start, row) ? 0 : sum * args.rules.Normalizer(total));
    });
  }
};

// `rows` walks the products, the mask, `keep`, the query's number, the offsets and the lengths. The
// products are overwritten. The weights lie as they do, and may be the same memory.
struct MaskedSoftmaxArgs {
  float* products = nullptr;
  Operand weights;
  ScoreRules rules;
  int64_t keys = 0;
  TeamShape team;
  Walk<6> rows;
};

// The step between the two products, when cuBLAS computes them.
struct MaskedSoftmaxRows {
  using Args = MaskedSoftmaxArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const ScoreRules& rules = args.rules;
    ForEachRow(thread, args.team, args.rows.size, [&](const Team<Thread>& team, int64_t row) {
      const portable::Offsets<6> at = args.rows.At(row);
      const portable::KeyRange range = rules.limits.For(at.of[3], at.of[4], at.of[5]);
      float* scores = args.products + at.of[0];
      const auto settle = [&](int64_t key) {
        const bool seen = key >= range.begin && key < range.end;
        return scores[key] = seen ? rules.Masked(scores[key] * rules.scale, at.of[1], at.of[2], key)
                                  : -INFINITY;
      };
      const float shift = ShiftFor(team.Reduce(args.keys, -INFINITY, portable::Max{}, settle));
      const auto term = [&](int64_t key) { return ExpOfShifted(scores[key] - shift); };
      const float sum = team.Reduce(args.keys, 0.0F, portable::Add{}, term);
      const float normalizer =
          rules.IsCleared(sum, at.of[1], at.of[2], range) ? 0 : rules.Normalizer(sum);
      team.ForEachColumn(args.keys, [&](int64_t key) {
        Floats::Store(args.weights, at.of[0] + key, ZeroIfNan(term(key)) * normalizer);
      });
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ATTENTION_H_
