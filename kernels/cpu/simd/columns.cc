#include "kernels/cpu/simd/columns.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/columns.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

using Wide = hn::Vec<decltype(kDoubles)>;

// So many rows are read side by side, for each load and store of the totals.
constexpr int kRowsTogether = 8;

template <class D>
HWY_INLINE hn::Vec<D> LoadSome(D tag, const hn::TFromD<D>* p, int64_t left) {
  return left >= static_cast<int64_t>(hn::MaxLanes(tag)) ? hn::LoadU(tag, p)
                                                         : hn::LoadN(tag, p, left);
}

template <class D>
HWY_INLINE void StoreSome(hn::Vec<D> v, D tag, hn::TFromD<D>* p, int64_t left) {
  left >= static_cast<int64_t>(hn::MaxLanes(tag)) ? hn::StoreU(v, tag, p)
                                                  : hn::StoreN(v, tag, p, left);
}

// Floats, in vectors of T.
template <class T>
HWY_INLINE auto LoadAs(const float* p, int64_t left) {
  if constexpr (std::is_same_v<T, float>) {
    return LoadUpTo(p, left);
  } else {
    return hn::PromoteTo(kDoubles, LoadSome(hn::Half<Floats>(), p, left));
  }
}

// Calls `visit(rows, first row, column, left)` for vectors of T. `rows` is a constant, and so is
// `left` for all but the last vector.
template <class T, class Visitor>
HWY_INLINE void ForEachStack(const Columns& given, Visitor visit) {
  constexpr int64_t kWidth = hn::MaxLanes(hn::ScalableTag<T>());
  const Columns x = given;
  const auto sweep = [&](auto rows, const float* first) HWY_ATTR __attribute__((always_inline)) {
    int64_t i = 0;
    for (; i + kWidth <= x.count; i += kWidth) visit(rows, first + i, i, kWidth);
    if (i < x.count) visit(rows, first + i, i, x.count - i);
  };
  int64_t row = 0;
  for (; row + kRowsTogether <= x.rows; row += kRowsTogether)
    sweep(std::integral_constant<int, kRowsTogether>(), x.data + row * x.stride);
  for (; row < x.rows; ++row) sweep(std::integral_constant<int, 1>(), x.data + row * x.stride);
}

// In pairs, so that no step waits for more than a few others.
template <int kRows, class T, auto kCombine>
HWY_INLINE auto FoldStack(const float* x, int64_t stride, int64_t left) {
  if constexpr (kRows == 1) {
    return LoadAs<T>(x, left);
  } else {
    return kCombine(FoldStack<kRows / 2, T, kCombine>(x, stride, left),
                    FoldStack<kRows / 2, T, kCombine>(x + kRows / 2 * stride, stride, left));
  }
}

template <class T, auto kCombine>
void Fold(const Columns& x, T* totals) {
  constexpr hn::ScalableTag<T> kTag;
  ForEachStack<T>(x, [=, stride = x.stride](auto rows, const float* first, int64_t i, int64_t left)
                         HWY_ATTR __attribute__((always_inline)) {
                           StoreSome(kCombine(LoadSome(kTag, totals + i, left),
                                              FoldStack<rows, T, kCombine>(first, stride, left)),
                                     kTag, totals + i, left);
                         });
}

HWY_INLINE Wide Plus(Wide a, Wide b) { return hn::Add(a, b); }
HWY_INLINE Wide Times(Wide a, Wide b) { return hn::Mul(a, b); }
// A NaN may be missed by this, but it spreads through the sum.
HWY_INLINE Vec Higher(Vec a, Vec b) { return hn::Max(a, b); }

constexpr int64_t kSoftmaxColumns = 256;

// The peaks count apart from the other terms, whose sum may be far too small to add to 1.
template <bool kLogarithm>
void SoftmaxBlock(const Columns& x, float* y, int64_t y_stride) {
  HWY_ALIGN float peaks[kSoftmaxColumns];
  HWY_ALIGN float ties[kSoftmaxColumns];
  HWY_ALIGN double sums[kSoftmaxColumns];
  const int64_t padded = (x.count + kLanes - 1) / kLanes * kLanes;
  std::fill_n(peaks, padded, -kInfinity);
  std::fill_n(ties, padded, -1.0F);
  std::fill_n(sums, padded, 0.0);
  Fold<float, Higher>(x, peaks);
  for (int64_t top = 0; top < x.rows; top += kRowsTogether) {
    for (int64_t i = 0, left = x.count; left > 0; i += kLanes, left -= kLanes) {
      const Vec peak = hn::Load(kFloats, peaks + i);
      Vec sum = hn::Zero(kFloats);
      Vec tied = hn::Load(kFloats, ties + i);
      for (int64_t row = top; row < std::min(top + kRowsTogether, x.rows); ++row) {
        const Vec shifted = hn::Sub(LoadUpTo(x.data + row * x.stride + i, left), peak);
        Vec e = ExpOfNegative(shifted);
        if constexpr (kLogarithm) {
          const auto is_peak = hn::Eq(shifted, hn::Zero(kFloats));
          tied = hn::MaskedAddOr(tied, is_peak, tied, Splat(1));
          e = hn::IfThenZeroElse(is_peak, e);
        } else {
          StoreUpTo(e, y + row * y_stride + i, left);
        }
        sum = hn::Add(sum, e);
      }
      hn::Store(tied, kFloats, ties + i);
      double* const upper = sums + i + kLanes / 2;
      hn::Store(hn::Add(hn::Load(kDoubles, sums + i), hn::PromoteLowerTo(kDoubles, sum)), kDoubles,
                sums + i);
      hn::Store(hn::Add(hn::Load(kDoubles, upper), hn::PromoteUpperTo(kDoubles, sum)), kDoubles,
                upper);
    }
  }
  for (int64_t i = 0; i < x.count; i += kLanes) {
    const auto half = [&](int64_t at) HWY_ATTR {
      return hn::DemoteTo(hn::Half<Floats>(), hn::Load(kDoubles, sums + at));
    };
    const Vec sum = hn::Combine(kFloats, half(i + kLanes / 2), half(i));
    const Vec rest = hn::Add(sum, hn::Load(kFloats, ties + i));
    hn::Store(kLogarithm ? hn::IfThenElse(hn::IsNaN(rest), rest, hn::Log1p(kFloats, rest))
                         : hn::Div(Splat(1), sum),
              kFloats, ties + i);
  }
  for (int64_t row = 0; row < x.rows; ++row, y += y_stride) {
    for (int64_t i = 0, left = x.count; left > 0; i += kLanes, left -= kLanes) {
      const Vec by = hn::Load(kFloats, ties + i);
      StoreUpTo(kLogarithm ? hn::Sub(hn::Sub(LoadUpTo(x.data + row * x.stride + i, left),
                                             hn::Load(kFloats, peaks + i)),
                                     by)
                           : hn::Mul(LoadUpTo(y + i, left), by),
                y + i, left);
    }
  }
}

