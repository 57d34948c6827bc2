// What the bodies of FusedAttention share: their arguments, and the rules for masks and NaNs.

#ifndef BRAID_KERNELS_CUDA_BODIES_ATTENTION_ARGS_H_
#define BRAID_KERNELS_CUDA_BODIES_ATTENTION_ARGS_H_

#include <cstdint>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/walk.h"

namespace braid::cuda {

// The rows of q that a warp takes, and the keys that a block holds at a time.
inline constexpr int kWarpRows = 16;
inline constexpr int kTileKeys = 64;

// How a product of q and k becomes a score, and a row of NaNs a result.
struct ScoreRules {
  Operand mask;
  const uint8_t* keep = nullptr;
  int64_t mask_stride = 0;  // From one key to the next.
  int64_t keep_stride = 0;
  float scale = 1;
  float fill = 0;
  bool zero_nans = false;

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

struct AttentionArgs {
  // The operands' places in `batch`. Rows have only the first four.
  enum : uint8_t { kY, kQ, kMask, kKeep, kK, kV };
  // A part's record for a row is its sums for each column, then its peak, then its sum of terms.
  static constexpr int kPartTail = 2;

  // Rows run over the queries, and then over heads that share their keys and values.
  BRAID_HOST_DEVICE portable::Offsets<4> RowAt(const portable::Offsets<6>& start,
                                               int64_t row) const {
    const int64_t query = queries.Split(row);
    portable::Offsets<4> at;
    for (int i = 0; i < 4; ++i) {
      at.of[i] = start.of[i] + query * query_strides[i] + row * head_strides[i];
    }
    return at;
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
  int64_t query_strides[4] = {};
  int64_t head_strides[4] = {};

  // A block takes one part of the keys for `warps` times kWarpRows rows.
  int warps = 1;
  Divisor bands;
  Divisor parts;
  int64_t part_keys = 0;     // A multiple of kTileKeys.
  float* records = nullptr;  // By batch, row and part. Null if there is one part.

  Walk<6> batch;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ATTENTION_ARGS_H_
