// What a decoder does to its queries, keys and values before attention. Each body lists what the
// counters of its loop follow.

#ifndef BRAID_KERNELS_GENERIC_BODIES_DECODING_H_
#define BRAID_KERNELS_GENERIC_BODIES_DECODING_H_

#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// FusedRotaryEmbedding turns a pair of elements: the first of them in the result and in input 0,
// its cosine and its sine as if the position were 0, and the position.
struct Rotate {
  using Usual = FixedTypes<3>;

  // Counts a negative position from the back, as Gather does. False if it is out of range.
  BRAID_HOST_DEVICE bool Settle(int64_t& row) const {
    if (row < 0) row += rows;
    return row >= 0 && row < rows;
  }

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t row = io.Has(3) ? io.Integer(3, at.of[4]) : 0;
    if (!Settle(row)) {
      io.SetBits(kResult, at.of[0], 0);
      io.SetBits(kResult, at.of[0] + second[0], 0);
      return io.ReportOutOfRange();
    }
    const int64_t cos = at.of[2] + row * row_strides[0];
    const int64_t sin = at.of[3] + row * row_strides[1];
    const double a = io.Real(0, at.of[1]);
    const double b = io.Real(0, at.of[1] + second[1]);
    io.SetReal(kResult, at.of[0], a * io.Real(1, cos) - b * io.Real(2, sin));
    io.SetReal(kResult, at.of[0] + second[0],
               b * io.Real(1, cos + second[2]) + a * io.Real(2, sin + second[3]));
  }

  int64_t second[4] = {};  // From a pair's first element to its second, for each of those counters.
  int64_t rows = 1;        // Of the tables that positions index.
  int64_t row_strides[2] = {};
};

// AppendToCache: the result, the past or else the new tokens, the starts, and the token's place in
// that input. For new tokens, the result's counter stays at the sequence's start.
struct Append {
  // Whether a sequence can have its new tokens there.
  BRAID_HOST_DEVICE bool Allows(int64_t start) const {
    return start >= 0 && start <= past && start <= total - tokens;
  }

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const int64_t start = io.Integer(2, at.of[2]);
    const bool allowed = Allows(start);
    if (!allowed) io.ReportOutOfRange();
    if (copies_past) {
      return io.SetBits(kResult, at.of[0], allowed && at.of[3] < start ? io.Bits(0, at.of[1]) : 0);
    }
    if (!allowed) return;
    io.SetBits(kResult, at.of[0] + (start + at.of[3]) * stride, io.Bits(1, at.of[1]));
    if (!in_place || at.of[3] + 1 < tokens) return;
    for (int64_t place = start + tokens; place < total; ++place) {
      io.SetBits(kResult, at.of[0] + place * stride, 0);
    }
  }

  int64_t past = 0;  // Lengths along the sequence.
  int64_t tokens = 0;
  int64_t total = 0;
  int64_t stride = 0;  // The result's, along it.
  bool in_place = false;
  bool copies_past = false;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_DECODING_H_
