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

  // Where a bag's entries are in the indices and the weights. The two broadcast, as in a Mul.
  struct Bag {
    BRAID_HOST_DEVICE int64_t PickAt(int64_t i) const {
      return picks.first + (picks.count == 1 ? 0 : i);
    }
    BRAID_HOST_DEVICE int64_t ScaleAt(int64_t i) const {
      return scales.first + (scales.count == 1 ? 0 : i);
    }

    Range picks;
    Range scales;
    int64_t count = 0;
    int64_t uncounted = 0;  // Entries after it that a mean divides by all the same.
  };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const Bag bag = Find(io, at.of[0]);
    const int64_t columns = width - at.of[1] < kColumns ? width - at.of[1] : kColumns;
    double totals[kColumns];
    for (double& total : totals) total = mode == kMax ? -HUGE_VAL : 0;
    int64_t taken = 0;
    for (int64_t i = 0; i < bag.count; ++i) {
      const int64_t row = RowOf(io, bag.PickAt(i));
      if (row < 0) continue;
      ++taken;
      const double scale = weights < 0 ? 1 : io.Real(kWeights, bag.ScaleAt(i));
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
    for (int64_t column = 0; column < columns; ++column) {
      io.SetReal(kResult, at.of[0] * width + at.of[1] + column,
                 taken == 0 ? OfNothing() : totals[column] / Divisor(bag, taken));
    }
  }

  template <class Io>
  BRAID_HOST_DEVICE Bag Find(Io& io, int64_t number) const {
    const int64_t length = indices < 0 ? rows : indices;
    const int64_t start = io.Integer(kBounds, 2 * number);
    const int64_t end = io.Integer(kBounds, 2 * number + 1);
    Bag bag;
    bag.picks = RangeOf(start, end, length);
    bag.scales = weights < 0 ? bag.picks : RangeOf(start, end, weights);
    if (number == open_bag && bag.picks.count > 0) {
      bag.uncounted = length - bag.picks.first - bag.picks.count;
      if (mode == kMax) {
        bag.picks.count += bag.uncounted;
        bag.scales = RangeOf(start, length, weights < 0 ? length : weights);
      }
    }
    bag.count = bag.picks.count == 1 ? bag.scales.count : bag.picks.count;
    const bool strays = padding >= 0 && start < end && (start < 0 || end > length);
    if (strays || (bag.scales.count != bag.count && bag.scales.count != 1)) {
      io.ReportOutOfRange();
      bag.count = 0;
    }
    return bag;
  }

  // The row of the table for an entry, or -1 if that is padding or a fault.
  template <class Io>
  BRAID_HOST_DEVICE int64_t RowOf(Io& io, int64_t entry) const {
    const int64_t index = indices < 0 ? entry : io.Integer(kIndices, entry);
    const int64_t row = index < 0 ? index + rows : index;
    if (row >= 0 && row < rows) return row == padding && (index >= 0 || wraps_padding) ? -1 : row;
    io.ReportOutOfRange();
    return -1;
  }

  BRAID_HOST_DEVICE double OfNothing() const {
    return mode == kMax && !zero_if_empty ? -HUGE_VAL : 0;
  }
  BRAID_HOST_DEVICE double Divisor(const Bag& bag, int64_t taken) const {
    return mode == kMean ? static_cast<double>(taken + bag.uncounted) : 1;
  }

  // What a Slice by the bag's bounds takes from a list of this length.
  BRAID_HOST_DEVICE static Range RangeOf(int64_t start, int64_t end, int64_t length) {
    int64_t bounds[2] = {start, end};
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
  int64_t padding = -1;   // A row that is skipped.
  int64_t open_bag = -1;  // The last one, with the attribute "open_end".
  Mode mode = kSum;
  bool zero_if_empty = false;
  bool wraps_padding = true;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_BAGS_H_
