#include "kernels/cpu/simd/tile.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/tile.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/tile-inl.h"
#include "kernels/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

// Whether a mask costs nothing, so that any tile can end within a vector.
constexpr bool kMasksTiles = HWY_TARGET <= HWY_AVX3;

// `edge` is for the last vector of each row.
template <int kRows, int kVectors>
HWY_INLINE void AddRows(const float* first, int64_t stride, hn::Mask<Floats> edge,
                        Vec (&sums)[kRows][kVectors]) {
  ForEachSum(sums, [=](Vec& sum, int row, int column) HWY_ATTR {
    const float* const from = first + row * stride + column;
    sum = hn::Add(sum, kMasksTiles && column == (kVectors - 1) * kLanes
                           ? hn::MaskedLoad(edge, kFloats, from)
                           : hn::LoadU(kFloats, from));
  });
}

// Highway has these instructions only in a target of its own, which would compile all else again.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Vec MulAddPairs(Vec a, Vec b, Vec sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}

HWY_INLINE Vec RoundToPairs(Vec first, Vec second) {
  Vec pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(first.raw), "v"(second.raw));
  return pairs;
}
#elif HWY_TARGET != HWY_AVX2
// The baseline emulates them, so every machine can test their callers.
constexpr hn::Repartition<hwy::bfloat16_t, Floats> kPairs;

HWY_INLINE Vec MulAddPairs(Vec a, Vec b, Vec sum) {
  return hn::Add(sum,
                 hn::WidenMulPairwiseAdd(kFloats, hn::BitCast(kPairs, a), hn::BitCast(kPairs, b)));
}

HWY_INLINE Vec RoundToPairs(Vec first, Vec second) {
  return hn::BitCast(kFloats, hn::OrderedDemote2To(kPairs, first, second));
}
#endif

#if HWY_TARGET != HWY_AVX2
void PairColumns(const float* from, int64_t count, float* to) {
  for (int64_t i = 0, left = count; left > 0; i += 2 * kLanes, left -= 2 * kLanes) {
    const Vec second = left > kLanes ? LoadUpTo(from + i + kLanes, left - kLanes) : Splat(0);
    hn::StoreU(RoundToPairs(LoadUpTo(from + i, left), second), kFloats, to + i / 2);
  }
}

void PairRows(const float* from, int64_t rows, int64_t width, float* to) {
  for (int64_t row = 0; row < rows; row += 2, from += 2 * width, to += width) {
    for (int64_t i = 0; i < width; i += kLanes) {
      const Vec even = hn::LoadU(kFloats, from + i);
      const Vec odd = row + 1 < rows ? hn::LoadU(kFloats, from + width + i) : Splat(0);
      hn::StoreU(RoundToPairs(hn::InterleaveWholeLower(kFloats, even, odd),
                              hn::InterleaveWholeUpper(kFloats, even, odd)),
                 kFloats, to + i);
    }
  }
}
#endif

// How a tile reads a row of b, and multiplies by it.
template <auto kMulAdd, class Stored = float>
struct TileForm {
  static HWY_INLINE Vec Add(Vec a, Vec b, Vec sum) { return kMulAdd(a, b, sum); }

  static HWY_INLINE Vec Load(const float* row, int64_t column) {
    if constexpr (std::is_same_v<Stored, float>) {
      return hn::LoadU(kFloats, row + column);
    } else {
      const auto words = hn::LoadU(hn::Half<Floats>(), row + column / 2);
      return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<Stored, Floats>(), words));
    }
  }
};

struct RunsForm : TileForm<AddProduct> {};

// One step of the depth.
template <class Form, int kRows, int kVectors>
HWY_INLINE void AddProducts(const float* const (&rows)[kRows], int64_t k, const float* b,
                            Vec (&sums)[kRows][kVectors]) {
  Vec right[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) right[v] = Form::Load(b, v * kLanes);
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    const Vec left = Splat(rows[row][k]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[row][v] = Form::Add(left, right[v], sums[row][v]);
  }
}

