#include "kernels/cpu/simd/extremes.h"

#include <algorithm>

#include "kernels/cpu/simd/sort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/extremes.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/keys-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

// A long row is read once, in blocks of this many vectors. Only the best block is read again.
constexpr int64_t kBlockVectors = 32;
// Up to this many vectors of keys are put in order by comparing all pairs.
constexpr int64_t kCountedVectors = 8;

// What to xor elements with, so that the wanted extreme is the largest.
template <class D>
HWY_INLINE hn::Vec<D> FlipFor(D d, bool largest) {
  if (largest) return hn::Zero(d);
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::SignBit(d);
  } else {
    return hn::Set(d, -1);
  }
}

// Finds the extreme of rows that are at least a vector long. The last vector of a row, and the
// last block, overlap the one before.
template <class D>
class RowSearcher {
 public:
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;

  HWY_INLINE explicit RowSearcher(const ExtremeSearch& search)
      : flip_(FlipFor(kD, search.largest)), length_(search.length), last_(search.last) {}

  HWY_INLINE int64_t Find(const T* x) const {
    constexpr int64_t kBlock = kBlockVectors * kN;
    if (length_ <= kBlock) return Locate(x, length_, PeakOf(x, length_));
    T best = 0;
    int64_t best_begin = 0;
    for (int64_t done = 0; done < length_ && !portable::IsNan(best); done += kBlock) {
      const int64_t skipped = std::min(done, length_ - kBlock);
      const int64_t begin = last_ ? length_ - kBlock - skipped : skipped;
      const T peak = hn::GetLane(PeakOf(x + begin, kBlock));
      if (done > 0 && peak <= best) continue;
      best = peak;
      best_begin = begin;
    }
    return best_begin + Locate(x + best_begin, kBlock, hn::Set(kD, best));
  }

 private:
  static constexpr D kD{};
  static constexpr int64_t kN = hn::MaxLanes(D());

  HWY_INLINE V At(const T* x) const { return hn::Xor(hn::LoadU(kD, x), flip_); }

  // In every lane.
  HWY_INLINE V PeakOf(const T* x, int64_t count) const {
    V even = At(x);
    V odd = At(x + count - kN);
    [[maybe_unused]] auto nans = hn::MaskFalse(kD);
    if constexpr (hwy::IsFloat<T>()) nans = hn::IsEitherNaN(even, odd);
    for (int64_t i = kN; i + kN < count; i += 2 * kN) {
      const V a = At(x + i);
      const V b = At(x + std::min(i + kN, count - kN));
      even = hn::Max(even, a);
      odd = hn::Max(odd, b);
      if constexpr (hwy::IsFloat<T>()) nans = hn::Or(nans, hn::IsEitherNaN(a, b));
    }
    if constexpr (hwy::IsFloat<T>()) {
      if (!hn::AllFalse(kD, nans)) return hn::NaN(kD);
    }
    return hn::MaxOfLanes(kD, hn::Max(even, odd));
  }

  // Without a branch on the data, which would be mispredicted for each row.
  HWY_INLINE int64_t Locate(const T* x, int64_t count, V peak) const {
    using Index = hwy::MakeSigned<T>;
    const hn::RebindToSigned<D> di;
    const Index turn = last_ ? -1 : 0;
    const auto none = hn::Set(di, hwy::LimitsMax<Index>());
    auto least = none;
    for (int64_t done = 0; done < count; done += kN) {
      const int64_t i = std::min(done, count - kN);
      const V v = At(x + i);
      auto hit = hn::Eq(v, peak);
      if constexpr (hwy::IsFloat<T>()) hit = hn::Or(hit, hn::IsNaN(v));
      const auto places = hn::Xor(hn::Iota(di, i), hn::Set(di, turn));
      least = hn::Min(least, hn::IfThenElse(hn::RebindMask(di, hit), places, none));
    }
    return hn::ReduceMin(di, least) ^ turn;
  }

  const V flip_;
  const int64_t length_;
  const bool last_;
};

template <class D>
void SearchRows(const ExtremeSearch& search, const hn::TFromD<D>* x, int64_t rows,
                int64_t* positions) {
  const RowSearcher<D> searcher(search);
  const int64_t stride = search.stride;
  for (int64_t row = 0; row < rows; ++row) positions[row] = searcher.Find(x + row * stride);
}

