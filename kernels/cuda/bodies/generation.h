// The bodies of a generator's step.

#ifndef BRAID_KERNELS_CUDA_BODIES_GENERATION_H_
#define BRAID_KERNELS_CUDA_BODIES_GENERATION_H_

#include <cstring>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/team.h"
#include "kernels/portable/functors.h"
#include "kernels/portable/generation.h"

namespace braid::cuda {

// Of WriteKvBlocks and PagedAttention. The vectors and the result are row-major.
struct PagedArgs {
  BRAID_HOST_DEVICE const int32_t* BlocksOf(int64_t token) const {
    return tables + rows[token] * table_size;
  }
  BRAID_HOST_DEVICE bool IsLastOfRow(int64_t token) const {
    return token + 1 == tokens || positions[token + 1] < 0 || rows[token + 1] != rows[token];
  }

  Operand cache;
  portable::KvLayout layout;
  const float* vectors = nullptr;
  const float* values = nullptr;
  const int64_t* positions = nullptr;
  const int64_t* rows = nullptr;
  const int32_t* tables = nullptr;
  float* y = nullptr;
  int64_t tokens = 0;
  int64_t heads = 0;  // Of the vectors.
  int64_t table_size = 0;
  int64_t window = 0;
  float scale = 1;
  // Whether a write zeroes what follows a conversation in its block. cuDNN gives that a weight of
  // 0, which would not hide an earlier conversation's NaN.
  bool clears_rest = false;
};

// An item is an element of a key, or of the value after it.
struct WriteKvBlocks {
  using Args = PagedArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const portable::KvLayout& layout = args.layout;
    const int64_t size = layout.key_size + layout.value_size;
    ForEachItem(thread, args.tokens * args.heads * size, [&](int64_t item) {
      const int64_t vector = item / size;
      const int64_t token = vector / args.heads;
      const int64_t position = args.positions[token];
      if (position < 0) return;
      const int32_t* const blocks = args.BlocksOf(token);
      const int64_t head = vector % args.heads;
      const int64_t i = item % size;
      const bool is_key = i < layout.key_size;
      const int64_t at = is_key ? layout.Key(blocks, head, position) + i
                                : layout.Value(blocks, head, position) + i - layout.key_size;
      Floats::Store(args.cache, at,
                    is_key ? args.vectors[vector * layout.key_size + i]
                           : args.values[vector * layout.value_size + i - layout.key_size]);
      if (!args.clears_rest || !args.IsLastOfRow(token)) return;
      const int64_t stride = is_key ? layout.key_size : layout.value_stride;
      for (int64_t ahead = 1; (position + ahead) % layout.block_tokens != 0; ++ahead) {
        Floats::Store(args.cache, at + ahead * stride, 0.0F);
      }
    });
  }
};

// A warp takes one head of one token. Its lanes score a key each, and then own a column each.
struct PagedAttention {
  using Args = PagedArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const portable::KvLayout& layout = args.layout;
    ForEachRow(
        thread, TeamShape{kLanes}, args.tokens * args.heads,
        [&](const Team<Thread>& team, int64_t row) {
          float* const y = args.y + row * layout.value_size;
          team.ForEachColumn(layout.value_size, [&](int64_t column) { y[column] = 0; });
          const int64_t last = args.positions[row / args.heads];
          if (last < 0) return;
          const int32_t* const blocks = args.BlocksOf(row / args.heads);
          const int64_t head = row % args.heads / (args.heads / layout.heads);
          float peak = -INFINITY;
          float sum = 0;
          for (int64_t first = portable::FirstInWindow(last, args.window); first <= last;
               first += kLanes) {
            const int64_t key = first + team.member;
            const float score =
                key <= last ? Score(args, row, layout.Key(blocks, head, key)) : -INFINITY;
            const float before = peak;
            peak =
                team.Reduce(kLanes, peak, portable::Max{}, [&](int64_t /*lane*/) { return score; });
            const float kept = ::expf(before - peak);
            const float weight = ::expf(score - peak);
            sum = sum * kept + weight;
            for (int64_t column = team.member; column - team.member < layout.value_size;
                 column += kLanes) {
              float mixed = 0;
              BRAID_NO_UNROLL
              for (int mask = 0; mask < kLanes; ++mask) {
                const float other = thread.Shuffle(weight, mask);
                const int64_t at = first + (team.member ^ mask);
                if (at > last || column >= layout.value_size) continue;
                mixed += other * Floats::Load(args.cache, layout.Value(blocks, head, at) + column);
              }
              if (column < layout.value_size) y[column] = y[column] * kept + mixed;
            }
          }
          sum = team.Reduce(kLanes, 0.0F, portable::Add{}, [&](int64_t /*lane*/) { return sum; });
          team.ForEachColumn(layout.value_size, [&](int64_t column) { y[column] /= sum; });
        });
  }

  BRAID_HOST_DEVICE static float Score(const Args& args, int64_t row, int64_t key) {
    float dot = 0;
    for (int64_t i = 0; i < args.layout.key_size; ++i) {
      dot += args.vectors[row * args.layout.key_size + i] * Floats::Load(args.cache, key + i);
    }
    return dot * args.scale;
  }
};

