// Bodies that compact, sort and look up. Operands are row-major unless a counter follows them, and
// counter 0 is the item's number.

#ifndef BRAID_KERNELS_GENERIC_BODIES_SEARCHING_H_
#define BRAID_KERNELS_GENERIC_BODIES_SEARCHING_H_

#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// The first number from `begin` that is not `before`, which holds up to some point only; or `end`.
template <class Before>
BRAID_HOST_DEVICE int64_t Bisect(int64_t begin, int64_t end, const Before& before) {
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    if (before(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// TruePositions: the positions of a mask's true elements, then room that is not written, and last
// their count. Counts climb a tree in scratch, and come down as the number of true elements that
// precede each node. An item is a node, whose children are nodes or elements.
struct Compact {
  enum Pass : int { kCount, kClimb, kDescend, kWrite };
  static constexpr int64_t kChildren = 128;

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t* const tree = static_cast<int64_t*>(io.scratch());
    const int64_t node = level + at.of[0];
    const int64_t begin = at.of[0] * kChildren;
    const int64_t end = begin + kChildren < children ? begin + kChildren : children;
    if (pass == kCount || pass == kClimb) {
      int64_t count = 0;
      for (int64_t i = begin; i < end; ++i) {
        count += pass == kClimb ? tree[below + i] : static_cast<int64_t>(io.Bits(0, i) != 0);
      }
      tree[node] = count;
      return;
    }
    // The root keeps the count of all.
    int64_t before = node == root ? 0 : tree[node];
    if (pass == kDescend) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t count = tree[below + i];
        tree[below + i] = before;
        before += count;
      }
      return;
    }
    if (begin == 0) io.SetBits(kResult, children, tree[root]);
    for (int64_t i = begin; i < end; ++i) {
      if (io.Bits(0, i) != 0) io.SetBits(kResult, before++, i);
    }
  }

  int64_t level = 0;  // Where the nodes of this pass, their children and the root are in scratch.
  int64_t below = 0;
  int64_t root = 0;
  int64_t children = 0;  // Of all these nodes.
  Pass pass = kCount;
};

// UnravelPositions: the index that each row-major position has in the shape that input 1 lists. The
// result has a row for each axis.
struct Unravel {
  using Usual = FixedTypes<0, 1, kResult>;

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    uint64_t rest = io.Bits(0, at.of[0]);
    for (int64_t axis = rank - 1; axis > 0; --axis) {
      const uint64_t extent = io.Bits(1, axis);
      // Narrow division is faster.
      const uint64_t outer = (rest | extent) >> 32 == 0
                                 ? static_cast<uint32_t>(rest) / static_cast<uint32_t>(extent)
                                 : rest / extent;
      io.SetBits(kResult, axis * positions + at.of[0], rest - outer * extent);
      rest = outer;
    }
    io.SetBits(kResult, at.of[0], rest);
  }

  int64_t rank = 1;
  int64_t positions = 0;
};

// GroupSlices, by a stable merge sort. The result's rows are the slices' positions in rising order;
// for each slice, the position of the first that equals it; and for each such first, how many do
// (for the others, 0). Scratch has two orders, which the merges read and write in turn, and then a
// row of keys for each slice.
struct SortSlices {
  enum Pass : int {
    kKeys,   // An item is an element. Counters 1 and 2 are input 0 and the key.
    kMerge,  // An item is `chunk` places of the longer runs.
    kGroup,  // An item is a place in the order.
  };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t* const orders = static_cast<int64_t*>(io.scratch());
    uint64_t* const keys = static_cast<uint64_t*>(io.scratch()) + 2 * slices;
    if (pass == kKeys) {
      keys[at.of[2]] = io.Rank(0, at.of[1]);
    } else if (pass == kMerge) {
      Merge(keys, orders + from, orders + slices - from, at.of[0] * chunk);
    } else {
      Group(io, keys, orders + from, at.of[0]);
    }
  }

  // The slice at a place of the order that this pass reads. The first is not stored.
  BRAID_HOST_DEVICE int64_t At(const int64_t* order, int64_t place) const {
    return run == 1 ? place : order[place];
  }

  BRAID_HOST_DEVICE bool Below(const uint64_t* keys, const int64_t* order, int64_t place,
                               int64_t other) const {
    const uint64_t* const a = keys + At(order, place) * size;
    const uint64_t* const b = keys + At(order, other) * size;
    for (int64_t i = 0; i < size; ++i) {
      if (a[i] != b[i]) return a[i] < b[i];
    }
    return false;
  }

  BRAID_HOST_DEVICE int64_t Clip(int64_t place) const { return place < slices ? place : slices; }

  BRAID_HOST_DEVICE void Merge(const uint64_t* keys, const int64_t* order, int64_t* merged,
                               int64_t first) const {
    const int64_t begin = first - first % (2 * run);
    const int64_t middle = Clip(begin + run);
    const int64_t end = Clip(middle + run);
    // Earlier chunks take the runs up to `left` and `right`, whose sum is therefore known.
    const int64_t sum = first + middle;
    int64_t left =
        Bisect(sum - end > begin ? sum - end : begin, first < middle ? first : middle,
               [&](int64_t place) { return !Below(keys, order, sum - place - 1, place); });
    int64_t right = sum - left;
    for (int64_t place = first; place < Clip(first + chunk); ++place) {
      const bool takes_right = left == middle || (right < end && Below(keys, order, right, left));
      merged[place] = At(order, takes_right ? right++ : left++);
    }
  }

  template <class Io>
  BRAID_HOST_DEVICE void Group(Io& io, const uint64_t* keys, const int64_t* order,
                               int64_t place) const {
    const auto lower = [&](int64_t other) { return Below(keys, order, other, place); };
    const auto equal = [&](int64_t later) { return !Below(keys, order, place, later); };
    const bool leads = place == 0 || lower(place - 1);
    int64_t end = leads ? place + 1 : place;
    if (leads && end < slices && equal(end)) end = Bisect(end, slices, equal);
    const int64_t slice = At(order, place);
    io.SetBits(kResult, place, slice);
    io.SetBits(kResult, slices + slice, leads ? slice : At(order, Bisect(0, place, lower)));
    io.SetBits(kResult, 2 * slices + slice, end - place);
  }

  int64_t slices = 0;
  int64_t size = 0;   // The elements of one.
  int64_t run = 1;    // The length of the runs that are sorted so far.
  int64_t chunk = 1;  // Divides twice that.
  int64_t from = 0;   // Where the order that is read starts: 0 or `slices`.
  Pass pass = kKeys;
};

