// Which keys a query of FusedAttention sees, and when those that a mask hides may be skipped.

#ifndef BRAID_KERNELS_PORTABLE_ATTENTION_H_
#define BRAID_KERNELS_PORTABLE_ATTENTION_H_

#include <cmath>
#include <cstdint>

#include "kernels/portable/scalar.h"

namespace braid::portable {

// The keys from `begin` up to `end`.
struct KeyRange {
  BRAID_HOST_DEVICE bool empty() const { return begin >= end; }

  int64_t begin = 0;
  int64_t end = 0;
};

// What `is_causal`, `window` and the inputs `offsets` and `lengths` leave of the keys.
struct KeyLimits {
  static constexpr int kOffsetsInput = 5;
  static constexpr int kLengthsInput = 6;

  // For host code. The pointers are left null.
  template <class Node>
  static KeyLimits Of(const Node& node, int64_t queries, int64_t keys) {
    const bool is_causal = node.Has("is_causal") && node.Int("is_causal") != 0;
    return {.queries = queries,
            .keys = keys,
            .window = is_causal && node.Has("window") ? Within(node.Int("window"), 0, kFar) : 0,
            .is_causal = is_causal,
            .any = is_causal || node.HasInput(kLengthsInput)};
  }

  // Neither bound falls as `query` rises. The other arguments index `offsets` and `lengths`.
  BRAID_HOST_DEVICE KeyRange For(int64_t query, int64_t offset_at, int64_t length_at) const {
    const int64_t length = lengths != nullptr ? Within(lengths[length_at], -kFar, kFar) : keys;
    const int64_t end = Within(length, 0, keys);
    if (!is_causal) return {0, end};
    const int64_t next =
        query + 1 +
        (offsets != nullptr ? Within(offsets[offset_at], -kFar, kFar) : length - queries);
    return {window > 0 ? Within(next - window, 0, end) : 0, Within(next, 0, end)};
  }

  const int64_t* offsets = nullptr;
  const int64_t* lengths = nullptr;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t window = 0;
  bool is_causal = false;
  bool any = false;  // If not, every query has all the keys.

  // Beyond every extent, and far from overflow.
  static constexpr int64_t kFar = int64_t{1} << 60;

  BRAID_HOST_DEVICE static int64_t Within(int64_t x, int64_t low, int64_t high) {
    return x < low ? low : (x > high ? high : x);
  }
};

// A key's level is its score where q and k are zero: `fill` unless it is kept, plus the mask. One
// at or below this counts as hidden. Exporters write -10000, a type's lowest number or -infinity.
inline constexpr float kHiddenLevel = -5000;

// How far a row's hidden keys lie below one that it sees, given the highest level of each kind.
BRAID_HOST_DEVICE inline float LevelGap(float seen, float hidden) {
  return hidden == -INFINITY ? INFINITY : seen - hidden;
}

// Whether hidden keys get a weight of exactly 0 and add nothing, so that skipping them changes no
// result. The last three are the largest magnitudes in q, k and v; none may be NaN or infinite.
BRAID_HOST_DEVICE inline bool MaySkipHidden(float gap, float scale, int64_t depth, float q, float k,
                                            float v) {
  // Products move two scores toward each other by at most half of this, and exp(-128) is 0.
  const float reach = 4 * static_cast<float>(depth) * q * k * (scale < 0 ? -scale : scale);
  return reach + 256 < gap && v < INFINITY;
}

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_ATTENTION_H_
