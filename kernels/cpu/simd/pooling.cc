#include "kernels/cpu/simd/pooling.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/pooling.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/channels-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

using portable::WindowAxis;
using IntVec = hn::Vec<Ints>;

HWY_INLINE IntVec SplatInt(int64_t x) { return hn::Set(kInts, static_cast<int32_t>(x)); }

HWY_INLINE Vec Raised(Vec x, int64_t p) {
  if (p == 2) return hn::Mul(x, x);
  Vec power = x = hn::Abs(x);
  for (; p > 1; --p) power = hn::Mul(power, x);
  return power;
}

// A step of Newton's method restores the digits that the logarithm lost.
HWY_NOINLINE Vec HigherRoot(Vec x, int64_t p) {
  const Vec inverse = Splat(1 / static_cast<float>(p));
  const Vec root = Exp(hn::Mul(Log(x), inverse));
  const Vec error = hn::Sub(hn::Div(x, Raised(root, p)), Splat(1));
  const auto is_near = hn::Lt(hn::Abs(error), Splat(0.5F));
  return hn::IfThenElse(is_near, hn::MulAdd(hn::Mul(root, inverse), error, root), root);
}

template <Pooling::Kind kKind>
struct PoolFold {
  HWY_INLINE static Vec Identity() { return Splat(kKind == Pooling::kMax ? -kInfinity : 0); }
  HWY_INLINE static Vec Combine(Vec a, Vec b) {
    return kKind == Pooling::kMax ? Peak(a, b) : hn::Add(a, b);
  }
  HWY_INLINE Vec Term(Vec x) const { return kKind == Pooling::kNorm ? Raised(x, p) : x; }
  HWY_INLINE Vec Finish(Vec total, Vec divisor) const {
    if (kKind == Pooling::kAverage) return hn::Div(total, divisor);
    if (kKind == Pooling::kMax || p == 1) return total;
    return p == 2 ? hn::Sqrt(total) : HigherRoot(total, p);
  }

  // Adds `count` runs of vectors, `stride` apart, of which `left` lanes may be read.
  template <int kVectors>
  HWY_INLINE void Include(const float* x, int64_t count, int64_t stride, int64_t left,
                          Vec (&totals)[kVectors]) const {
    // A large window loses less to rounding if each row is summed by itself.
    Vec row[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) row[v] = Term(LoadUpTo(x + v * kLanes, left));
    for (int64_t i = 1; i < count; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        row[v] = Combine(row[v], Term(LoadUpTo(x + i * stride + v * kLanes, left)));
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) totals[v] = Combine(totals[v], row[v]);
  }

  int64_t p;
};

// The vectors at `offset` of every pixel of a patch.
template <Pooling::Kind kKind, bool kFinishes>
struct PatchFolder {
  template <int kVectors>
  HWY_INLINE void Run(int64_t offset, int64_t left = kLanes) const {
    Vec totals[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) totals[v] = fold.Identity();
    for (int64_t layer = 0; layer < (kFinishes ? patch.layers : 1); ++layer) {
      for (int64_t row = 0; row < patch.rows; ++row) {
        fold.Include(patch.first + layer * patch.layer_stride + row * patch.row_stride + offset,
                     patch.columns, patch.column_stride, left, totals);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      StoreUpTo(kFinishes ? fold.Finish(totals[v], Splat(divisor)) : totals[v],
                y + offset + v * kLanes, left);
    }
  }

  PoolFold<kKind> fold;
  Patch patch;
  float* y;
  float divisor = 1;
};

template <Pooling::Kind kKind>
void PoolChannelsBy(PoolFold<kKind> fold, const PatchRun& given, float* y) {
  const PatchRun run = given;
  PatchFolder<kKind, true> folder{fold, run.first, y, run.divisor};
  for (int64_t i = 0; i < run.count; ++i) {
    folder.patch.first = run.first.first + i * run.step;
    folder.y = y + i * run.y_step;
    if (run.channels >= kLanes) {
      ForEachChannelBlock<4>(run.channels, folder);
    } else {
      folder.template Run<1>(0, run.channels);
    }
  }
}

void PoolChannels(const Pooling& pooling, const PatchRun& run, float* y) {
  if (pooling.kind == Pooling::kMax) return PoolChannelsBy<Pooling::kMax>({}, run, y);
  if (pooling.kind == Pooling::kAverage) return PoolChannelsBy<Pooling::kAverage>({}, run, y);
  PoolChannelsBy<Pooling::kNorm>({pooling.p}, run, y);
}

// Goes through the rows of a row-major result.
struct RowCursor {
  HWY_INLINE RowCursor(const Pooling& pooling, int64_t first)
      : plane(first / pooling.down.output / pooling.deep.output),
        layer(first / pooling.down.output % pooling.deep.output),
        row(first % pooling.down.output),
        layers(pooling.deep.Inside(layer)) {}

