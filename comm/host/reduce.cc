#include "comm/host/reduce.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "Eigen/Core"
#include "absl/log/log.h"

namespace braid::host {
namespace {

using Sources = std::span<const std::byte* const>;

// Totals of this many elements stay in the first-level cache.
constexpr int64_t kBlock = 512;

template <class T, class Total, class Combine, class Finish>
void Fold(Sources sources, std::byte* out, int64_t count, Combine combine, Finish finish) {
  Total totals[kBlock];
  for (int64_t begin = 0; begin < count; begin += kBlock) {
    const int64_t size = std::min(kBlock, count - begin);
    const T* first = reinterpret_cast<const T*>(sources[0]) + begin;
    const T* second = reinterpret_cast<const T*>(sources[1]) + begin;
    for (int64_t i = 0; i < size; ++i) {
      totals[i] = combine(static_cast<Total>(first[i]), static_cast<Total>(second[i]));
    }
    for (const std::byte* source : sources.subspan(2)) {
      const T* next = reinterpret_cast<const T*>(source) + begin;
      for (int64_t i = 0; i < size; ++i) {
        totals[i] = combine(totals[i], static_cast<Total>(next[i]));
      }
    }
    T* results = reinterpret_cast<T*>(out) + begin;
    for (int64_t i = 0; i < size; ++i) results[i] = static_cast<T>(finish(totals[i]));
  }
}

// Elements are compared as `Value`, added as `Sum`, and averaged as `Wide`.
template <class T, class Value, class Sum, class Wide>
void ReduceAs(Reduction reduction, Sources sources, std::byte* out, int64_t count) {
  const auto same = [](auto x) { return x; };
  const auto add = []<class U>(U a, U b) -> U { return a + b; };
  const auto is_nan = [](Value x) {
    if constexpr (std::is_floating_point_v<Value>) return std::isnan(x);
    return false;
  };
  switch (reduction) {
    case Reduction::kSum:
      return Fold<T, Sum>(sources, out, count, add, same);
    case Reduction::kMean:
      return Fold<T, Wide>(sources, out, count, add,
                           [n = static_cast<Wide>(sources.size())](Wide x) { return x / n; });
    case Reduction::kMin:
      return Fold<T, Value>(
          sources, out, count, [&](Value a, Value b) { return b < a || is_nan(b) ? b : a; }, same);
    case Reduction::kMax:
      return Fold<T, Value>(
          sources, out, count, [&](Value a, Value b) { return b > a || is_nan(b) ? b : a; }, same);
  }
}

template <class T, class Value = T>
constexpr auto kFloats = ReduceAs<T, Value, Value, Value>;
template <class T, class Wide>
constexpr auto kIntegers = ReduceAs<T, T, std::make_unsigned_t<T>, Wide>;

auto ReducerFor(DType dtype) {
  switch (dtype) {
    case kFloat32:
      return kFloats<float>;
    case kFloat64:
      return kFloats<double>;
    case kFloat16:
      return kFloats<Eigen::half, float>;
    case kBFloat16:
      return kFloats<Eigen::bfloat16, float>;
    case kInt8:
      return kIntegers<int8_t, int32_t>;
    case kUInt8:
      return kIntegers<uint8_t, int32_t>;
    case kInt32:
      return kIntegers<int32_t, int64_t>;
    case kUInt32:
      return kIntegers<uint32_t, int64_t>;
    case kInt64:
      return kIntegers<int64_t, __int128>;
    case kUInt64:
      return kIntegers<uint64_t, __int128>;
    default:
      LOG(FATAL) << "no reduction of " << DTypeName(dtype);
  }
}

}  // namespace

void Reduce(DType dtype, Reduction reduction, Sources sources, std::byte* out, int64_t count) {
  if (sources.size() > 1) {
    ReducerFor(dtype)(reduction, sources, out, count);
  } else if (out != sources[0]) {
    std::memcpy(out, sources[0], count * DTypeSize(dtype));
  }
}

Slice SliceOf(int64_t count, engine::Share share) {
  // Whole cache lines, so that two ranks seldom write to the same one.
  constexpr int64_t kGrain = 64;
  const int64_t each = (count + share.ranks * kGrain - 1) / (share.ranks * kGrain) * kGrain;
  const int64_t begin = std::min(count, each * share.rank);
  return {begin, std::min(each, count - begin)};
}

}  // namespace braid::host