// `load(place, i)` gives that element of a vector of rows, from row i on.
template <class T, class Loader>
HWY_INLINE void SearchSideBySide(const ExtremeSearch& search, int64_t rows, int64_t* positions,
                                 Loader load) {
  using Index = hwy::MakeSigned<T>;
  const hn::ScalableTag<T> d;
  const hn::RebindToSigned<decltype(d)> di;
  constexpr int64_t kN = hn::MaxLanes(d);
  HWY_ALIGN T peaks[kMostSearchedRows];
  HWY_ALIGN Index places[kMostSearchedRows];
  const auto flip = FlipFor(d, search.largest);
  for (int64_t step = 0; step < search.length; ++step) {
    const int64_t place = search.last ? search.length - 1 - step : step;
    const auto here = hn::Set(di, static_cast<Index>(place));
    for (int64_t i = 0; i < rows; i += kN) {
      auto peak = hn::Xor(load(place, i), flip);
      auto found = here;
      if (step > 0) {
        const auto held = hn::Load(d, peaks + i);
        auto stays = hn::Le(peak, held);
        if constexpr (hwy::IsFloat<T>()) stays = hn::Or(stays, hn::IsNaN(held));
        peak = hn::IfThenElse(stays, held, peak);
        found = hn::IfThenElse(hn::RebindMask(di, stays), hn::Load(di, places + i), here);
      }
      hn::Store(peak, d, peaks + i);
      hn::Store(found, di, places + i);
    }
  }
  std::copy_n(places, rows, positions);
}

template <class T>
void Along(const ExtremeSearch& search, const std::byte* data, int64_t rows, int64_t* positions) {
  using Wide = hn::ScalableTag<T>;
  using Narrow = hn::Full128<T>;
  const auto* const x = reinterpret_cast<const T*>(data);
  if (search.length >= int64_t{hn::MaxLanes(Wide())})
    return SearchRows<Wide>(search, x, rows, positions);
  if (search.length >= int64_t{hn::MaxLanes(Narrow())}) {
    return SearchRows<Narrow>(search, x, rows, positions);
  }
  const int64_t stride = search.stride;
  SearchSideBySide<T>(search, rows, positions, [&](int64_t place, int64_t i) HWY_ATTR {
    HWY_ALIGN T lanes[hn::MaxLanes(Wide())];
    for (int64_t lane = 0; lane < std::ssize(lanes); ++lane) {
      lanes[lane] = x[std::min(i + lane, rows - 1) * stride + place];
    }
    return hn::Load(Wide(), lanes);
  });
}

template <class T>
void Across(const ExtremeSearch& search, const std::byte* data, int64_t rows, int64_t* positions) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kN = hn::MaxLanes(d);
  const int64_t stride = search.stride;
  SearchSideBySide<T>(search, rows, positions, [&](int64_t place, int64_t i) HWY_ATTR {
    const T* const x = reinterpret_cast<const T*>(data) + place * stride + i;
    return rows - i >= kN ? hn::LoadU(d, x) : hn::LoadN(d, x, rows - i);
  });
}

// Lists `items` by falling keys, and equal ones as they come. `keys` has room for whole vectors.
template <class Key>
HWY_NOINLINE void OrderByCounting(const Key* keys, const Key* items, int64_t count, Key* ordered) {
  const hn::ScalableTag<Key> d;
  constexpr int64_t kN = hn::MaxLanes(d);
  HWY_ALIGN Key ranks[kCountedVectors * kN];
  for (int64_t i = 0; i < count; i += kN) {
    const auto mine = hn::LoadU(d, keys + i);
    auto rank = hn::Set(d, static_cast<Key>(i));
    int64_t j = 0;
    // A true lane is -1.
    for (; j < i; ++j) rank = hn::Add(rank, hn::VecFromMask(d, hn::Gt(mine, hn::Set(d, keys[j]))));
    for (auto later = hn::Iota(d, 0); j < std::min(i + kN, count); ++j) {
      const auto other = hn::Set(d, keys[j]);
      const auto ties = hn::And(hn::Eq(other, mine), hn::Gt(later, hn::Zero(d)));
      rank = hn::Sub(rank, hn::VecFromMask(d, hn::Or(hn::Gt(other, mine), ties)));
      later = hn::Sub(later, hn::Set(d, 1));
    }
    for (; j < count; ++j) {
      rank = hn::Sub(rank, hn::VecFromMask(d, hn::Gt(hn::Set(d, keys[j]), mine)));
    }
    hn::Store(rank, d, ranks + i);
  }
  for (int64_t i = 0; i < count; ++i) ordered[ranks[i]] = items[i];
}

// One pass deals the row into groups. The k-th largest of their maxima is a bound that at least k
// elements reach, and seldom many more. A second pass collects those, and only they are sorted.
template <class T>
class TopSearcher {
 public:
  HWY_INLINE TopSearcher(const TopSearch& search, const T* x, std::byte* scratch)
      : flip_(FlipFor(kKeys, search.largest)),
        x_(x),
        length_(search.length),
        k_(search.k),
        keys_(reinterpret_cast<Key*>(scratch)),
        places_(keys_ + search.Room()),
        entries_(reinterpret_cast<Entry*>(places_ + search.Room())) {}