  HWY_INLINE void Advance(const Pooling& pooling) {
    if (++row < pooling.down.output) return;
    row = 0;
    if (++layer == pooling.deep.output) {
      layer = 0;
      ++plane;
    }
    layers = pooling.deep.Inside(layer);
  }

  // Where one of the input's rows starts.
  HWY_INLINE int64_t Offset(const Pooling& pooling, int64_t in_layer, int64_t in_row) const {
    return ((plane * pooling.deep.input + in_layer) * pooling.down.input + in_row) *
           pooling.across.input;
  }

  int64_t plane;
  int64_t layer;
  int64_t row;
  WindowAxis::Taps layers;
};

// Writes whole vectors.
HWY_INLINE void Fill(Vec value, float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(value, kFloats, to + i);
}

// Pools a band in two steps: down into padded rows in scratch, and then along those. Rows are
// written in whole vectors, and each overwrites what the one before wrote beyond its end.
template <Pooling::Kind kKind>
class BandPooler {
 public:
  HWY_INLINE BandPooler(const Pooling& pooling, const PoolBand& band, float* scratch)
      : pooling_(pooling),
        fold_{pooling.p},
        band_(band),
        reach_(band.Reach(pooling.across)),
        rows_(scratch),
        divisors_(rows_ + band.rows * reach_ + 4 * kLanes),
        counts_(divisors_ + band.rows * band.columns + kLanes),
        starts_(reinterpret_cast<int32_t*>(counts_ + band.columns + kLanes)),
        gathers_(pooling.across.stride > 2 || 2 * band.columns < kLanes) {}

  HWY_INLINE void FoldDown(const float* x, int64_t size) const {
    const WindowAxis& across = pooling_.across;
    const int64_t start = across.Start(band_.first_column);
    const int64_t lead = std::clamp<int64_t>(-start, 0, reach_);
    const int64_t inside = std::max<int64_t>(std::min(across.input - start, reach_) - lead, 0);
    if (kKind == Pooling::kAverage) CountColumns();
    RowCursor at(pooling_, band_.first_row);
    for (int64_t i = 0; i < band_.rows; ++i, at.Advance(pooling_)) {
      const WindowAxis::Taps rows = pooling_.down.Inside(at.row);
      float* const to = rows_ + i * reach_;
      const int64_t count = rows.count > 0 && at.layers.count > 0 ? inside : 0;
      Fill(fold_.Identity(), to, lead);
      if (count > 0) {
        const int64_t first = at.Offset(pooling_, at.layers.position, rows.position) + start + lead;
        FoldRows({.first = x + first,
                  .rows = at.layers.count,
                  .columns = rows.count,
                  .row_stride = pooling_.deep.dilation * pooling_.down.input * across.input,
                  .column_stride = pooling_.down.dilation * across.input},
                 size - first, count, to + lead);
      }
      Fill(fold_.Identity(), to + lead + count, reach_ - lead - count);
      if (kKind == Pooling::kAverage || gathers_) Describe(at, i);
    }
  }

