#include "kernels/cpu/simd/tile.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/tile.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

// With one row of b and one element of a, a tile takes 29 of AVX-512's 32 registers, or 15 of the
// 16 that the other instruction sets have.
constexpr int64_t kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kPanelWidth = kTileVectors * kLanes;
constexpr int64_t kLineFloats = 16;

// Unrolled, so that the sums stay in registers.
template <int kRows, int kVectors, class Visitor>
HWY_INLINE void ForEachSum(Vec (&sums)[kRows][kVectors], Visitor visit) {
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) visit(sums[row][v], row, v * kLanes);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void AddRows(const float* first, int64_t stride, Vec (&sums)[kRows][kVectors]) {
  ForEachSum(sums, [=](Vec& sum, int row, int column) HWY_ATTR {
    sum = hn::Add(sum, hn::LoadU(kFloats, first + row * stride + column));
  });
}

// A strip of kRows rows and kVectors whole vectors. It fetches one upcoming line for each step of
// the depth.
template <int kRows, int kVectors>
void MultiplyTile(const Strip& tile) {
  Vec sums[kRows][kVectors];
  ForEachSum(sums, [](Vec& sum, int /*row*/, int /*column*/) HWY_ATTR { sum = hn::Zero(kFloats); });
  const int64_t fetched = tile.upcoming_size / kLineFloats;
  for (int64_t k = 0; k < tile.depth; ++k) {
    if (k < fetched) __builtin_prefetch(tile.upcoming + k * kLineFloats, 0, 2);
    const float* a = tile.a + k * tile.a_column_stride;
    const float* b = tile.b + k * tile.b_row_stride;
    Vec right[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(kFloats, b + v * kLanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vec left = Splat(a[row * tile.a_row_stride]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(left, right[v], sums[row][v]);
    }
  }
  if (tile.bias != nullptr) AddRows(tile.bias, 0, sums);
  if (tile.addend != nullptr) AddRows(tile.addend, tile.c_row_stride, sums);
  if (tile.relu) {
    ForEachSum(sums, [](Vec& sum, int /*row*/, int /*column*/) HWY_ATTR { sum = Relu(sum); });
  }
  ForEachSum(sums, [c = tile.c, stride = tile.c_row_stride](Vec& sum, int row, int column)
                       HWY_ATTR { hn::StoreU(sum, kFloats, c + row * stride + column); });
}

using TileFunction = void (*)(const Strip&);

template <int... kIndices>
constexpr auto ListTiles(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array<TileFunction, sizeof...(kIndices)>{
      MultiplyTile<kIndices / kTileVectors + 1, kIndices % kTileVectors + 1>...};
}

constexpr auto kTiles = ListTiles(std::make_integer_sequence<int, kTileRows * kTileVectors>());

// A tile whose last vector is not whole goes through the stack.
void MultiplyRagged(TileFunction multiply, const Strip& tile) {
  HWY_ALIGN float product[kTileRows * kPanelWidth];
  Strip bare = tile;
  bare.c = product;
  bare.c_row_stride = kPanelWidth;
  bare.bias = bare.addend = nullptr;
  bare.relu = false;
  multiply(bare);
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t i = 0, left = tile.columns; left > 0; i += kLanes, left -= kLanes) {
      Vec sum = hn::Load(kFloats, product + row * kPanelWidth + i);
      if (tile.bias != nullptr) sum = hn::Add(sum, LoadUpTo(tile.bias + i, left));
      const int64_t offset = row * tile.c_row_stride + i;
      if (tile.addend != nullptr) sum = hn::Add(sum, LoadUpTo(tile.addend + offset, left));
      StoreUpTo(tile.relu ? Relu(sum) : sum, tile.c + offset, left);
    }
  }
}

void Multiply(const Strip& strip) {
  const int64_t vectors = (strip.columns + kLanes - 1) / kLanes;
  const int64_t fetch_per_tile = strip.depth * kLineFloats;
  Strip tile = strip;
  for (int64_t row = 0; row < strip.rows; row += tile.rows) {
    // The last two tiles share their rows evenly, since a thin tile waits for its loads.
    const int64_t left = strip.rows - row;
    tile.rows = left <= kTileRows ? left : std::min(kTileRows, (left + 1) / 2);
    tile.a = strip.a + row * strip.a_row_stride;
    tile.c = strip.c + row * strip.c_row_stride;
    if (strip.addend != nullptr) tile.addend = strip.addend + row * strip.c_row_stride;
    const TileFunction multiply = kTiles[(tile.rows - 1) * kTileVectors + vectors - 1];
    if (strip.columns % kLanes == 0) {
      multiply(tile);
    } else {
      MultiplyRagged(multiply, tile);
    }
    const int64_t fetched = std::min(tile.upcoming_size, fetch_per_tile);
    tile.upcoming += fetched;
    tile.upcoming_size -= fetched;
  }
}

