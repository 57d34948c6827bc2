// Gathers and scatters. Each body lists what the counters of its loop follow.

#ifndef BRAID_KERNELS_GENERIC_BODIES_INDEXING_H_
#define BRAID_KERNELS_GENERIC_BODIES_INDEXING_H_

#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// Turns a tuple of indices in input 1 into an offset.
struct Lookup {
  // False, and a fault, if an index is out of range.
  template <class Io>
  BRAID_HOST_DEVICE bool Find(Io& io, int64_t tuple, int64_t& offset) const {
    offset = 0;
    for (int i = 0; i < length; ++i) {
      int64_t index = io.Integer(1, tuple + i * step);
      if (index < 0) index += extents[i];
      if (index < 0 || index >= extents[i]) {
        io.ReportOutOfRange();
        return false;
      }
      offset += index * strides[i];
    }
    return true;
  }

  int length = 0;
  int64_t step = 0;  // From one index of a tuple to the next.
  int64_t extents[portable::kMaxLoopRank] = {};
  int64_t strides[portable::kMaxLoopRank] = {};
};

// The result, input 0 as if every index were 0, and the indices.
struct Pick {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t offset = 0;
    const bool found = lookup.Find(io, at.of[2], offset);
    io.SetBits(kResult, at.of[0], found ? io.Bits(0, at.of[1] + offset) : 0);
  }

  Lookup lookup;
};

// The result and input 0.
struct Duplicate {
  static constexpr bool kMovesRows = true;

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    io.SetBits(kResult, at.of[0], io.Bits(0, at.of[1]));
  }
};

// Copies part of an operand to part of the result, or fills that with `value`. The counters are
// those of Duplicate.
struct CopyBox {
  static constexpr int kValue = -1;

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    if (source == kValue) return io.SetReal(kResult, to + at.of[0], value);
    io.SetBits(kResult, to + at.of[0], io.Bits(source, from + at.of[1]));
  }

  int source = kValue;
  int64_t from = 0;
  int64_t to = 0;
  double value = 0;
};

// A scatter in which the last update of a slice wins, in three passes. The updates clear a word of
// scratch for their slice, raise it to their own number, and write if it has stayed so. A maximum
// of integers does not depend on the order of the threads.
//
// The counters are the result and the slice's word (both as if every index were 0), the indices,
// the updates, and the update's number.
struct Overwrite {
  enum Pass : int { kClear, kClaim, kWrite };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t slice = 0;
    if (!lookup.Find(io, at.of[2], slice)) return;
    int64_t* const winner = static_cast<int64_t*>(io.scratch()) + at.of[1] + slice;
    if (pass != kWrite) {
      Mark(winner, at.of[4]);
    } else if (*winner == at.of[4]) {
      io.SetBits(kResult, at.of[0] + slice * slice_size, io.Bits(2, at.of[3]));
    }
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): the built-in functions write to it.
  BRAID_HOST_DEVICE void Mark(int64_t* winner, int64_t number) const {
#ifdef __CUDA_ARCH__
    if (pass == kClear) *winner = 0;
    if (pass == kClaim) atomicMax(reinterpret_cast<long long*>(winner), number);
#else
    if (pass == kClear) return __atomic_store_n(winner, 0, __ATOMIC_RELAXED);
    int64_t seen = __atomic_load_n(winner, __ATOMIC_RELAXED);
    while (seen < number && !__atomic_compare_exchange_n(winner, &seen, number, true,
                                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
#endif
  }

  Lookup lookup;  // Counts slices.
  int64_t slice_size = 1;
  Pass pass = kClear;
};

// A scatter with a reduction. One thread applies, in order, all the updates that could meet. The
// counters are those of Overwrite, for the first of these.
struct Accumulate {
  enum Reduction : int { kAdd, kMul, kMax, kMin };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    for (int64_t i = 0; i < count; ++i) {
      int64_t slice = 0;
      if (!lookup.Find(io, at.of[2] + i * index_step, slice)) continue;
      Apply(io, at.of[0] + slice * slice_size, at.of[3] + i * update_step);
    }
  }

  template <class Io>
  BRAID_HOST_DEVICE void Apply(Io& io, int64_t target, int64_t update) const {
    if (reduction == kAdd || reduction == kMul) {
      Total total(reduction == kMul);
      total.Include(io, kResult, target);
      total.Include(io, 2, update);
      return total.Store(io, target);
    }
    uint64_t held = io.Rank(kResult, target);
    uint64_t offered = io.Rank(2, update);
    if (reduction == kMin) {
      // Adding one takes a NaN from the top to the bottom, so it wins here too.
      const uint64_t turn = io.IsFloat(2) ? 1 : 0;
      held = ~(held + turn);
      offered = ~(offered + turn);
    }
    if (offered > held) io.SetBits(kResult, target, io.Bits(2, update));
  }

  Lookup lookup;
  int64_t slice_size = 1;
  int64_t count = 0;
  int64_t index_step = 0;
  int64_t update_step = 0;
  Reduction reduction = kAdd;
};

// TensorScatter: the result at the sequence's start, the update, the write indices, and the place
// in the update's sequence.
struct WriteSequence {
  using Usual = FixedTypes<2>;
  static constexpr bool kMovesRows = true;

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t first = io.Has(2) ? io.Integer(2, at.of[2]) : 0;
    if (circular) first = first % room + room;
    if (!circular && (first < 0 || first >= room - at.of[3])) return io.ReportOutOfRange();
    const int64_t place = circular ? (first + at.of[3]) % room : first + at.of[3];
    io.SetBits(kResult, at.of[0] + place * stride, io.Bits(1, at.of[1]));
  }

  int64_t room = 0;  // The result's extent and stride along the sequence.
  int64_t stride = 0;
  bool circular = false;
};

// ReverseSequence: the result, input 0 at time 0, the lengths, and the time.
struct Reverse {
  using Usual = FixedTypes<1>;
  static constexpr bool kMovesRows = true;

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t length = io.Integer(1, at.of[2]);
    if (length < 0 || length > steps) {
      io.ReportOutOfRange();
      length = 0;
    }
    const int64_t time = at.of[3] < length ? length - 1 - at.of[3] : at.of[3];
    io.SetBits(kResult, at.of[0], io.Bits(0, at.of[1] + time * stride));
  }

  int64_t steps = 0;
  int64_t stride = 0;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_INDEXING_H_