  HWY_INLINE void FoldAcross(float* y) const {
    if (gathers_) return FoldWindows<0>(rows_, 0, band_.rows * band_.columns, y);
    for (int64_t i = 0; i < band_.rows; ++i) {
      if (pooling_.across.stride == 1) {
        FoldWindows<1>(rows_ + i * reach_, i * band_.columns, band_.columns, y);
      } else {
        FoldWindows<2>(rows_ + i * reach_, i * band_.columns, band_.columns, y);
      }
    }
  }

 private:
  // Only windows near the ends lack taps.
  HWY_INLINE void CountColumns() const {
    const WindowAxis& across = pooling_.across;
    Fill(Splat(static_cast<float>(across.kernel)), counts_, band_.columns);
    for (const bool forward : {true, false}) {
      for (int64_t n = 0; n < band_.columns; ++n) {
        const int64_t i = forward ? n : band_.columns - 1 - n;
        const int64_t count = pooling_.Counted(across, band_.first_column + i);
        if (count == across.kernel) break;
        counts_[i] = static_cast<float>(count);
      }
    }
  }

  // `size` elements may be read from the patch's first.
  HWY_INLINE void FoldRows(const Patch& patch, int64_t size, int64_t count, float* to) const {
    const PatchFolder<kKind, false> folder{fold_, patch, to};
    size -= (patch.rows - 1) * patch.row_stride + (patch.columns - 1) * patch.column_stride;
    const int64_t whole = std::min(portable::RoundUp(count, kLanes), size / kLanes * kLanes);
    if (whole > 0) ForEachChannelBlock<4>(whole, folder);
    if (whole < count) folder.template Run<1>(whole, count - whole);
  }

  // Notes each window's divisor, and where it starts.
  HWY_INLINE void Describe(const RowCursor& at, int64_t row) const {
    const int64_t first = row * band_.columns;
    if (kKind == Pooling::kAverage) {
      const Vec taps = Splat(static_cast<float>(pooling_.Counted(pooling_.deep, at.layer)) *
                             static_cast<float>(pooling_.Counted(pooling_.down, at.row)));
      for (int64_t i = 0; i < band_.columns; i += kLanes) {
        const Vec divisors = hn::Mul(taps, hn::LoadU(kFloats, counts_ + i));
        hn::StoreU(hn::Max(divisors, Splat(1)), kFloats, divisors_ + first + i);
      }
    }
    for (int64_t i = 0; gathers_ && i < band_.columns; i += kLanes) {
      // Lanes beyond the row repeat its last window, so that they stay in scratch.
      const IntVec columns = hn::Min(hn::Iota(kInts, i), SplatInt(band_.columns - 1));
      hn::StoreU(
          hn::Add(hn::Mul(columns, SplatInt(pooling_.across.stride)), SplatInt(row * reach_)),
          kInts, starts_ + first + i);
      hn::StoreU(SplatInt(0), kInts, starts_ + first + i + kLanes);
    }
  }

  // One tap of a vector of windows. A `kStride` of 0 stands for any.
  template <int kStride>
  HWY_INLINE Vec Taps(const float* row, int64_t i) const {
    if constexpr (kStride == 0) return hn::GatherIndex(kFloats, row, hn::LoadU(kInts, starts_ + i));
    const Vec low = hn::LoadU(kFloats, row + kStride * i);
    if constexpr (kStride == 1) return low;
    return hn::ConcatEven(kFloats, hn::LoadU(kFloats, row + 2 * i + kLanes), low);
  }