  HWY_INLINE void Run(T* values, int64_t* positions) {
    const auto emit = [&](int64_t i, int64_t position) {
      values[i] = x_[position];
      if (positions != nullptr) positions[i] = position;
    };
    const int64_t count = Collect(FindBound());
    if (count <= kCounted) {
      Key ordered[kCounted];
      OrderByCounting(keys_, places_, count, ordered);
      for (int64_t i = 0; i < k_; ++i) emit(i, ordered[i]);
      return;
    }
    for (int64_t i = 0; i < count; ++i) entries_[i] = EntryOf(keys_[i], places_[i]);
    SortFront(entries_, count, k_);
    for (int64_t i = 0; i < k_; ++i) emit(i, PositionIn(entries_[i]));
  }

 private:
  using Key = hwy::MakeSigned<T>;
  using Entry = decltype(EntryOf(Key(), Key()));
  using Keys = hn::Vec<hn::ScalableTag<Key>>;
  static constexpr hn::ScalableTag<T> kElements{};
  static constexpr hn::ScalableTag<Key> kKeys{};
  static constexpr int64_t kN = hn::MaxLanes(kKeys);
  static constexpr int64_t kCounted = kCountedVectors * kN;

  HWY_INLINE Keys KeysAt(int64_t i) const {
    return hn::Xor(KeysOf(hn::LoadU(kElements, x_ + i)), flip_);
  }

  HWY_INLINE Key FindBound() {
    // A long row gets enough groups that no maximum waits for the one before.
    const int64_t groups =
        std::max((2 * k_ + kN - 1) / kN, length_ >= 64 * kN ? 4 : int64_t{1}) * kN;
    if (2 * groups > length_) return hwy::LimitsMin<Key>();
    Key* const peaks = keys_;
    for (int64_t g = 0; g < groups; g += kN) hn::StoreU(KeysAt(g), kKeys, peaks + g);
    for (int64_t i = groups; i + kN <= length_; i += groups) {
      const int64_t reached = std::min(groups, length_ - i);
      for (int64_t g = 0; g + kN <= reached; g += kN) {
        hn::StoreU(hn::Max(hn::LoadU(kKeys, peaks + g), KeysAt(i + g)), kKeys, peaks + g);
      }
    }
    if (groups > kCounted) {
      hwy::VQSelect(peaks, groups, k_ - 1, hwy::SortDescending());
      return peaks[k_ - 1];
    }
    Key ordered[kCounted];
    OrderByCounting(peaks, peaks, groups, ordered);
    return ordered[k_ - 1];
  }

  HWY_INLINE int64_t Collect(Key least) {
    const Keys bound = hn::Set(kKeys, least);
    // Elsewhere a branch around the stores would be mispredicted too often.
    const bool is_sparse = length_ > 8 * kN * k_;
    int64_t count = 0;
    int64_t i = 0;
    const auto take = [&](Keys keys, auto wanted) HWY_ATTR {
      if (is_sparse && hn::AllFalse(kKeys, wanted)) return;
      hn::CompressStore(keys, wanted, kKeys, keys_ + count);
      count += hn::CompressStore(hn::Iota(kKeys, i), wanted, kKeys, places_ + count);
    };
    for (; count < k_ && i + kN <= length_; i += kN) {
      const Keys keys = KeysAt(i);
      take(keys, hn::Ge(keys, bound));
    }
    // With k in hand, a tie with the bound comes too late.
    for (; i + kN <= length_; i += kN) {
      const Keys keys = KeysAt(i);
      take(keys, hn::Gt(keys, bound));
    }
    if (i < length_) {
      const Keys keys = hn::Xor(KeysOf(hn::LoadN(kElements, x_ + i, length_ - i)), flip_);
      take(keys, hn::And(hn::Ge(keys, bound), hn::FirstN(kKeys, length_ - i)));
    }
    return count;
  }

  const Keys flip_;
  const T* const x_;
  const int64_t length_;
  const int64_t k_;
  Key* const keys_;
  Key* const places_;
  Entry* const entries_;
};

template <class T>
HWY_FLATTEN void Top(const TopSearch& search, const std::byte* x, std::byte* scratch,
                     std::byte* values, int64_t* positions) {
  TopSearcher<T>(search, reinterpret_cast<const T*>(x), scratch)
      .Run(reinterpret_cast<T*>(values), positions);
}

template <class T>
constexpr ExtremeFunctions kExtremes = {Along<T>, Across<T>, Top<T>};

const ExtremeFunctions* ChooseExtremes(portable::Element element) {
  if (element == portable::kElementOf<float>) return &kExtremes<float>;
  if (element == portable::kElementOf<double>) return &kExtremes<double>;
  if (element == portable::kElementOf<int32_t>) return &kExtremes<int32_t>;
  return element == portable::kElementOf<int64_t> ? &kExtremes<int64_t> : nullptr;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ChooseExtremes);

const ExtremeFunctions* FindExtremes(portable::Element element) {
  return HWY_DYNAMIC_DISPATCH(ChooseExtremes)(element);
}

}  // namespace braid::cpu::simd
#endif