// The products of one tile. For each step of the depth it fetches `upcoming_size` elements, which
// are at most a line.
template <class Form, int kRows, int kVectors>
HWY_INLINE void SumTile(const Strip& strip, const float* a, const float*& upcoming,
                        Vec (&sums)[kRows][kVectors]) {
  const float* rows[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) rows[row] = Pinned(a + row * strip.a_row_stride);
  const float* b = strip.b;
  const int64_t b_step = Pinned(strip.b_row_stride);
  int64_t k = 0;
  const auto add_step = [&](int64_t at) HWY_ATTR {
    AddProducts<Form>(rows, at, b, sums);
    b = Pinned(b + b_step);
  };
  Clear(sums);
  if constexpr (std::is_same_v<Form, RunsForm>) {
    for (int64_t left = strip.runs; left > 0; --left, k += strip.run_stride - strip.depth) {
      for (const int64_t end = k + strip.depth; k < end; k = Pinned(k + 1)) add_step(k);
    }
    return;
  }
  if constexpr (kRows * kVectors <= 6) {
    // So few sums would wait for their own last products. The second half of the depth gets others,
    // as memory feeds two streams faster than one. In the thinnest, fetching more would only
    // compete.
    Vec late[kRows][kVectors];
    Clear(late);
    const int64_t half = strip.depth / 2;
    const int64_t a_half = half * strip.a_column_stride;
    for (int64_t left = half; left > 0; --left, k += strip.a_column_stride) {
      if constexpr (kRows * kVectors > 4) {
        __builtin_prefetch(upcoming, 0, 2);
        upcoming += 2 * strip.upcoming_size;
      }
      AddProducts<Form>(rows, k + a_half, b + half * b_step, late);
      add_step(k);
    }
    if (strip.depth % 2 != 0) AddProducts<Form>(rows, k + a_half, b + half * b_step, late);
    ForEachSum(sums, [&](Vec& sum, int row, int column)
                         HWY_ATTR { sum = hn::Add(sum, late[row][column / kLanes]); });
    return;
  }
  // A step of two vectors, or of 256-bit ones, is so short that even the loop's own instructions
  // hold it up.
  constexpr int kSteps = 4;
  if (const int64_t fetch_step = kSteps * strip.upcoming_size; (kLanes == 8 || kVectors == 2) &&
                                                               strip.a_column_stride == 1 &&
                                                               fetch_step <= 2 * kLineFloats) {
    for (const int64_t end = strip.depth / kSteps * kSteps; k < end; k += kSteps) {
      __builtin_prefetch(upcoming, 0, 2);
      __builtin_prefetch(upcoming + kLineFloats, 0, 2);
#pragma GCC unroll 8
      for (int i = 0; i < kSteps; ++i) add_step(k + i);
      upcoming += fetch_step;
    }
  }
  const int64_t a_step = Pinned(strip.a_column_stride);
  const int64_t fetch_step = Pinned(strip.upcoming_size);
  for (int64_t left = strip.depth - k; left > 0; --left) {
    __builtin_prefetch(upcoming, 0, 2);
    add_step(k);
    k = Pinned(k + a_step);
    upcoming = Pinned(upcoming + fetch_step);
  }
}

// A tile ends by reading lines that are far apart, which the processor does not
// foresee.
template <int kRows, int kVectors>
HWY_INLINE void FetchRows(const float* first, int64_t stride) {
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors * kLanes; i += kLineFloats) {
      __builtin_prefetch(first + row * stride + i);
    }
  }
}