// One vector's width of kRows rows of a tiny product.
template <int kRows>
HWY_INLINE void MultiplyTinyRows(const Strip& shape, const float* a, const float* b, float* c,
                                 int64_t columns) {
  Vec sums[kRows][1];
  ForEachSum(sums, [](Vec& sum, int /*row*/, int /*column*/) HWY_ATTR { sum = hn::Zero(kFloats); });
  for (int64_t k = 0; k < shape.depth; ++k, a += shape.a_column_stride, b += shape.b_row_stride) {
    const Vec right = hn::LoadN(kFloats, b, columns);
    ForEachSum(sums, [&](Vec& sum, int row, int /*column*/) HWY_ATTR {
      sum = hn::MulAdd(Splat(a[row * shape.a_row_stride]), right, sum);
    });
  }
  ForEachSum(sums, [&](Vec& sum, int row, int /*column*/) HWY_ATTR {
    hn::StoreN(sum, kFloats, c + row * shape.c_row_stride, columns);
  });
}

void MultiplyTiny(const Strip& first, const Steps& steps, int64_t count) {
  constexpr int kRows = 4;
  const Strip shape = first;
  for (int64_t column = 0; column < shape.columns; column += kLanes) {
    const int64_t columns = std::min(kLanes, shape.columns - column);
    for (int64_t i = 0; i < count; ++i) {
      const float* a = shape.a + i * steps.a;
      const float* b = shape.b + i * steps.b + column;
      float* c = shape.c + i * steps.c + column;
      int64_t row = 0;
      for (; row + kRows <= shape.rows; row += kRows) {
        MultiplyTinyRows<kRows>(shape, a + row * shape.a_row_stride, b,
                                c + row * shape.c_row_stride, columns);
      }
      for (; row < shape.rows; ++row) {
        MultiplyTinyRows<1>(shape, a + row * shape.a_row_stride, b, c + row * shape.c_row_stride,
                            columns);
      }
    }
  }
}

// Four contiguous columns of four elements become four rows.
HWY_INLINE void TransposeBlock(const float* from, int64_t column_stride, float* to,
                               int64_t row_stride) {
  constexpr hn::Full128<float> kQuad;
  const auto c0 = hn::LoadU(kQuad, from);
  const auto c1 = hn::LoadU(kQuad, from + column_stride);
  const auto c2 = hn::LoadU(kQuad, from + 2 * column_stride);
  const auto c3 = hn::LoadU(kQuad, from + 3 * column_stride);
  const auto low02 = hn::InterleaveLower(kQuad, c0, c2);
  const auto low13 = hn::InterleaveLower(kQuad, c1, c3);
  const auto high02 = hn::InterleaveUpper(kQuad, c0, c2);
  const auto high13 = hn::InterleaveUpper(kQuad, c1, c3);
  hn::StoreU(hn::InterleaveLower(kQuad, low02, low13), kQuad, to);
  hn::StoreU(hn::InterleaveUpper(kQuad, low02, low13), kQuad, to + row_stride);
  hn::StoreU(hn::InterleaveLower(kQuad, high02, high13), kQuad, to + 2 * row_stride);
  hn::StoreU(hn::InterleaveUpper(kQuad, high02, high13), kQuad, to + 3 * row_stride);
}

void Transpose(const float* from, int64_t column_stride, int64_t rows, int64_t columns, float* to,
               int64_t row_stride) {
  if (std::min(rows, columns) < 4) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < columns; ++i) {
        std::memcpy(to + row * row_stride + i, from + row + i * column_stride, sizeof(float));
      }
    }
    return;
  }
  // The last block on each axis overlaps the one before.
  for (int64_t row = 0; row < rows; row += 4) {
    const int64_t top = std::min(row, rows - 4);
    for (int64_t column = 0; column < columns; column += 4) {
      const int64_t left = std::min(column, columns - 4);
      TransposeBlock(from + top + left * column_stride, column_stride, to + top * row_stride + left,
                     row_stride);
    }
  }
}

void Pack(const float* from, int64_t rows, int64_t columns, int64_t row_stride,
          int64_t column_stride, float* packed) {
  const int64_t width = (columns + kLanes - 1) / kLanes * kLanes;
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

const TileFunctions* Table() {
  static constexpr TileFunctions kTable = {.lanes = kLanes,
                                           .panel_width = kPanelWidth,
                                           .multiply = Multiply,
                                           .multiply_tiny = MultiplyTiny,
                                           .pack = Pack,
                                           .transpose = Transpose,
                                           .dot = Dot};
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
