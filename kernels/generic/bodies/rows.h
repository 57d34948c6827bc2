// Bodies in which a thread takes a whole row or matrix.

#ifndef BRAID_KERNELS_GENERIC_BODIES_ROWS_H_
#define BRAID_KERNELS_GENERIC_BODIES_ROWS_H_

#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// CumSum and CumProd. The counters are the first element of a row in the result and in input 0.
struct Cumulate {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    Total total(multiplies);
    for (int64_t step = 0; step < length; ++step) {
      const int64_t i = reverse ? length - 1 - step : step;
      const Total before = total;
      total.Include(io, 0, at.of[1] + i * x_stride);
      (exclusive ? before : total).Store(io, at.of[0] + i * y_stride);
    }
  }

  int64_t length = 0;
  int64_t y_stride = 0;
  int64_t x_stride = 0;
  bool multiplies = false;
  bool exclusive = false;
  bool reverse = false;
};

// TopK, by a heap of positions in scratch whose root is the worst. A long row is cut into parts,
// and a second pass chooses among their heaps. The counters are the row in the results, the row in
// input 0, the heap, and the part.
struct Select {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t* const heap = static_cast<int64_t*>(io.scratch()) + at.of[2];
    const int64_t row = at.of[1];
    // The second pass finds the parts' heaps side by side, and keeps the first as its own.
    const bool merges = last && parts > 1;
    const int64_t begin = merges ? 0 : at.of[3] * (length / parts);
    int64_t end = at.of[3] + 1 == parts ? length : begin + length / parts;
    if (merges) {
      end = parts * k;
    } else {
      for (int64_t i = k; i-- > 0;) Sink(io, row, heap, i, k, begin + i);
    }
    Entry worst = Read(io, row, heap[0]);
    for (int64_t i = begin + k; i < end; ++i) {
      const Entry offered = Read(io, row, merges ? heap[i] : i);
      if (!offered.Beats(worst)) continue;
      Sink(io, row, heap, 0, k, offered.position);
      worst = Read(io, row, heap[0]);
    }
    for (int64_t left = last ? k : 0; left-- > 0;) {
      const int64_t target = at.of[0] + left * y_stride;
      io.SetBits(kResult, target, io.Bits(0, row + heap[0] * x_stride));
      if (io.Has(kSecondResult)) io.SetBits(kSecondResult, target, heap[0]);
      Sink(io, row, heap, 0, left, heap[left]);
    }
  }

  struct Entry {
    BRAID_HOST_DEVICE bool Beats(const Entry& other) const {
      return merit != other.merit ? merit > other.merit : position < other.position;
    }

    uint64_t merit;
    int64_t position;
  };

  template <class Io>
  BRAID_HOST_DEVICE Entry Read(const Io& io, int64_t row, int64_t position) const {
    const uint64_t rank = io.Rank(0, row + position * x_stride);
    return {largest ? rank : ~rank, position};
  }

  // Puts `position` at or below the vacant `slot`, in a heap of `size`.
  template <class Io>
  BRAID_HOST_DEVICE __attribute__((noinline)) void Sink(const Io& io, int64_t row, int64_t* heap,
                                                        int64_t slot, int64_t size,
                                                        int64_t position) const {
    const Entry sinking = Read(io, row, position);
    for (int64_t child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
      Entry worse = Read(io, row, heap[child]);
      if (child + 1 < size) {
        if (const Entry other = Read(io, row, heap[child + 1]); worse.Beats(other)) {
          worse = other;
          ++child;
        }
      }
      if (worse.Beats(sinking)) break;
      heap[slot] = worse.position;
    }
    heap[slot] = position;
  }

  int64_t length = 0;
  int64_t k = 0;
  int64_t parts = 1;  // Each has at least k elements.
  int64_t y_stride = 0;
  int64_t x_stride = 0;
  bool largest = true;
  bool last = true;  // Whether this pass writes the results.
};

// Gaussian elimination with partial pivoting, on a copy in scratch. The counters are the result and
// the matrix.
struct Determinant {
  using Usual = FixedTypes<>;

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    double* const a = static_cast<double*>(io.scratch()) + at.of[0] * n * n;
    for (int64_t row = 0; row < n; ++row) {
      for (int64_t column = 0; column < n; ++column) {
        a[row * n + column] = io.Real(0, at.of[1] + row * row_stride + column * column_stride);
      }
    }
    double product = 1;
    for (int64_t step = 0; step < n; ++step) {
      int64_t pivot = step;
      for (int64_t row = step + 1; row < n; ++row) {
        const double size = fabs(a[row * n + step]);
        if (size > fabs(a[pivot * n + step]) || portable::IsNan(size)) pivot = row;
      }
      for (int64_t column = step; pivot != step && column < n; ++column) {
        const double held = a[step * n + column];
        a[step * n + column] = a[pivot * n + column];
        a[pivot * n + column] = held;
      }
      const double diagonal = a[step * n + step];
      product *= pivot == step ? diagonal : -diagonal;
      for (int64_t row = step + 1; diagonal != 0 && row < n; ++row) {
        Subtract(a[row * n + step] / diagonal, a + step * n + step + 1, a + row * n + step + 1,
                 n - step - 1);
      }
    }
    io.SetReal(kResult, at.of[0], product);
  }

  // Takes `factor` times one row from another, in groups that a compiler makes vectors of.
  BRAID_HOST_DEVICE static void Subtract(double factor, const double* __restrict from,
                                         double* __restrict to, int64_t count) {
    for (; count >= 4; count -= 4, from += 4, to += 4) {
      const double left[4] = {to[0] - factor * from[0], to[1] - factor * from[1],
                              to[2] - factor * from[2], to[3] - factor * from[3]};
      for (int i = 0; i < 4; ++i) to[i] = left[i];
    }
    for (int64_t i = 0; i < count; ++i) to[i] -= factor * from[i];
  }

  int64_t n = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_ROWS_H_