// A strip of a multiple of kRows rows, and of kVectors vectors. Without masks they are whole.
template <int kRows, int kVectors, class Form>
void MultiplyTiles(const Strip& strip) {
  const float* upcoming = strip.upcoming_size > 0 ? strip.upcoming : strip.b;
  const int64_t stride = strip.c_row_stride;
  const bool is_bounded = strip.bounds.any();
  const auto edge = hn::FirstN(kFloats, strip.columns - (kVectors - 1) * kLanes);
  for (int64_t top = 0; top < strip.rows; top += kRows) {
    float* const c = strip.c + top * stride;
    if (strip.fetches_c) FetchRows<kRows, kVectors>(c + kRows * stride, stride);
    if (strip.addend != nullptr) FetchRows<kRows, kVectors>(strip.addend + top * stride, stride);
    Vec sums[kRows][kVectors];
    SumTile<Form>(strip, strip.a + top * strip.a_row_stride, upcoming, sums);
    if (strip.bias != nullptr) AddRows(strip.bias, 0, edge, sums);
    if (strip.addend != nullptr) AddRows(strip.addend + top * stride, stride, edge, sums);
    if (is_bounded) {
      ForEachSum(sums, [&](Vec& sum, int /*row*/, int /*column*/)
                           HWY_ATTR { sum = Within(sum, strip.bounds); });
    }
    ForEachSum(sums, [=](Vec& sum, int row, int column) HWY_ATTR {
      if (kMasksTiles && column == (kVectors - 1) * kLanes) {
        hn::BlendedStore(sum, edge, kFloats, c + row * stride + column);
      } else {
        hn::StoreU(sum, kFloats, c + row * stride + column);
      }
    });
  }
}

using TileFunction = void (*)(const Strip&);

template <class Form, int... kIndices>
constexpr auto ListTiles(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array<TileFunction, sizeof...(kIndices)>{
      MultiplyTiles<kIndices / kTileVectors + 1, kIndices % kTileVectors + 1, Form>...};
}

void Finish(const Strip& given, const float* product, int64_t stride) {
  const Strip strip = given;
  for (int64_t row = 0; row < strip.rows; ++row) {
    for (int64_t i = 0, left = strip.columns; left > 0; i += kLanes, left -= kLanes) {
      Vec sum = hn::LoadU(kFloats, product + row * stride + i);
      if (strip.bias != nullptr) sum = hn::Add(sum, LoadUpTo(strip.bias + i, left));
      const int64_t offset = row * strip.c_row_stride + i;
      if (strip.addend != nullptr) sum = hn::Add(sum, LoadUpTo(strip.addend + offset, left));
      StoreUpTo(Within(sum, strip.bounds), strip.c + offset, left);
    }
  }
}

// Without masks, a tile whose last vector is not whole goes through the stack.
void MultiplyRagged(TileFunction multiply, const Strip& tile) {
  HWY_ALIGN float product[kTileRows * kPanelWidth];
  Strip bare = tile;
  bare.c = product;
  bare.c_row_stride = kPanelWidth;
  bare.bias = bare.addend = nullptr;
  bare.bounds = {};
  multiply(bare);
  Finish(tile, product, kPanelWidth);
}