// KeptBoxes: the positions in the scores of the boxes that survive, the best of each list first;
// then room that is not written, and last their count. A list is a class of an image. Input 2 has
// the most boxes to keep, the threshold of overlap and perhaps that of scores.
//
// Scratch has a row for each list, with a heap of candidates at its start and the kept boxes from
// its end backwards. Then come the lists' counts. Counter 1 is the boxes.
struct Suppress {
  enum Pass : int {
    kKeep,   // An item is a list.
    kCount,  // One item turns the counts into running sums.
    kWrite,  // An item is a list.
  };
  struct Box {
    double low[2];
    double high[2];
  };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const int64_t list = at.of[0];
    int64_t* const row = static_cast<int64_t*>(io.scratch()) + list * boxes;
    int64_t* const counts = static_cast<int64_t*>(io.scratch()) + lists * boxes;
    if (pass == kKeep) {
      counts[list] = Keep(io, at.of[1], list * boxes, row);
    } else if (pass == kCount) {
      for (int64_t i = 1; i < lists; ++i) counts[i] += counts[i - 1];
      io.SetBits(kResult, lists * boxes, lists > 0 ? counts[lists - 1] : 0);
    } else {
      const int64_t before = list > 0 ? counts[list - 1] : 0;
      for (int64_t i = 0; before + i < counts[list]; ++i) {
        io.SetBits(kResult, before + i, list * boxes + row[boxes - 1 - i]);
      }
    }
  }

  template <class Io>
  BRAID_HOST_DEVICE int64_t Keep(Io& io, int64_t image, int64_t scores, int64_t* heap) const {
    const double* const limits = io.Doubles(2);
    int64_t waiting = 0;
    for (int64_t i = 0; i < boxes; ++i) {
      if (!limits_scores || io.Real(1, scores + i) > limits[2]) heap[waiting++] = i;
    }
    for (int64_t i = waiting / 2; i-- > 0;) Sink(io, scores, heap, i, waiting);
    const auto kept = [&](int64_t i) -> int64_t& { return heap[boxes - 1 - i]; };
    int64_t count = 0;
    while (waiting > 0 && static_cast<double>(count) < limits[0]) {
      const int64_t best = heap[0];
      heap[0] = heap[--waiting];
      Sink(io, scores, heap, 0, waiting);
      const Box box = Read(io, image + 4 * best);
      int64_t i = 0;
      while (i < count && !Overlap(box, Read(io, image + 4 * kept(i)), limits[1])) ++i;
      if (i == count) kept(count++) = best;
    }
    return count;
  }

  template <class Io>
  BRAID_HOST_DEVICE __attribute__((noinline)) void Sink(const Io& io, int64_t scores, int64_t* heap,
                                                        int64_t slot, int64_t size) const {
    const auto beats = [&](int64_t a, int64_t b) {
      const uint64_t mine = io.Rank(1, scores + a);
      const uint64_t theirs = io.Rank(1, scores + b);
      return mine != theirs ? mine > theirs : a < b;
    };
    const int64_t sinking = heap[slot];
    for (int64_t child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
      if (child + 1 < size && beats(heap[child + 1], heap[child])) ++child;
      if (beats(sinking, heap[child])) break;
      heap[slot] = heap[child];
    }
    heap[slot] = sinking;
  }

  template <class Io>
  BRAID_HOST_DEVICE Box Read(const Io& io, int64_t offset) const {
    Box box{};
    for (int axis = 0; axis < 2; ++axis) {
      const double a = io.Real(0, offset + axis);
      const double b = io.Real(0, offset + axis + 2);
      box.low[axis] = centered ? a - b / 2 : a < b ? a : b;
      box.high[axis] = centered ? a + b / 2 : a < b ? b : a;
    }
    return box;
  }

  // The ratio is rounded as a threshold in float32 was. A NaN coordinate makes it NaN.
  BRAID_HOST_DEVICE static bool Overlap(const Box& a, const Box& b, double threshold) {
    double shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const double side = (a.high[axis] < b.high[axis] ? a.high[axis] : b.high[axis]) -
                          (a.low[axis] > b.low[axis] ? a.low[axis] : b.low[axis]);
      if (side <= 0) return false;
      shared *= side;
    }
    const double areas = (a.high[0] - a.low[0]) * (a.high[1] - a.low[1]) +
                         (b.high[0] - b.low[0]) * (b.high[1] - b.low[1]);
    return static_cast<float>(shared / (areas - shared)) > static_cast<float>(threshold);
  }

  int64_t lists = 0;
  int64_t boxes = 0;
  bool centered = false;
  bool limits_scores = false;
  Pass pass = kKeep;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_SEARCHING_H_