struct SampleArgs {
  const float* logits = nullptr;
  const portable::Sampling* settings = nullptr;
  const uint8_t* seen = nullptr;
  float* weights = nullptr;  // Scratch, as large as the logits.
  int64_t* tokens = nullptr;
  int64_t rows = 0;
  int64_t vocabulary = 0;
  int64_t seen_bytes = 0;
  TeamShape
      team;  // A warp or a block, so that all who wait for one another take the same branches.
};

// Each limit, and then the token, is found by bisection, so nothing is sorted.
struct SampleTokens {
  using Args = SampleArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachRow(thread, args.team, args.rows, [&](const Team<Thread>& team, int64_t row) {
      const int64_t token = Choose(team, args, row);
      if (team.leads()) args.tokens[row] = token;
    });
  }

  // The largest number below 2^bits that `holds`, given that all below it do.
  template <class Test>
  BRAID_HOST_DEVICE static uint32_t Largest(int bits, Test holds) {
    uint32_t found = 0;
    BRAID_NO_UNROLL
    for (uint32_t bit = 1U << (bits - 1); bit > 0; bit /= 2) found |= holds(found | bit) ? bit : 0;
    return found;
  }

  template <class Thread>
  BRAID_HOST_DEVICE static int64_t Choose(const Team<Thread>& team, const Args& args, int64_t row) {
    const int64_t count = args.vocabulary;
    const portable::Sampling how = args.settings[row];
    const auto logit = [&](int64_t i) {
      return how.Penalized(args.logits[row * count + i], args.seen + row * args.seen_bytes, i);
    };
    const float peak = team.Reduce(count, -INFINITY, portable::Max{}, logit);
    if (!(::fabsf(peak) < INFINITY)) return -1;
    if (how.temperature == 0) {
      return team.Reduce(count, count, portable::Min{},
                         [&](int64_t i) { return logit(i) == peak ? i : count; });
    }
    float* const weights = args.weights + row * count;
    team.ForEachColumn(
        count, [&](int64_t i) { weights[i] = ::expf((logit(i) - peak) / how.temperature); });
    // Weights are at most 1, and sort as their 30 low bits do.
    constexpr int kWeightBits = 30;
    const auto reaches = [&](int64_t i, uint32_t least) {
      uint32_t bits = 0;
      memcpy(&bits, weights + i, sizeof(bits));
      return bits >= least;
    };
    const auto mass = [&](uint32_t least, int64_t end) {
      return team.Reduce(count, 0.0, portable::Add{}, [&](int64_t i) {
        return i < end && reaches(i, least) ? weights[i] : 0.0;
      });
    };
    uint32_t least = 0;
    if (how.top_k > 0) {
      least = Largest(kWeightBits, [&](uint32_t bar) {
        return team.Reduce(count, 0.0F, portable::Add{},
                           [&](int64_t i) { return reaches(i, bar) ? 1.0F : 0.0F; }) >= how.top_k;
      });
    }
    if (how.top_p < 1) {
      const double wanted = how.top_p * mass(least, count);
      least = Largest(kWeightBits, [&](uint32_t bar) { return mass(bar, count) >= wanted; });
    }
    const double target = how.draw * mass(least, count);
    int bits = 1;
    while (count >> bits > 0) ++bits;
    return Largest(bits, [&](uint32_t end) { return mass(least, end) <= target; });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_GENERATION_H_