template <class Form>
void Multiply(const Strip& strip) {
  static constexpr auto kTiles =
      ListTiles<Form>(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const int64_t vectors = (strip.columns + kLanes - 1) / kLanes;
  Strip tile = strip;
  if (strip.upcoming_size > 0) {
    const int64_t steps = strip.depth * ((strip.rows + kTileRows - 1) / kTileRows);
    tile.upcoming_size = std::min(kLineFloats, (strip.upcoming_size + steps - 1) / steps);
  }
  const bool ragged = !kMasksTiles && strip.columns % kLanes != 0;
  for (int64_t row = 0; row < strip.rows; row += tile.rows) {
    const auto [height, most] = NextTiles(strip.rows - row, kTileRows);
    const int64_t count = ragged ? 1 : most;
    tile.rows = count * height;
    tile.a = strip.a + row * strip.a_row_stride;
    tile.c = strip.c + row * strip.c_row_stride;
    if (strip.addend != nullptr) tile.addend = strip.addend + row * strip.c_row_stride;
    const TileFunction multiply = kTiles[(height - 1) * kTileVectors + vectors - 1];
    if (ragged) {
      MultiplyRagged(multiply, tile);
    } else {
      multiply(tile);
    }
    tile.upcoming += tile.upcoming_size * strip.depth * count;
  }
}

// The same tile of each of `count` tiny products: kRows rows, and one or two vectors that are
// `strip.columns` wide together. Two may overlap, as masked stores are slow on some processors.
template <int kWidth, int kRows, int kVectors>
void MultiplyTinyTiles(const Strip& strip, const Steps& steps, int64_t count) {
  constexpr hn::CappedTag<float, kWidth> kTag;
  const Strip shape = strip;
  const Steps spacing = steps;
  const int64_t second = shape.columns - kWidth;
  for (int64_t i = 0; i < count; ++i) {
    const float* a = shape.a + i * spacing.a;
    const float* b = shape.b + i * spacing.b;
    float* const c = shape.c + i * spacing.c;
    hn::Vec<decltype(kTag)> sums[kRows][kVectors];
    ForEachSum(sums,
               [&](auto& sum, int /*row*/, int /*column*/) HWY_ATTR { sum = hn::Zero(kTag); });
    for (int64_t k = 0; k < shape.depth; ++k, a += shape.a_column_stride, b += shape.b_row_stride) {
      ForEachSum(sums, [&](auto& sum, int row, int column) HWY_ATTR {
        sum = hn::MulAdd(hn::Set(kTag, a[row * shape.a_row_stride]),
                         hn::LoadU(kTag, column == 0 ? b : b + second), sum);
      });
    }
    ForEachSum(sums, [&](auto& sum, int row, int column) HWY_ATTR {
      hn::StoreU(sum, kTag, c + row * shape.c_row_stride + (column == 0 ? 0 : second));
    });
  }
}

constexpr int64_t kTinyRows = 4;

template <int kWidth, int... kIndices>
constexpr auto ListTinyTiles(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array{MultiplyTinyTiles<kWidth, kIndices / 2 + 1, kIndices % 2 + 1>...};
}

// With the widest vectors that fit in a row.
template <int kWidth>
void MultiplyTiny(const Strip& first, const Steps& steps, int64_t count) {
  if constexpr (kWidth > 1) {
    if (first.columns < kWidth) return MultiplyTiny<kWidth / 2>(first, steps, count);
  }
  static constexpr auto kTiles =
      ListTinyTiles<kWidth>(std::make_integer_sequence<int, 2 * kTinyRows>());
  // So many products stay in the first-level cache from one tile to the next.
  constexpr int64_t kGroup = 8;
  Strip tile = first;
  for (int64_t i = 0; i < count; i += kGroup) {
    for (int64_t column = 0; column < first.columns; column += 2 * kWidth) {
      const int64_t left = std::min(column, first.columns - kWidth);
      tile.columns = std::min<int64_t>(2 * kWidth, first.columns - left);
      tile.b = first.b + i * steps.b + left;
      for (int64_t row = 0; row < first.rows; row += kTinyRows) {
        tile.a = first.a + i * steps.a + row * first.a_row_stride;
        tile.c = first.c + i * steps.c + row * first.c_row_stride + left;
        const int64_t height = std::min(kTinyRows, first.rows - row);
        kTiles[2 * (height - 1) + (tile.columns > kWidth ? 1 : 0)](tile, steps,
                                                                   std::min(kGroup, count - i));
      }
    }
  }
}

void Pack(const float* from, int64_t rows, int64_t columns, int64_t row_stride,
          int64_t column_stride, float* packed) {
  const int64_t width = (columns + kLanes - 1) / kLanes * kLanes;
  if (column_stride == 1 && columns == kPanelWidth) {
    for (int64_t row = 0; row < rows; ++row) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kPanelWidth; i += kLanes) {
        hn::StoreU(hn::LoadU(kFloats, from + row * row_stride + i), kFloats,
                   packed + row * kPanelWidth + i);
      }
    }
    return;
  }
  if (column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < columns; i += kLanes) {
        hn::StoreU(LoadUpTo(from + row * row_stride + i, columns - i), kFloats,
                   packed + row * width + i);
      }
    }
    return;
  }
  if (row_stride == 1) Transpose(from, column_stride, rows, columns, packed, width);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = row_stride == 1 ? columns : 0; i < width; ++i) {
      packed[row * width + i] = i < columns ? from[row * row_stride + i * column_stride] : 0;
    }
  }
}

