#include "kernels/cpu/simd/wide_tile.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/wide_tile.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
struct WideTiles {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr int64_t kWidth = hn::MaxLanes(D());
  static constexpr int64_t kColumns = kTileVectors * kWidth;
  // So much of a panel fills half of the first-level cache.
  static constexpr int64_t kDepth = (16 << 10) / sizeof(T) / kColumns;
  static constexpr int kMostRows = std::is_integral_v<T> ? 4 : 6;

  struct Tile {
    const T* a;
    int64_t a_row_stride;
    int64_t a_column_stride;
    const T* b;
    int64_t b_row_stride;
    int64_t depth;
    T* c;
    int64_t c_row_stride;
    int64_t columns;
    bool adds;  // To what c holds.
  };

  template <int kRows>
  static void MultiplyTile(const Tile& given) {
    const Tile tile = given;
    V sums[kRows][kTileVectors];
    Clear(sums);
    const T* rows[kRows];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) rows[row] = Pinned(tile.a + row * tile.a_row_stride);
    const T* b = tile.b;
#pragma GCC unroll 2
    for (int64_t left = tile.depth, k = 0; left > 0;
         --left, k = Pinned(k + tile.a_column_stride), b += tile.b_row_stride) {
      ForEachSum(sums, [&](V& sum, int row, int lane) HWY_ATTR {
        sum =
            hn::MulAdd(hn::Set(D(), rows[row][k]), hn::LoadU(D(), b + lane / kLanes * kWidth), sum);
      });
    }
    ForEachSum(sums, [&](V& sum, int row, int lane) HWY_ATTR {
      const int64_t column = lane / kLanes * kWidth;
      const int64_t left = tile.columns - column;
      T* const c = tile.c + row * tile.c_row_stride + column;
      if (left >= kWidth) {
        hn::StoreU(tile.adds ? hn::Add(sum, hn::LoadU(D(), c)) : sum, D(), c);
      } else if (left > 0) {
        hn::StoreN(tile.adds ? hn::Add(sum, hn::LoadN(D(), c, left)) : sum, D(), c, left);
      }
    });
  }

  static void PackPanel(const T* b, const portable::Matrix& layout, int64_t depth, int64_t columns,
                        T* panel) {
    for (int64_t k = 0; k < depth; ++k, b += layout.row_stride, panel += kColumns) {
      if (layout.column_stride == 1 && columns == kColumns) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < kColumns; i += kWidth)
          hn::Store(hn::LoadU(D(), b + i), D(), panel + i);
      } else {
        for (int64_t i = 0; i < kColumns; ++i)
          panel[i] = i < columns ? b[i * layout.column_stride] : 0;
      }
    }
  }

  static void Multiply(const WideProduct& product) {
    static constexpr auto kTiles = []<int... kIndices>(std::integer_sequence<int, kIndices...>) {
      return std::array{MultiplyTile<kIndices + 1>...};
    }(std::make_integer_sequence<int, kMostRows>());
    HWY_ALIGN T panel[kDepth * kColumns];
    const portable::Matrix& a = product.a;
    const portable::Matrix& b = product.b;
    // Few rows read b in place, and along its rows.
    const bool is_thin = a.rows <= kMostRows && b.column_stride == 1;
    const int64_t pass = is_thin ? 16 : kDepth;
    for (int64_t k = 0; k < std::max<int64_t>(a.columns, 1); k += pass) {
      for (int64_t column = 0; column < b.columns; column += kColumns) {
        Tile tile{.a_row_stride = a.row_stride,
                  .a_column_stride = a.column_stride,
                  .b = reinterpret_cast<const T*>(product.b_data) + k * b.row_stride +
                       column * b.column_stride,
                  .b_row_stride = b.row_stride,
                  .depth = std::min(pass, a.columns - k),
                  .c_row_stride = product.c_row_stride,
                  .columns = std::min(kColumns, b.columns - column),
                  .adds = k > 0};
        if (!is_thin || tile.columns < kColumns) {
          PackPanel(tile.b, b, tile.depth, tile.columns, panel);
          tile.b = panel;
          tile.b_row_stride = kColumns;
        }
        for (int64_t row = 0, height = 0; row < a.rows; row += height) {
          height = NextTiles(a.rows - row, kMostRows).height;
          tile.a =
              reinterpret_cast<const T*>(product.a_data) + row * a.row_stride + k * a.column_stride;
          tile.c = reinterpret_cast<T*>(product.c) + row * product.c_row_stride + column;
          kTiles[height - 1](tile);
        }
      }
    }
  }
};

WideFunction Find(DType dtype) {
  if (dtype == kFloat64) return WideTiles<double>::Multiply;
  if (dtype == kInt32 || dtype == kUInt32) return WideTiles<uint32_t>::Multiply;
  if (dtype == kInt64 || dtype == kUInt64) return WideTiles<uint64_t>::Multiply;
  return nullptr;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Find);

WideFunction FindWideProduct(DType dtype) { return HWY_DYNAMIC_DISPATCH(Find)(dtype); }

}  // namespace braid::cpu::simd
#endif
