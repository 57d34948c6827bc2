#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_BLOCKS_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_BLOCKS_H_

#include <cstdint>
#include <optional>

#include "engine/passes/decompose/term.h"

namespace braid::engine {

// Lines a tensor up with scales or zero points that each serve a block of one of its axes. Whole
// blocks get an axis of their own, along which those broadcast. Otherwise they are repeated.
class QuantizedBlocks {
 public:
  // `extent` is that of the axis, if it is known. A size of 0 means no blocks, and changes nothing.
  QuantizedBlocks(const Term& x, int64_t rank, int64_t axis, std::optional<int64_t> extent,
                  int64_t size)
      : x_(x),
        axis_(axis),
        size_(size),
        are_whole_(size > 0 && extent && *extent % size == 0 && rank < kMaxRank) {}

  Term Values() const {
    if (!are_whole_) return x_;
    return x_.Reshape(
        {x_.Extents(0, axis_), x_.Extent(axis_) / size_, size_, x_.Extents(axis_ + 1)});
  }

  // A parameter, which then broadcasts to Values().
  Term Spread(const Term& parameter) const {
    if (size_ == 0) return parameter;
    if (are_whole_) return parameter.Unsqueeze({axis_ + 1});
    return parameter.Gather(Iota(x_.Extent(axis_)) / size_, axis_);
  }

  // From the shape of Values() to that of the tensor.
  Term Join(const Term& y) const { return are_whole_ ? y.Reshape({x_.Extents()}) : y; }

 private:
  Term x_;
  int64_t axis_;
  int64_t size_;
  bool are_whole_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_BLOCKS_H_