float Dot(const float* a, const float* b, int64_t count) {
  constexpr int kChains = 4;
  Vec sums[kChains] = {Splat(0), Splat(0), Splat(0), Splat(0)};
  int64_t i = 0;
  while (i + kChains * kLanes <= count) {
#pragma GCC unroll 4
    for (Vec& sum : sums) {
      sum = hn::MulAdd(hn::LoadU(kFloats, a + i), hn::LoadU(kFloats, b + i), sum);
      i += kLanes;
    }
  }
  Vec sum = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  for (; i < count; i += kLanes) {
    sum = hn::MulAdd(LoadUpTo(a + i, count - i), LoadUpTo(b + i, count - i), sum);
  }
  return hn::ReduceSum(kFloats, sum);
}

void CopyRows(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
              int64_t to_stride) {
  if (from == nullptr || columns < kLanes) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0, left = columns; left > 0; i += kLanes, left -= kLanes) {
        StoreUpTo(from != nullptr ? LoadUpTo(from + row * from_stride + i, left) : Splat(0),
                  to + row * to_stride + i, left);
      }
    }
    return;
  }
  // The last vector overlaps the one before.
  const int64_t last = columns - kLanes;
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    for (int64_t i = 0; i < last; i += kLanes)
      hn::StoreU(hn::LoadU(kFloats, from + i), kFloats, to + i);
    hn::StoreU(hn::LoadU(kFloats, from + last), kFloats, to + last);
  }
}

template <class Half>
void NarrowHalves(const float* from, int64_t count, float* to) {
  constexpr hn::Half<Floats> kWords;
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto halves = hn::DemoteTo(hn::Rebind<Half, Floats>(), hn::LoadU(kFloats, from + i));
    hn::StoreU(hn::BitCast(kWords, halves), kWords, to + i / 2);
  }
}

template <class Half>
void WidenHalves(const float* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(TileForm<AddProduct, Half>::Load(from, i), kFloats, to + i);
  }
}

template <class Half>
constexpr HalfFunctions kHalves = {NarrowHalves<Half>, WidenHalves<Half>,
                                   Multiply<TileForm<AddProduct, Half>>};

const TileFunctions* Table() {
  static const TileFunctions kTable = [] {
    TileFunctions table = {.lanes = kLanes,
                           .panel_width = kPanelWidth,
                           .multiply = Multiply<TileForm<AddProduct>>,
                           .multiply_runs = Multiply<RunsForm>,
                           .finish = Finish,
                           .multiply_tiny = MultiplyTiny<kLanes>,
                           .pack = Pack,
                           .transpose = Transpose<float>,
                           .dot = Dot,
                           .copy_rows = CopyRows,
                           .float16 = kHalves<hwy::float16_t>,
                           .bfloat16 = kHalves<hwy::bfloat16_t>};
#if HWY_TARGET != HWY_AVX2
    if (HWY_TARGET != HWY_AVX3 || __builtin_cpu_supports("avx512bf16")) {
      table.multiply_pairs = Multiply<TileForm<MulAddPairs>>;
      table.pair_columns = PairColumns;
      table.pair_rows = PairRows;
    }
#endif
    return table;
  }();
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Table);

const TileFunctions& Tiles() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace braid::cpu::simd
#endif
