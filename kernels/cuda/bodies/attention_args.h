// What the bodies of FusedAttention share: their arguments, and the rules for masks and NaNs.

#ifndef BRAID_KERNELS_CUDA_BODIES_ATTENTION_ARGS_H_
#define BRAID_KERNELS_CUDA_BODIES_ATTENTION_ARGS_H_

#include <cstdint>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/walk.h"
#include "kernels/portable/attention.h"

namespace braid::cuda {

// The rows of q that a warp takes, and the keys that a block holds at a time.
inline constexpr int kWarpRows = 16;
inline constexpr int kTileKeys = 64;
// Of the heads that go to cuDNN.
inline constexpr int kWidestSdpaHead = 128;

// How a product of q and k becomes a score, and a row of NaNs a result.
struct ScoreRules {
  Operand mask;
  const uint8_t* keep = nullptr;
  int64_t mask_stride = 0;  // From one key to the next.
  int64_t keep_stride = 0;
  float scale = 1;
  float fill = 0;
  bool zero_nans = false;
  bool zero_empty_rows = false;
  portable::KeyLimits limits;

  BRAID_HOST_DEVICE bool Keeps(int64_t keep_at, int64_t key) const {
    return keep == nullptr || keep[keep_at + key * keep_stride] != 0;
  }

  // The score of a key, in the row whose masks start at `mask_at` and `keep_at`.
  BRAID_HOST_DEVICE float Masked(float scaled, int64_t mask_at, int64_t keep_at,
                                 int64_t key) const {
    const float score = Keeps(keep_at, key) ? scaled : fill;
    return mask.data != nullptr ? score + Floats::Load(mask, mask_at + key * mask_stride) : score;
  }

  // Whether a row whose terms add up to `sum` gives zeros for seeing no key.
  BRAID_HOST_DEVICE bool IsCleared(float sum, int64_t mask_at, int64_t keep_at,
                                   const portable::KeyRange& range) const {
    if (sum > 0 || !zero_empty_rows) return false;
    BRAID_NO_UNROLL
    for (int64_t key = range.begin; key < range.end; ++key) {
      if (Masked(0, mask_at, keep_at, key) != -INFINITY) return false;
    }
    return true;
  }

  // What turns a row's terms into weights. Their sum is NaN if a score is NaN or infinite, and 0
  // if every score is minus infinity.
  BRAID_HOST_DEVICE float Normalizer(float sum) const {
    return sum > 0 ? 1 / sum : (zero_nans ? 0.0F : NAN);
  }
};

// What is taken from each score of a row, given the highest so far. Rows that are all minus
// infinity so far must give terms of 0, since a later key may yet count.
BRAID_HOST_DEVICE inline float ShiftFor(float peak) { return peak == -INFINITY ? 0 : peak; }

// A NaN stays in a row's sum, but becomes 0 before it meets the values, as `zero_nans` needs.
BRAID_HOST_DEVICE inline float ZeroIfNan(float term) { return term > 0 ? term : 0; }

// The vectors of q, k, v or the result: one for each row or key.
struct HeadVectors {
  void* data = nullptr;
  int64_t stride = 0;  // Within a vector.
  int length = 0;
  bool packed = false;  // Every vector is whole, aligned runs of 16 bytes.
};

// A row's masks hide every key outside `range`, by this portable::LevelGap.
struct UnmaskedKeys {
  portable::KeyRange range;
  float gap = 0;
};

// The largest magnitude in each of q, k and v is found in this many parts.
inline constexpr int kMagnitudeParts = 128;

struct AttentionArgs {
  // The operands' places in `batch`. Rows have only those before kK.
  enum : uint8_t { kY, kQ, kMask, kKeep, kUnmasked, kK, kV, kOffsets, kLengths, kOperands };
  using Start = portable::Offsets<kOperands>;
  using Row = portable::Offsets<kK>;
  // A part's record for a row is its sums for each column, then its peak, then its sum of terms.
  static constexpr int kPartTail = 2;

  // Rows run over the queries, and then over heads that share their keys and values.
  BRAID_HOST_DEVICE Row RowAt(const Start& start, int64_t row) const {
    const int64_t query = queries.Split(row);
    Row at;
    for (int i = 0; i < kK; ++i) {
      at.of[i] = start.of[i] + query * query_strides[i] + row * head_strides[i];
    }
    return at;
  }

  BRAID_HOST_DEVICE portable::KeyRange RangeOf(const Start& start, int64_t row) const {
    return rules.limits.For(queries.Split(row), start.of[kOffsets], start.of[kLengths]);
  }

  BRAID_HOST_DEVICE bool IsCleared(float sum, const Start& start, int64_t row) const {
    const Row at = RowAt(start, row);
    return rules.IsCleared(sum, at.of[kMask], at.of[kKeep], RangeOf(start, row));
  }

  HeadVectors y;
  HeadVectors q;
  HeadVectors k;
  HeadVectors v;
  Element element = {};
  ScoreRules rules;

  int64_t keys = 0;
  int64_t k_stride = 0;  // From one key to the next.
  int64_t v_stride = 0;
  Divisor rows;
  Divisor queries;
  int64_t query_strides[kK] = {};
  int64_t head_strides[kK] = {};

  // A block takes one part of the keys for `warps` times kWarpRows rows.
  int warps = 1;
  Divisor bands;
  Divisor parts;
  int64_t part_keys = 0;     // A multiple of kTileKeys.
  float* records = nullptr;  // By batch, row and part. Null if there is one part.

  // What SurveyMasks and MeasureMagnitudes have found. Both are null if they have not run.
  const UnmaskedKeys* unmasked = nullptr;
  const float* magnitudes = nullptr;

  Walk<kOperands> batch;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ATTENTION_ARGS_H_