  template <int kStride>
  HWY_INLINE void FoldWindows(const float* row, int64_t first, int64_t count, float* y) const {
    const int64_t room = band_.rows * band_.columns - first;
    for (int64_t i = 0; i < count; i += kLanes) {
      Vec total = Taps<kStride>(row, i);
      for (int64_t tap = 1; tap < pooling_.across.kernel; ++tap) {
        total = fold_.Combine(total, Taps<kStride>(row + tap * pooling_.across.dilation, i));
      }
      const Vec divisors =
          kKind == Pooling::kAverage ? hn::LoadU(kFloats, divisors_ + first + i) : total;
      StoreUpTo(fold_.Finish(total, divisors), y + first + i, room - i);
    }
  }

  const Pooling pooling_;
  const PoolFold<kKind> fold_;
  const PoolBand band_;
  const int64_t reach_;
  float* const rows_;
  float* const divisors_;
  float* const counts_;
  int32_t* const starts_;
  const bool gathers_;
};

template <Pooling::Kind kKind>
void PoolBandBy(const Pooling& pooling, const PoolBand& band, const float* x, int64_t size,
                float* scratch, float* y) {
  const BandPooler<kKind> pooler(pooling, band, scratch);
  pooler.FoldDown(x, size);
  pooler.FoldAcross(y + band.first_row * pooling.across.output + band.first_column);
}

void PoolRows(const Pooling& pooling, const PoolBand& band, const float* x, int64_t size,
              float* scratch, float* y) {
  const auto pool = pooling.kind == Pooling::kMax       ? PoolBandBy<Pooling::kMax>
                    : pooling.kind == Pooling::kAverage ? PoolBandBy<Pooling::kAverage>
                                                        : PoolBandBy<Pooling::kNorm>;
  pool(pooling, band, x, size, scratch, y);
}

// The largest element that each lane has seen, and its number.
struct Winners {
  HWY_INLINE Winners() : values(Splat(-kInfinity)), numbers(SplatInt(-1)) {}

  HWY_INLINE void Offer(Vec x, IntVec number, hn::Mask<Ints> is_inside) {
    const auto beats = hn::Not(hn::Or(hn::Le(x, values), hn::IsNaN(values)));
    const auto wins =
        hn::And(is_inside, hn::Or(hn::RebindMask(kInts, beats), hn::IsNegative(numbers)));
    values = hn::IfThenElse(hn::RebindMask(kFloats, wins), x, values);
    numbers = hn::IfThenElse(wins, number, numbers);
  }

  HWY_INLINE void Store(int64_t base, int64_t lane_step, int64_t count, int64_t* y) const {
    HWY_ALIGN int32_t lanes[kLanes];
    hn::Store(numbers, kInts, lanes);
    for (int64_t i = 0; i < std::min(count, kLanes); ++i, base += lane_step) {
      y[i] = lanes[i] < 0 ? -1 : base + lanes[i];
    }
  }

