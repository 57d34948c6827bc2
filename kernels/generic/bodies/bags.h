#ifndef BRAID_KERNELS_GENERIC_BODIES_BAGS_H_
#define BRAID_KERNELS_GENERIC_BODIES_BAGS_H_

#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// EmbeddingBag, on row-major operands. An item is a few neighboring columns of one bag. Counters 0
// and 1 are the bag and the first of those columns.
struct ReduceBag {
  enum Input : int { kTable, kBounds, kIndices, kWeights };
  enum Mode : int { kSum, kMean, kMax };
  static constexpr int kColumns = 8;

  struct Range {
    int64_t first = 0;
    int64_t count = 0;
  };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const Range picks = RangeOf(io, at.of[0], indices < 0 ? rows : indices);
    const Range scales = weights < 0 ? picks : RangeOf(io, at.of[0], weights);
    // The two broadcast, as in a Mul.
    int64_t count = picks.count == 1 ? scales.count : picks.count;
    if (scales.count != count && scales.count != 1) {
      io.ReportOutOfRange();
      count = 0;
    }
    const int64_t columns = width - at.of[1] < kColumns ? width - at.of[1] : kColumns;
    double totals[kColumns];
    for (double& total : totals) total = mode == kMax ? -HUGE_VAL : 0;
    for (int64_t i = 0; i < count; ++i) {
      int64_t row = picks.first + (picks.count == 1 ? 0 : i);
      if (indices >= 0) row = io.Integer(kIndices, row);
      if (row < 0) row += rows;
      if (row < 0 || row >= rows) {
        io.ReportOutOfRange();
        break;
      }
      const double scale =
          weights < 0 ? 1 : io.Real(kWeights, scales.first + (scales.count == 1 ? 0 : i));
      for (int64_t column = 0; column < columns; ++column) {
        const double value = scale * io.Real(kTable, row * width + at.of[1] + column);
        double& total = totals[column];
        if (mode != kMax) {
          total += value;
        } else if (value > total || portable::IsNan(value)) {
          total = value;
        }
      }
    }
    const double divisor = mode == kMean && count > 0 ? static_cast<double>(count) : 1;
    for (int64_t column = 0; column < columns; ++column) {
      io.SetReal(kResult, at.of[0] * width + at.of[1] + column, totals[column] / divisor);
    }
  }

  // What a Slice by the bag's bounds takes from a list of this length.
  template <class Io>
  BRAID_HOST_DEVICE static Range RangeOf(const Io& io, int64_t bag, int64_t length) {
    int64_t bounds[2] = {io.Integer(kBounds, 2 * bag), io.Integer(kBounds, 2 * bag + 1)};
    for (int64_t& bound : bounds) {
      if (bound < 0) bound += length;
      bound = bound < 0 ? 0 : bound > length ? length : bound;
    }
    return {bounds[0], bounds[1] > bounds[0] ? bounds[1] - bounds[0] : 0};
  }

  int64_t rows = 0;  // Of the table.
  int64_t width = 0;
  int64_t indices = -1;  // The lengths of these lists, or -1 if they are omitted.
  int64_t weights = -1;
  Mode mode = kSum;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_BAGS_H_