template <bool kLogarithm>
void SoftmaxColumns(const Columns& x, float* y, int64_t y_stride) {
  for (int64_t i = 0; i < x.count; i += kSoftmaxColumns) {
    SoftmaxBlock<kLogarithm>({x.data + i, x.rows, x.stride, std::min(kSoftmaxColumns, x.count - i)},
                             y + i, y_stride);
  }
}

void AddMoments(const Columns& x, const float* pivots, double* sums, double* squares) {
  ForEachStack<double>(x, [=, stride = x.stride](
                              auto rows, const float* first, int64_t i,
                              int64_t left) HWY_ATTR __attribute__((always_inline)) {
    const Wide pivot = LoadAs<double>(pivots + i, left);
    Wide sum = hn::Zero(kDoubles);
    Wide square = sum;
#pragma GCC unroll 8
    for (int row = 0; row < decltype(rows)::value; ++row) {
      const Wide difference = hn::Sub(LoadAs<double>(first + row * stride, left), pivot);
      sum = hn::Add(sum, difference);
      square = hn::MulAdd(difference, difference, square);
    }
    StoreSome(hn::Add(LoadSome(kDoubles, sums + i, left), sum), kDoubles, sums + i, left);
    StoreSome(hn::Add(LoadSome(kDoubles, squares + i, left), square), kDoubles, squares + i, left);
  });
}

void AddRowMoments(const float* x, int64_t count, float pivot, double* sum, double* squares) {
  constexpr int kChains = 4;
  constexpr int64_t kWidth = kLanes / 2;
  const Wide zero = hn::Zero(kDoubles);
  const Wide pivots = hn::Set(kDoubles, pivot);
  Wide first[kChains] = {zero, zero, zero, zero};
  Wide second[kChains] = {zero, zero, zero, zero};
  const auto add = [&](int chain, Wide difference) HWY_ATTR {
    first[chain] = hn::Add(first[chain], difference);
    second[chain] = hn::MulAdd(difference, difference, second[chain]);
  };
  int64_t i = 0;
  while (i + kChains * kWidth <= count) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; ++chain, i += kWidth)
      add(chain, hn::Sub(LoadAs<double>(x + i, kWidth), pivots));
  }
  for (; i < count; i += kWidth) {
    add(0, hn::IfThenElseZero(hn::FirstN(kDoubles, count - i),
                              hn::Sub(LoadAs<double>(x + i, count - i), pivots)));
  }
  *sum += hn::ReduceSum(kDoubles, Plus(Plus(first[0], first[1]), Plus(first[2], first[3])));
  *squares += hn::ReduceSum(kDoubles, Plus(Plus(second[0], second[1]), Plus(second[2], second[3])));
}

void Standardize(const Columns& given, const Standardization& parameters, float* y) {
  const Columns x = given;
  const Standardization by = parameters;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t i = 0, left = x.count; left > 0; i += kLanes, left -= kLanes) {
      const Vec centred =
          hn::Sub(LoadUpTo(x.data + row * x.stride + i, left), LoadUpTo(by.mean + i, left));
      StoreUpTo(hn::MulAdd(centred, LoadUpTo(by.factor + i, left), LoadUpTo(by.offset + i, left)),
                y + row * x.stride + i, left);
    }
  }
}

void StandardizeRow(const float* x, int64_t count, const Standardization& by, float* y) {
  const Vec mean = Splat(*by.mean);
  const Vec factor = Splat(*by.factor);
  const Vec offset = Splat(*by.offset);
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    StoreUpTo(hn::MulAdd(hn::Sub(LoadUpTo(x + i, left), mean), factor, offset), y + i, left);
  }
}

const ColumnFunctions* Table() {
  static constexpr ColumnFunctions kTable = {
      .sum = Fold<double, Plus>,
      .product = Fold<double, Times>,
      .max = Fold<float, Larger>,
      .min = Fold<float, Smaller>,
      .softmax = SoftmaxColumns<false>,
      .log_softmax = SoftmaxColumns<true>,
      .add_moments = AddMoments,
      .standardize = Standardize,
      .add_row_moments = AddRowMoments,
      .standardize_row = StandardizeRow,
  };
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Table);

const ColumnFunctions& AcrossColumns() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace braid::cpu::simd
#endif