  Vec values;
  IntVec numbers;
};

void FindInChannels(const Patch& patch, const PixelNumbers& steps, int64_t base, int64_t pixel,
                    int64_t channels, int64_t* y) {
  for (int64_t i = 0; i < channels; i += kLanes) {
    Winners winners;
    for (int64_t layer = 0; layer < patch.layers; ++layer) {
      for (int64_t row = 0; row < patch.rows; ++row) {
        const float* const x = patch.first + layer * patch.layer_stride + row * patch.row_stride;
        const int64_t number = pixel + layer * steps.layer + row * steps.row;
        for (int64_t column = 0; column < patch.columns; ++column) {
          winners.Offer(LoadUpTo(x + column * patch.column_stride + i, channels - i),
                        SplatInt(number + column * steps.column), hn::FirstN(kInts, kLanes));
        }
      }
    }
    winners.Store(base + i * steps.plane, steps.plane, channels - i, y + i);
  }
}

HWY_INLINE void OfferRow(const WindowAxis& across, const float* x, IntVec columns, int64_t number,
                         int64_t number_step, Winners& winners) {
  for (int64_t tap = 0; tap < across.kernel; ++tap) {
    const IntVec inside = hn::Clamp(columns, SplatInt(0), SplatInt(across.input - 1));
    winners.Offer(hn::GatherIndex(kFloats, x, inside),
                  hn::Add(hn::Mul(inside, SplatInt(number_step)), SplatInt(number)),
                  hn::Eq(inside, columns));
    columns = hn::Add(columns, SplatInt(across.dilation));
  }
}

void FindInBand(const Pooling& given, const PoolBand& band, const PixelNumbers& numbers,
                const float* x, int64_t* y) {
  const Pooling pooling = given;
  const WindowAxis& across = pooling.across;
  const IntVec spread = hn::Mul(hn::Iota(kInts, 0), SplatInt(across.stride));
  y += band.first_row * across.output + band.first_column;
  RowCursor at(pooling, band.first_row);
  for (int64_t n = 0; n < band.rows; ++n, at.Advance(pooling), y += across.output) {
    const WindowAxis::Taps rows = pooling.down.Inside(at.row);
    for (int64_t i = 0; i < band.columns; i += kLanes) {
      const IntVec starts = hn::Add(spread, SplatInt(across.Start(band.first_column + i)));
      Winners winners;
      for (int64_t j = 0; j < at.layers.count; ++j) {
        const int64_t layer = at.layers.position + j * pooling.deep.dilation;
        for (int64_t k = 0; k < rows.count; ++k) {
          const int64_t row = rows.position + k * pooling.down.dilation;
          OfferRow(across, x + at.Offset(pooling, layer, row), starts,
                   layer * numbers.layer + row * numbers.row, numbers.column, winners);
        }
      }
      winners.Store(at.plane * numbers.plane, 0, band.columns - i, y + i);
    }
  }
}

HWY_INLINE Vec Normalized(const Response& response, Vec x, Vec squares) {
  const Vec base =
      hn::MulAdd(squares, Splat(static_cast<float>(response.scale)), Splat(response.bias));
  if (response.beta != 0.75F) return hn::Mul(x, Exp(hn::Mul(Log(base), Splat(-response.beta))));
  // LRN's default.
  const Vec root = hn::Sqrt(base);
  return hn::Div(x, hn::Mul(root, hn::Sqrt(root)));
}

void NormalizeChannels(const Response& given, const float* x, float* squares, float* y,
                       int64_t count) {
  const Response response = given;
  std::fill_n(squares, response.before, 0.0F);
  std::fill_n(squares + response.before + count, response.after, 0.0F);
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    const Vec v = LoadUpTo(x + i, left);
    StoreUpTo(hn::Mul(v, v), squares + response.before + i, left);
  }
  const int64_t window = response.before + 1 + response.after;
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    Vec sum = hn::Zero(kFloats);
    for (int64_t j = 0; j < window; ++j) sum = hn::Add(sum, LoadUpTo(squares + i + j, left));
    StoreUpTo(Normalized(response, LoadUpTo(x + i, left), sum), y + i, left);
  }
}

void NormalizePixels(const Response& given, const float* x, int64_t stride, float* y,
                     int64_t count) {
  const Response response = given;
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    Vec sum = hn::Zero(kFloats);
    for (int64_t j = -response.before; j <= response.after; ++j) {
      const Vec neighbour = LoadUpTo(x + j * stride + i, left);
      sum = hn::MulAdd(neighbour, neighbour, sum);
    }
    StoreUpTo(Normalized(response, LoadUpTo(x + i, left), sum), y + i, left);
  }
}

const PoolFunctions* PoolTable() {
  static constexpr PoolFunctions kTable = {kLanes,         PoolChannels, PoolRows,
                                           FindInChannels, FindInBand,   NormalizeChannels,
                                           NormalizePixels};
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(PoolTable);

const PoolFunctions& Pools() { return *HWY_DYNAMIC_DISPATCH(PoolTable)(); }

}  // namespace braid::cpu::simd
#endif
