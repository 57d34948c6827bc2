// How gathers and scatters read their indices, with the type and the form settled.

#ifndef BRAID_KERNELS_CPU_INDEXING_LOOKUP_H_
#define BRAID_KERNELS_CPU_INDEXING_LOOKUP_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/launch.h"
#include "kernels/generic/bodies/indexing.h"

namespace braid::cpu {

// One element of an int32 or int64 operand.
inline int64_t LoadIndex(DType dtype, const std::byte* data, int64_t offset) {
  return dtype == kInt64 ? Load<int64_t>(data, offset) : Load<int32_t>(data, offset);
}

// Starts to fetch a row that is needed soon. The processor follows a long one by itself.
inline void PrefetchRow(const void* row, int64_t bytes) {
  constexpr int64_t kLine = kLineFloats * sizeof(float);
  const auto* const first = static_cast<const std::byte*>(row);
  bytes = std::min(bytes, 8 * kLine);
  for (int64_t i = 0; i < bytes; i += kLine) __builtin_prefetch(first + i);
  __builtin_prefetch(first + bytes - 1);
}

// Does what generic::Lookup does, for the indices in input 1.
template <class Index, bool kTuples>
class IndexReader {
 public:
  IndexReader(const generic::Lookup& lookup, const engine::LaunchArgs& args)
      : lookup_(lookup),
        indices_(args.input<Index>(1)),
        faults_(args.faults),
        extent_(lookup.extents[0]),
        stride_(lookup.strides[0]) {}

  // False, and a fault, if an index is out of range.
  [[gnu::always_inline]] bool Find(int64_t tuple, int64_t& offset) const {
    if constexpr (kTuples) {
      return lookup_.Find(*this, tuple, offset);
    } else {
      int64_t index = indices_[tuple];
      index += extent_ & (index >> 63);
      if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(extent_)) [[unlikely]] {
        ReportOutOfRange();
        return false;
      }
      offset = index * stride_;
      return true;
    }
  }

  // Copies elements of one contiguous row for as long as consecutive indices lie within it, and
  // returns how many.
  template <int64_t kBytes>
  [[gnu::noinline]] int64_t PickFromRow(int64_t first, int64_t count, const std::byte* row,
                                        std::byte* to) const {
    if (kTuples || stride_ != kBytes) return 0;
    const Index* const indices = indices_ + first;
    const auto extent = static_cast<uint64_t>(extent_);
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i < count; ++i) {
      if (static_cast<uint64_t>(indices[i]) >= extent) break;
      std::memcpy(to + i * kBytes, row + indices[i] * kBytes, kBytes);
    }
    return i;
  }

  // For generic::Lookup.
  int64_t Integer(int /*operand*/, int64_t offset) const { return indices_[offset]; }
  void ReportOutOfRange() const { faults_.Report(engine::Fault::kIndexOutOfRange); }

 private:
  const generic::Lookup& lookup_;
  const Index* const indices_;
  const engine::FaultSink& faults_;
  const int64_t extent_;
  const int64_t stride_;
};

// Returns `visit(std::type_identity<Reader>{})` for the IndexReader that suits.
template <class Visitor>
auto VisitIndexReader(const generic::Lookup& lookup, DType dtype, Visitor visit) {
  const auto of = [&]<class Index>(Index /*zero*/) {
    return lookup.length == 1 ? visit(std::type_identity<IndexReader<Index, false>>{})
                              : visit(std::type_identity<IndexReader<Index, true>>{});
  };
  return dtype == kInt64 ? of(int64_t{0}) : of(int32_t{0});
}

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_INDEXING_LOOKUP_H_
